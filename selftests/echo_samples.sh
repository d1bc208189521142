#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The echo servers and the client, against rdma-core's unmodified programs.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/programs.sh
. "$SELFTESTS/lib/programs.sh"

declare -A ipv4=([rxe]=192.0.2.1 [siw]=198.51.100.1) ipv6=([rxe]=2001:db8:1::1 [siw]=2001:db8:2::1)
declare -A link device port=([rxe]=7500 [siw]=7600)

# client ADDRESS PORT: loads rdma_client_rs.
client() {
	local address

	# shellcheck disable=SC2086 # The octets are the arguments.
	printf -v address '0x%02x%02x%02x%02x' ${1//./ }
	defer unload rdma_client_rs
	modprobe rdma_client_rs address="$address" port="$2" 2>/dev/null
}

stock_client() {
	local started

	OUTPUT=/tmp/rdma_client start rdma_client -s "$1" -p "$2"
	succeeds "$started"
	expect_match "$(</tmp/rdma_client)" "rdma_client: end 0"
}

serves() {
	local p=$((port[$1] + 1))

	load rdma_echo_rs port="$p"
	stock_client "${ipv4[$1]}" "$p"
	stock_client "${ipv6[$1]}" "$p"
	mark_log
	client "${ipv4[$1]}" "$p"
	wait_until log_has "received 16 bytes: hello from Rust!"
	rmmod rdma_client_rs
	wait_until holds_nothing rdma_echo_rs
}

# occupy ADDRESS PORT: keeps a connection to rdma_echo_rs open.
occupy() {
	start rdma_hold_connection "$1" "$2"
	wait_until shows qp "state RTS[^"$'\n'"]*\[rdma_echo_rs\]"
}

limit() {
	local p=$((port[$1] + 2))

	load rdma_echo_rs port="$p" max_connections=1
	occupy "${ipv4[$1]}" "$p"
	mark_log
	expect_fail client "${ipv4[$1]}" "$p"
	expect_log "rdma_client_rs: ${ipv4[$1]} port $p: rejected.*busy"
	kill "$started"
	wait_until holds_nothing rdma_echo_rs
	stock_client "${ipv4[$1]}" "$p"

	wait_until holds_nothing rdma_echo_rs
	occupy "${ipv4[$1]}" "$p"
	rmmod rdma_echo_rs
	wait "$started"
	wait_until holds_nothing rdma_echo_rs
}

greets() {
	local p=$((port[$1] + 3))

	mark_log
	expect_fail client "${ipv4[$1]}" "$p"
	expect_log "port $p: .*(listen|refused)"
	start rdma_server -s "${ipv4[$1]}" -p "$p"
	wait_until shows cm_id "LISTEN.*:$p"
	client "${ipv4[$1]}" "$p"
	succeeds "$started"
	wait_until log_has "received 16 bytes"
	wait_until holds_nothing rdma_client_rs
}

datagrams() {
	load rdma_ud_echo_rs
	expect_match "$(timeout 60 udaddy -s "${ipv4[rxe]}" -c 2 2>&1)" "return status 0"
	expect_match "$(timeout 60 udaddy -s "${ipv6[rxe]}" -C 30 -S 1000 2>&1)" "return status 0"
	rmmod rdma_ud_echo_rs
	wait_until holds_nothing rdma_ud_echo_rs
}

# Each sample has objects on the device when it goes, and the servers serve its successor.
removal() {
	# shellcheck disable=SC2034 # add_rdma sets it by name.
	local p=$((port[$1] + 4)) next=''

	load rdma_echo_rs port="$p"
	load rdma_ud_echo_rs
	occupy "${ipv4[$1]}" "$p"
	start rdma_hold_connection -l "${ipv4[$1]}" $((p + 1))
	wait_until shows cm_id "LISTEN.*:$((p + 1))"
	mark_log
	client "${ipv4[$1]}" $((p + 1))
	shows qp '\[rdma_client_rs\]'
	timeout 60 rdma link delete "${device[$1]}"
	log_has "no answer: Flushed"

	add_rdma "$1" next "${link[$1]}"
	[ "$1" = siw ] || wait_until has_gid "${ipv4[rxe]}"
	stock_client "${ipv4[$1]}" "$p"
	[ "$1" = siw ] || expect_match "$(timeout 60 udaddy -s "${ipv4[rxe]}" 2>&1)" "return status 0"
}

load rdma_cm_rs
for driver in rxe siw; do
	name=''
	add_dummy name "${ipv4[$driver]}/24" "${ipv6[$driver]}/64"
	link[$driver]=$name
	add_rdma $driver name "${link[$driver]}"
	device[$driver]=$name
done
separate_segments "${link[siw]}" "${ipv4[siw]}"
wait_until has_gid "${ipv6[rxe]}"

for driver in "${ECHO_DRIVERS[@]}"; do
	t "$driver: rdma_echo_rs answers rdma_client over IPv4 and IPv6, and echoes the bytes" over "$driver" serves
	t "$driver: rdma_echo_rs is busy beyond its limit, and unloads with a client" over "$driver" limit
	t "$driver: rdma_client_rs names a missing server and greets rdma_server" over "$driver" greets
done
t "rxe: rdma_ud_echo_rs answers udaddy over IPv4 and IPv6" datagrams
for driver in "${ECHO_DRIVERS[@]}"; do
	t "$driver: the samples let go of a device that is removed" over "$driver" removal
done
run_tests
