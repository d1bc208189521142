#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The rping samples, against rdma-core's rping and each other.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/rma.sh
. "$SELFTESTS/lib/rma.sh"
# shellcheck source=selftests/lib/rping.sh
. "$SELFTESTS/lib/rping.sh"

# The adapter does no DMA for programs, so rping gets a device of its own in a namespace.
add_distant_adapter() {
	local near far device

	add_netns NETNS
	add_veth near far "${IP[dma]}/24 ${IP6[dma]}/64" "203.0.113.2/24 2001:db8:3::2/64" "$NETNS"
	add_adapter device "$near"
	add_rxe device "$far" "$NETNS"
	wait_until has_gid "${IP6[dma]}"
	wait_until has_gid 2001:db8:3::2
}

each_other() {
	local size

	load rping_server_rs port=7175
	for size in "${SIZES[@]}"; do
		ping_with address="${IP[dma]}" port=7175 count=20 size="$size"
	done
	# The last value holds, as when modprobe puts its options before those of the command line.
	ping_with address=198.18.0.9 address="[${IP6[rxe]}]" port=7175
	no_complaints
}

differs() {
	start rping_liar "${IP[rxe]}"
	wait_until is_listening rxe
	mark_log
	expect_fail ping_with address="${IP[rxe]}"
	expect_log "round 1: the server wrote other bytes back"
}

bad_parameters() {
	mark_log
	expect_fail ping_with
	expect_fail ping_with address="${IP[rxe]}" size=22
	expect_fail ping_with address="${IP[rxe]}" size=65536
	expect_log "(give the server as address=IP.*){3}"
	expect_fail ping_with address=0xc0000201
	expect_fail ping_with address=192.0.2
	expect_log "192.0.2' invalid for parameter .address"
	expect_fail ping_with address="${IP[rxe]}"
	expect_log "${IP[rxe]}:7174: .*listen"
}

# both WHAT KIND OURS THEIRS
both() {
	t "$1: rping_server_rs serves rping" serves "$2" "$3"
	t "$1: rping_client_rs runs against rping" pings "$2" "$4"
}

add_kinds rxe siw
add_distant_adapter
both "dma" dma "${IP[dma]}" 203.0.113.2
if ! slow_kernel; then
	both "dma over IPv6" dma "${IP6[dma]}" 2001:db8:3::2
	for kind in rxe siw; do
		both "$kind" "$kind" "${IP[$kind]}" "${IP[$kind]}"
		! is_long || both "$kind over IPv6" "$kind" "${IP6[$kind]}" "${IP6[$kind]}"
	done
fi
t "the samples ping each other, however the address is written" each_other
t "rping_client_rs fails to load if a round differs" differs
slow_kernel || t "rping_client_rs names a bad parameter or a missing server" bad_parameters
run_tests
