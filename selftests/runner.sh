#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The scripts are ordinary kselftests, although the guest has a runner of its own.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

kernel_runner() {
	local output

	output=$(MATCH='^debugfs: gids' "$SELFTESTS/../run_kselftest.sh" -t rdma_cm_rs:columns.sh) || fail "$output"
	expect_match "$output" $'\n# ok 1 debugfs: gids.*\nok 1 selftests: rdma_cm_rs: columns.sh'
}

t "the kernel's run_kselftest.sh runs an installed script" kernel_runner
run_tests
