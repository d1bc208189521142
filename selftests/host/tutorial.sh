#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: !CONFIG_KASAN
#
# The tutorial shows the code that echo_samples.sh tests.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/../lib.sh"

quotes_the_sample() {
	local sample rest block blocks=0

	sample=$(<"$SELFTESTS/../samples/rdma_echo_rs/rdma_echo_rs.rs")
	rest=$(<"$SELFTESTS/../docs/first-ulp.md")
	while [[ $rest == *'```rust'* ]]; do
		rest=${rest#*'```rust'$'\n'}
		block=${rest%%$'\n''```'*}
		[[ $sample == *"$block"* ]] || fail "not in the sample: $block"
		blocks=$((blocks + 1))
	done
	((blocks > 0)) || fail "the tutorial has no code"
}

t "the tutorial's code is that of rdma_echo_rs" quotes_the_sample
run_tests
