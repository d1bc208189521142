#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The manual's programs are those that users have copied from the release, and the
# tutorials show their code. echo_samples.sh, rping_samples.sh and host/staged.sh
# check that they build and do their jobs.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/../lib.sh"

# The checksum of each program at the release.
declare -A RELEASED=(
	[samples/rdma_echo_rs]=2aac4e57238b
	[samples/rping_server_rs]=c25c5e92deb2
	[samples/rping_client_rs]=88107f86b70c
	[selftests/host/outside/rust]=b8689312268c
	[selftests/host/outside/c]=deb7e43cd630
)

# unchanged DIRECTORY: it is as released, or a step of the changelog ends with its present checksum.
unchanged() {
	local name=${1##*/} suffix=rs sum mark

	[[ $1 == samples/* ]] || name=outside_$name
	[[ $1 != */c ]] || suffix=c
	cd "$SELFTESTS/.."
	sum=$(cat "$1/Kbuild" "$1/$name.$suffix" | sha256sum)
	mark="<!-- $1 ${sum::12} -->"
	[ "${sum::12}" = "${RELEASED[$1]}" ] || grep -qE "[[:alpha:]].* $mark( \|)?\$" CHANGELOG.md ||
		fail "users' copies of it must keep working. If they gain by the break, end its upgrade step" \
		     "in CHANGELOG.md with: $mark"
}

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

for program in "${!RELEASED[@]}"; do
	t "$program is as released, or has its upgrade step" unchanged "$program"
done
t "the tutorial's code is that of rdma_echo_rs" quotes first-ulp rdma_echo_rs
t "the code of Moving data is that of the rping samples" quotes moving-data rping_{server,client}_rs
run_tests
