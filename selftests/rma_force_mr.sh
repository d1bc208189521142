#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# RDMA reads and writes for which ib_core registers memory, as it does on iWARP.
#
# sanitizers: no, siw's reads take the same path there

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/rma.sh
. "$SELFTESTS/lib/rma.sh"
# shellcheck source=selftests/lib/rping.sh
. "$SELFTESTS/lib/rping.sh"

# Each end has a region for each of its four transfers, and two in its pool.
registers() {
	local regions

	defer rma release
	rma hold rxe "${IP[rxe]}" idle
	mapfile -t regions < <(rdma resource show mr)
	expect_eq "${#regions[@]}" 12
}

force_mr
add_kinds rxe siw dma
load rdma_rs_rma
t "ib_core has regions for the transfers" registers
for kind in rxe siw dma; do
	for case in sizes room wrong_access vanishes; do
		! can_pass "$kind" "$case" || t "$kind: the case $case passes" run_case "$kind" "$case"
	done
done
t "rping_server_rs serves rping" serves rxe "${IP[rxe]}"
t "rping_client_rs runs against rping" pings rxe "${IP[rxe]}"
run_tests
