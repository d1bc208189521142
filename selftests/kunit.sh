#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: CONFIG_KUNIT
#
# Runs the crate's KUnit suites, and reports each of their cases as a test.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

load rdma_cm_rs
for suite in "$DEBUGFS"/kunit/rdma_cm_rs_*/; do
	name=$(basename "$suite")
	echo 1 >"$suite/run"
	while IFS= read -r line; do
		if [[ $line =~ ^\ +((not )?ok)\ [0-9]+\ (.*) ]]; then
			t "$name: ${BASH_REMATCH[3]}" expect_eq "${BASH_REMATCH[1]}" ok
		elif [[ $line == *FAILED* || $line == *Expected* ]]; then
			echo "# $line"
		fi
	done <"$suite/results"
done
run_tests
