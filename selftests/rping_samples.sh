#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The rping samples, against rdma-core's rping and each other.
#
# sanitizers: no, the stress test runs the samples there

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/rma.sh
. "$SELFTESTS/lib/rma.sh"
# shellcheck source=selftests/lib/rping.sh
. "$SELFTESTS/lib/rping.sh"

each_other() {
	local size

	load rping_server_rs port=7175
	for size in 23 24 4096 65535; do
		ping_with address="${IP[dma]}" port=7175 count=20 size=$size
	done
	ping_with address="[${IP6[rxe]}]" port=7175
	ping_with address=0xc0000201 port=7175
	no_complaints
}

differs() {
	start rping_liar "${IP[rxe]}"
	wait_until shows cm_id "LISTEN.*:7174"
	mark_log
	expect_fail ping_with address="${IP[rxe]}"
	log_has "round 1: the server wrote other bytes back" || fail "$(kernel_log)"
}

bad_parameters() {
	mark_log
	expect_fail ping_with
	expect_fail ping_with address="${IP[rxe]}" size=22
	expect_fail ping_with address="${IP[rxe]}" size=65536
	log_has "(give the server as address=IP.*){3}" || fail "$(kernel_log)"
	expect_fail ping_with address=192.0.2
	log_has "192.0.2' invalid for parameter .address" || fail "$(kernel_log)"
	expect_fail ping_with address="${IP[rxe]}"
	log_has "${IP[rxe]}:7174: .*listen" || fail "$(kernel_log)"
}

add_kinds rxe siw dma
for kind in rxe siw dma; do
	for address in "${IP[$kind]}" "${IP6[$kind]}"; do
		t "$kind: rping_server_rs serves rping at $address" serves "$kind" "$address"
		t "$kind: rping_client_rs runs against rping at $address" pings "$kind" "$address"
	done
done
t "the samples ping each other, however the address is written" each_other
t "rping_client_rs fails to load if a round differs" differs
t "rping_client_rs names a bad parameter or a missing server" bad_parameters
run_tests
