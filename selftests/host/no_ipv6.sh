#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A kernel that is booted with ipv6.disable=1 has IPv6's functions, but none of their tables.
#
# sanitizers: no, the fault is an oops on any kernel

# shellcheck source=scripts/lib/build.sh
. "$(dirname "$0")/../../scripts/lib/build.sh"
# shellcheck source=selftests/lib.sh
. "$TOP/selftests/lib.sh"

command_finds() {
	local output

	output=$(ONLY=none "$TOP/scripts/vm" --append ipv6.disable=1 -- \
		sh -c '[ ! -e /proc/net/if_inet6 ] && MATCH=rdma-gid selftests/essentials.sh' 2>&1) || fail "$output"
	expect_match "$output" $'\nok 1 rdma-gid'
}

t "the selector works without IPv6" command_finds
run_tests
