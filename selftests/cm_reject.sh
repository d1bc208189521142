#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Rejects on the wire and a connection's GIDs, from Rust and from C, against
# librdmacm and ib_core.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/cm.sh
. "$SELFTESTS/lib/cm.sh"

RUST=7001 C=7002 USER=7003 GATE=7004 NOBODY=7005
RXE=${NET[rxe]}1 SIW=${NET[siw]}1

load rdma_cm_rs
load rdma_rs_cm
add_devices
c_listens $C

rust_listens() {
	cm listen rc "0.0.0.0:$RUST" 16
	cm listen ud "0.0.0.0:$RUST" 16
}

# In the next three, PORT is a server of ours and librdmacm is the client.
rxe_client_sees() {
	local want=

	rust_listens
	event want REJECTED 28 "" 148
	event want REJECTED 28 abcdef 148
	event want REJECTED 28 "${ALPHABET::148}"
	event want REJECTED 28 retry 148
	event want REJECTED 35 ab 148
	event want REJECTED 200 ab 148
	event want REJECTED 28 "" 148
	expect_eq "$(cm_peer connect "$RXE" "$1" reject:{0,6,148,149}:28 reject:2:{35,200} drop)" "$want"
}

# The client's IB CM could not match it, and would wait for over a minute.
timeout_is_no_reason() {
	local want=

	rust_listens
	event want REJECTED 28 retry 148
	expect_eq "$(cm_peer connect "$RXE" "$RUST" reject:2:4)" "$want"
}

siw_client_sees() {
	local want=

	rust_listens
	event want REJECTED -104 ""
	event want REJECTED -104 abcdef
	event want REJECTED -104 "${ALPHABET::251}"
	event want REJECTED -104 retry
	event want REJECTED -104 retry
	event want REJECTED -104 ab
	event want REJECTED -104 ""
	expect_eq "$(cm_peer connect "$SIW" "$1" reject:{0,6,251,252,255}:28 reject:2:35 drop)" "$want"
}

ud_client_sees() {
	local want=

	rust_listens
	event want UNREACHABLE 2 abcdef 136
	event want UNREACHABLE 2 "${ALPHABET::136}"
	event want UNREACHABLE 2 retry 136
	event want UNREACHABLE 2 "" 136
	expect_eq "$(cm_peer -u connect "$RXE" "$1" reject:{6,136,137}:28 drop)" "$want"
}

# In the next three, librdmacm is the server.
rust_sees_on_rxe() {
	start_peer listen "$RXE" "$USER"
	expect_peer listening
	expect_cm "Consumer 28 148 abcdef" connect rc "$RXE:$USER" reject:6
	expect_cm "Consumer 28 148 ${ALPHABET::148}" connect rc "$RXE:$USER" reject:148
	expect_cm "Consumer 28 148 " connect rc "$RXE:$USER" reject:149
	expect_peer "reject: EINVAL"
	expect_cm "VendorOptionUnsupported 35 148 -" connect rc "$RXE:$USER" reject:2:35
	expect_cm "Consumer 28 148 " connect rc "$RXE:$USER" drop
	expect_cm "NoListener 8 148 -" connect rc "$RXE:$NOBODY" hello
}

rust_sees_on_siw() {
	start_peer listen "$SIW" "$USER"
	expect_peer listening
	expect_cm "Consumer -104 6 abcdef" connect rc "$SIW:$USER" reject:6
	expect_cm "Consumer -104 251 ${ALPHABET::251}" connect rc "$SIW:$USER" reject:251
	expect_cm "failed: EINVAL" connect rc "$SIW:$USER" reject:252
	expect_cm "Consumer -104 2 ab" connect rc "$SIW:$USER" reject:2:35
	expect_cm "Reset -104 0 -" connect rc "$SIW:$USER" reject:0
	expect_cm "Reset -104 0 -" connect rc "$SIW:$USER" drop
	expect_cm "NoListener -111 0 -" connect rc "$SIW:$NOBODY" hello
}

rust_sees_on_ud() {
	start_peer -u listen "$RXE" "$USER"
	expect_peer listening
	expect_cm "Consumer 2 136 abcdef" connect ud "$RXE:$USER" reject:6
	expect_cm "Consumer 2 136 ${ALPHABET::136}" connect ud "$RXE:$USER" reject:136
	expect_cm "Consumer 2 136 " connect ud "$RXE:$USER" reject:137
	expect_peer "reject: EINVAL"
	expect_cm "NoListener 1 136 -" connect ud "$RXE:$NOBODY" hello
}

rejections_in_words() {
	local to=$RXE:$RUST

	rust_listens
	expect_cm 'rejected by the peer: "abc"' connect rc "$to" reject:3 words
	expect_cm "rejected by the peer" connect rc "$to" drop words
	expect_cm 'rejected: no resources (3): "a"' connect rc "$to" reject:1:3 words
	expect_cm "rejected: unrecognized reason (200)" connect rc "$to" reject:0:200 words
	expect_cm "rejected: no listener" connect rc "$SIW:$NOBODY" hello words
	expect_cm "rejected: reset by remote host (-104)" connect rc "$SIW:$RUST" drop words
	expect_cm "StaleConnection 10 148 -" connect rc "$to" reject:0:10
	expect_cm "Other 3 148 -" connect rc "$to" reject:0:3
}

rust_rejects_a_response() {
	local want=

	start_peer listen "$RXE" "$USER"
	expect_peer listening
	expect_cm "closed locally" connect rc "$RXE:$USER" accept:3 own then=reject:149
	await "client-response abc Ok(())"
	event want REJECTED 28 retry 148
	expect_peer "$want"

	want=
	expect_cm "closed locally" connect rc "$RXE:$USER" accept:3 own then=drop
	event want REJECTED 28 "" 148
	expect_peer "$want"
}

peer_rejects_a_response() {
	local want=

	rust_listens
	event want CONNECT_RESPONSE 0 abc 196
	expect_eq "$(cm_peer -t refuse connect "$RXE" "$RUST" accept:3)" "$want"
	await 'server-closing rejected by the peer: "no"' "server flushed"
}

null_data_from_c() {
	expect_cm "Reset -104 0 -" connect rc "$SIW:$C" null
	expect_cm "Consumer 28 148 " connect rc "$RXE:$C" null
}

names_and_consumer_data() {
	expect_ctl "" rdma_rs_cm_c decode rc "$RXE:0"
	expect_ctl "status -104: data" rdma_rs_cm_c decode rc "$SIW:0"
	# With UNREACHABLE the status is SIDR's, in which 2 is a reject and 28 nothing.
	expect_ctl $'status 2: \nstatus 2: data\nstatus 28: \nstatus 28: ' rdma_rs_cm_c decode ud "$RXE:0"
}

V4=0000:0000:0000:0000:0000:ffff
V6=2001:0db8:0001:0000:0000:0000:0000

# Leaves C's line for its latest request in REPLY. It logs another if the GIDs are not ib_core's.
last_request() {
	must rdma_rs_cm_c log
	[[ $REPLY != *"other GIDs"* ]] || fail "$REPLY"
	REPLY=${REPLY##*server request}
	REPLY=${REPLY%%$'\n'*}
}

roce_gids_from_c() {
	expect_ctl "$V4:c000:0202 $V4:c000:0201" rdma_rs_cm_c resolve "${NET[rxe]}"{2,1}:0
	expect_ctl "$V6:0002 $V6:0001" rdma_rs_cm_c resolve "[${NET6[rxe]}"{2,1}]:0
	expect_cm "Consumer 28 148 a" connect rc "$RXE:$C" reject:1:28 "src=${NET[rxe]}2:0"
	last_request
	expect_match "$REPLY" " gids ::ffff:$RXE>::ffff:${NET[rxe]}2 "
}

iwarp_gids_from_c() {
	local gid

	read -r gid <"/sys/class/infiniband/${DEVICE[siw]}/ports/1/gids/0"
	expect_ctl "$gid $gid" rdma_rs_cm_c resolve "${NET[siw]}"{2,1}:0
	expect_cm "Consumer -104 1 a" connect rc "$SIW:$C" reject:1:28
	last_request
	# The GID is the MAC, and then zeros.
	expect_match "$REPLY" " gids $(printf '%x:%x:%x' "0x${gid:0:4}" "0x${gid:5:4}" "0x${gid:10:4}")::>::\$"
}

infiniband_gids() {
	local prefix=fe80:0000:0000:0000:0002:c900:0000

	load rdma_rs_provider count=1
	expect_ctl "$prefix:0001 $prefix:0077" rdma_rs_cm_c resolve "$prefix:"{1,77},ffff,0
	expect_ctl "" rdma_rs_cm_c decode rc "$prefix:1,ffff,0"
}

gate_rejects() {
	local want=

	mark_log
	load rdma_rs_gate port="$GATE"
	event want REJECTED 28 closed 148
	expect_eq "$(cm_peer -s "${NET[rxe]}2" connect "$RXE" "$GATE" hello)" "$want"
	log_has "on ${DEVICE[rxe]} from .*: sgid $V4:c000:0201 dgid $V4:c000:0202"
	expect_cm "Consumer 28 148 closed" connect rc "[${NET6[rxe]}1]:$GATE" hello
	expect_cm "Consumer -104 6 closed" connect rc "$SIW:$GATE" hello
	expect_cm "Consumer -104 6 closed" connect rc "[${NET6[siw]}1]:$GATE" hello
}

rejects_are_traced() {
	local tracing=/sys/kernel/tracing enable

	enable=$tracing/events/rdma_cm_rs/rdma_rs_reject_sent/enable
	rust_listens
	: >"$tracing/trace"
	echo 1 >"$enable"
	cm connect rc "$RXE:$RUST" reject:5:35
	cm connect rc "$SIW:$C" reject:7:28
	wait_until grep -q "dev=${DEVICE[rxe]} port=1 reason=35 len=5 result=0" "$tracing/trace"
	wait_until grep -q "dev=${DEVICE[siw]} port=1 reason=28 len=7 result=0" "$tracing/trace"
	echo 0 >"$enable"
}

many_rejects() {
	local count=1000 before

	! slow_kernel || count=25
	rust_listens
	before=$(count_ids)
	expect_cm "$count" repeat "$1:$RUST" reject:4 "$count"
	wait_until ids_are "$before"
}

# closed_on_flush ADDRESS ORDER REGEX
closed_on_flush() {
	local count=200 lines line

	! slow_kernel || count=40
	rust_listens
	cm quit "$1" "$2" "$count"
	mapfile -t lines <<<"$REPLY"
	expect_eq "${#lines[@]}" "$count"
	for line in "${lines[@]}"; do
		expect_match "$line" "^($3)"
	done
}

for server in "Rust $RUST" "C $C"; do
	tcm "librdmacm sees each reject from ${server% *} on rxe" rxe_client_sees "${server#* }"
	tcm "librdmacm sees each reject from ${server% *} on siw" siw_client_sees "${server#* }"
	tcm "librdmacm sees each UD reject from ${server% *}" ud_client_sees "${server#* }"
done
tcm "Rust decodes each reject from librdmacm on rxe" rust_sees_on_rxe
tcm "Rust decodes each reject from librdmacm on siw" rust_sees_on_siw
tcm "Rust decodes each UD reject from librdmacm" rust_sees_on_ud
tcm "rejections are told apart and print in words" rejections_in_words
tcm "a response is rejected, by a call or by dropping it" rust_rejects_a_response
tcm "a rejected response closes the server's connection" peer_rejects_a_response
tcm "null private data from C counts as none" null_data_from_c
t "reason names and consumer data are ib_core's, plus siw's and UD's bytes" names_and_consumer_data
t "an unbound id leaves the GIDs untouched and cannot reject" expect_ctl "" rdma_rs_cm_c unbound
tcm "C reads ib_core's GIDs on RoCE, at both ends" roce_gids_from_c
tcm "C reads ib_core's GIDs on iWARP, at both ends" iwarp_gids_from_c
t "C reads ib_core's GIDs on InfiniBand" infiniband_gids
tcm "rdma_rs_gate logs the GIDs and rejects, on every address" gate_rejects
tcm "rejects from Rust and from C are traced" rejects_are_traced
tcm "rxe: a close on a reject's flush does not hide the reject" \
	closed_on_flush "$RXE:$NOBODY" hello "rejected: no listener"
tcm "siw: a close on a reject's flush does not hide the reject" \
	closed_on_flush "$SIW:$RUST" drop "rejected: reset"
tcm "siw: a close on a disconnect's flush does not hide the disconnect" \
	closed_on_flush "$SIW:$RUST" accept:0:close disconnected
tcm "many rejects on rxe leave no id behind" many_rejects "$RXE"
tcm "many rejects on siw leave no id behind" many_rejects "$SIW"
tcm "a reject with the reason of a timeout is refused" timeout_is_no_reason
run_tests
