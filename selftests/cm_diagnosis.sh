#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an operator sees of connections: debugfs and the tracepoints.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/cm.sh
. "$SELFTESTS/lib/cm.sh"

FILES=$DEBUGFS/rdma_cm_rs
RUST=7001 C=7002 NOBODY=7005
RXE=${NET[rxe]}1 SIW=${NET[siw]}1
GID=0000:0000:0000:0000:0000:ffff:c000:020
WORD='[^ '$'\n]+' ANY='[^'$'\n]*'

start_afresh
load rdma_cm_rs
load rdma_rs_cm
add_devices
c_listens $C

# has_line FILE REGEX: whether a line that is not yet in `old` matches, after its first word.
has_line() {
	local text

	text=$(<"$FILES/$1")
	REPLY=${text#"${old:-}"}
	[[ $REPLY$'\n' =~ $'\n'$WORD\ $2$'\n' ]]
}

expect_line() {
	has_line "$@" || fail "$1 has no line '$2', but: $REPLY"
}

# logs "EVENT ID OWNER..." WORD...: the command adds that line to the history, before it returns.
logs() {
	local old

	old=$(<"$FILES/connection_history")
	ctl rdma_rs_cm "${@:2}" >/dev/null || true
	expect_line connection_history "$1"
}

no_ids() {
	[ "$(<"$FILES/connections")" = "ID OWNER STATE DEV PORT LOCAL PEER SGID DGID QPN AGE SENDS RECVS" ]
}

lists_connections() {
	local device=${DEVICE[rxe]} qp

	cm listen rc "0.0.0.0:$RUST" 16
	cm connect rc "$RXE:$RUST" accept:0 "src=${NET[rxe]}2:0"
	cm log
	[[ $REPLY =~ server-qp\ ([0-9]+) ]]
	qp=${BASH_REMATCH[1]}
	expect_line connections "rdma_rs_cm listening - - 0.0.0.0:$RUST - - - - [0-9]+\.[0-9]{3} - -"
	expect_line connections "rdma_rs_cm established $device 1 ${NET[rxe]}2:[0-9]+ $RXE:$RUST ${GID}2 ${GID}1 [0-9]+ $WORD 0 [0-9]"
	wait_until has_line connections "rdma_rs_cm established $device 1 $RXE:$RUST ${NET[rxe]}2:[0-9]+ ${GID}1 ${GID}2 $qp $WORD 0 1"
	reset_cm
	wait_until has_line connection_history "closed [0-9]+ rdma_rs_cm $device 1 $RXE:$RUST $ANY $qp while established: disconnected"
	wait_until no_ids
}

lists_a_handshake() {
	cm listen rc "$SIW:$RUST" 16
	cm connect rc "$SIW:$RUST" hold async
	wait_until has_line connections "rdma_rs_cm requested ${DEVICE[siw]} 1 $SIW:$RUST $ANY"
	expect_line connections "rdma_rs_cm connecting ${DEVICE[siw]} 1 $SIW:[0-9]+ $SIW:$RUST $ANY"
	cm held reject:0
}

failures() {
	# shellcheck disable=SC2034 # Only their links are needed.
	local near='' far='' device='' plain=''

	logs "failed [0-9]+ rdma_rs_cm - - - 198.19.0.9:1 - - - while resolving the address: no route to the peer \(ENETUNREACH\)" \
		connect rc 198.19.0.9:1 hello
	add_dummy plain 198.18.1.1/24
	logs "failed $ANY 198.18.1.1:1 $ANY: no RDMA device has a GID for the source address \(ENODEV\)" \
		connect rc 198.18.1.1:1 hello
	add_veth near far 198.18.0.1/24
	add_rxe device "$near"
	logs "failed $ANY 198.18.0.9:1 $ANY: the next hop does not answer ARP $ANY" connect rc 198.18.0.9:1 hello
	logs "failed $ANY ${DEVICE[rxe]} 1 $ANY while connecting: the peer did not answer in time \(ETIMEDOUT\)" \
		connect rc "${NET[rxe]}9:1" hello ms=200
	cm listen rc "$RXE:$RUST" 16
	logs "failed $ANY $RXE:$RUST - - - - while binding: the port is in use \(EADDRINUSE\)" listen rc "$RXE:$RUST" 16
}

rejects() {
	cm listen rc "0.0.0.0:$RUST" 16
	logs "rejected $ANY while connecting: rejected: no listener, with 148 bytes" connect rc "$RXE:$NOBODY" hello
	logs "rejected $ANY while connecting: rejected by the peer, with 6 bytes" connect rc "$SIW:$RUST" reject:6
	expect_line connection_history "rejected $ANY $SIW:$RUST $ANY: rejected here: consumer defined \(28\), with 6 bytes"
	[[ $REPLY != *abcdef* ]] || fail "private data is shown"
	cm connect rc "$RXE:$C" reject:3:35
	wait_until has_line connection_history "rejected [0-9]+ - ${DEVICE[rxe]} 1 $RXE:$C $ANY: rejected here: vendor $ANY"
}

unanswered_requests() {
	cm listen rc "0.0.0.0:$RUST" 1
	cm connect rc "$RXE:$RUST" hold async
	wait_until cm_says 1 held
	cm connect rc "$RXE:$RUST" hello
	wait_until has_line connection_history "rejected [0-9]+ rdma_rs_cm $ANY: rejected here: no resources \(3\), with 0 bytes"
	logs "rejected $ANY before the request was answered: dropped here" held drop
}

failed_request() {
	cm listen rc "0.0.0.0:$RUST" 16
	# The server's buffer takes 64 bytes.
	cm connect rc "$RXE:$RUST" accept:0 "send=${ALPHABET::100}"
	await "server flushed"
	wait_until has_line connections "rdma_rs_cm established $ANY $RXE:$RUST $WORD $WORD $WORD [0-9]+ $WORD 0 0"
	cm close
	wait_until has_line connection_history "failed $ANY; a request had failed: $ANY"
}

traces() {
	local tracing=/sys/kernel/tracing event

	: >"$tracing/trace"
	set_knob "$tracing/events/rdma_cm_rs/enable" 1
	cm listen rc "$RXE:$RUST" 16
	cm connect rc "$RXE:$RUST" reject:5
	ctl rdma_rs_cm connect rc 198.19.0.9:1 hello >/dev/null || true
	reset_cm
	for event in "failed: .* dev=- .* peer=198.19.0.9:1 qpn=0 cause=while resolving the address: no route" \
		     "rejected: .* owner=rdma_rs_cm dev=${DEVICE[rxe]} port=1 .* peer=$RXE:$RUST .* with 148 bytes" \
		     "closed: .* local=$RXE:$RUST .* cause=while listening: closed here"; do
		grep -q "rdma_rs_id_$event" "$tracing/trace" || fail "no rdma_rs_id_$event in: $(<"$tracing/trace")"
	done
}

flood() {
	local reader

	ctl rdma_rs_cm connect rc 198.19.0.7:1 hello >/dev/null || true
	while :; do : "$(<"$FILES/connections")$(<"$FILES/references")"; done &
	reader=$!
	defer dismiss "$reader"
	cm listen rc "0.0.0.0:$RUST" 16
	expect_cm 65 repeat "$RXE:$RUST" reject:4 65
	expect_eq "$(grep -c '^[0-9.]* rejected ' "$FILES/connection_history")" 128 rejects
	expect_line connection_history "failed $ANY 198.19.0.7:1 $ANY"
	sed 1d "$FILES/connection_history" | sort -c -s -n -k 1,1
}

tcm "connections has each id with its owner, state, ends, QP and requests" lists_connections
tcm "it has both ends of a handshake" lists_a_handshake
tcm "a failed connect or bind is in the history, with its cause" failures
tcm "so are rejects, sent and received, from Rust and C, without their data" rejects
tcm "so are a full backlog and a dropped request" unanswered_requests
tcm "a close names the request that had failed" failed_request
tcm "failures, rejects and closes are traced" traces
tcm "a flood of rejects, beside a reader, hides no failure" flood
run_tests
