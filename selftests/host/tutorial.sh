#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: !CONFIG_KASAN
#
# The tutorials show the code that echo_samples.sh and rping_samples.sh test.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/../lib.sh"

# quotes PAGE SAMPLE...
quotes() {
	local sample rest block blocks=0

	sample=$(for name in "${@:2}"; do cat "$SELFTESTS/../samples/$name/$name.rs"; done)
	rest=$(<"$SELFTESTS/../docs/$1.md")
	while [[ $rest == *'```rust'* ]]; do
		rest=${rest#*'```rust'$'\n'}
		block=${rest%%$'\n''```'*}
		[[ $sample == *"$block"* ]] || fail "not in the sample: $block"
		blocks=$((blocks + 1))
	done
	((blocks > 0)) || fail "the tutorial has no code"
}

t "the tutorial's code is that of rdma_echo_rs" quotes first-ulp rdma_echo_rs
t "the code of Moving data is that of the rping samples" quotes moving-data rping_{server,client}_rs
run_tests
