#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Peers that send data of every length, vanish in mid-handshake or come all at once.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
. "$SELFTESTS/lib/careless.sh"

# The most private data that arrives intact.
declare -A CONNECT=([rxe]=56 [siw]=251) ACCEPT=([rxe]=196 [siw]=251) REJECT=([rxe]=148 [siw]=251)

# A peer gets no more than a few lines into the log, however often it comes.
expect_quiet_log() {
	local lines

	# ib_core says this of a dummy link when a local program queries its port.
	mapfile -t lines < <(kernel_log | sed '/speed is unknown/d')
	((${#lines[@]} <= 3)) || fail "the log has ${#lines[@]} lines, such as: ${lines[-1]}"
}

# expect_echoes FIRST LAST
expect_echoes() {
	expect_eq "$(peer lengths "$1" "$2")" "$(seq -s ' ' "$1" "$2")"
}

# The sanitizer kernel gets the ends of the range.
request_lengths() {
	start "$1"
	listen echo
	if slow_kernel; then
		expect_echoes 0 4
		expect_echoes $((CONNECT[$1] - 4)) "${CONNECT[$1]}"
	else
		expect_echoes 0 "${CONNECT[$1]}"
	fi
	expect_quiet_log
}

# expect_answers HOW WORD FIRST LAST
expect_answers() {
	local lines i

	careless connect "$HOST:$PORT" "$1" "$3" "$4" 30000
	mapfile -t lines <<<"$REPLY"
	expect_eq "${#lines[@]}" $(($4 - $3 + 1)) "answers"
	for ((i = $3; i <= $4; i++)); do
		expect_eq "${lines[i - $3]}" "$2 $i"
	done
}

# The sanitizer kernel gets the ends of each range.
answer_lengths() {
	start "$1"
	start_peer serve
	wait_until peer_said listening
	if slow_kernel; then
		expect_answers a accepted 0 1
		expect_answers a accepted $((ACCEPT[$1] - 1)) "${ACCEPT[$1]}"
		expect_answers r rejected 0 1
		expect_answers r rejected $((REJECT[$1] - 1)) "${REJECT[$1]}"
	else
		expect_answers a accepted 0 "${ACCEPT[$1]}"
		expect_answers r rejected 0 "${REJECT[$1]}"
	fi
	wait_until counted live -eq 0
	expect_quiet_log
}

# siw sends up to 255 bytes, or 252 in an accept, but cannot deliver more than 251.
overlong_on_siw() {
	local length data

	start siw
	listen echo
	for length in 252 255; do
		printf -v data '%0*d' $((2 * length)) 0
		expect_match "$(peer send "$data")" '^(REJECTED|CONNECT_ERROR) '
	done
	PORT=$((PORT + 1))
	start_peer serve
	wait_until peer_said listening
	careless connect "$HOST:$PORT" a 252 252 30000
	expect_match "$REPLY" '^E[A-Z]+$'
	# A longer reject makes siw itself read out of bounds, before any consumer sees it.
	careless connect "$HOST:$PORT" r 252 252 30000
	expect_match "$REPLY" '^E[A-Z]+$'
	wait_until counted live -eq 1
}

vanishing_server() {
	start "$1"
	start_peer serve
	wait_until peer_said listening
	expect_ctl "rejected 0" rdma_rs_careless connect "$HOST:$PORT" d 0 0 30000
	careless connect "$HOST:$PORT" v 0 4 30000
	expect_ctl ETIMEDOUT rdma_rs_careless connect "$HOST:$PORT" s 0 0 300
	stop_peer
	wait_until counted live -eq 0
}

vanishing_clients() {
	local count=30

	! slow_kernel || count=5
	start "$1"
	listen accept
	peer vanish established "$count"
	if [ "$1" = rxe ]; then
		peer vanish response "$count"
		ib_cm_in_order
	else
		peer truncate
	fi
	peer vanish request "$count"
	wait_until counted request -ge "$count"
	wait_until counted live -eq 1

	# The listener is as good as new.
	start_peer stay
	wait_until peer_said ESTABLISHED
	expect_quiet_log
}

# Each peer is gone by the time that its request is answered.
late_answers() {
	local socket

	start "$1"
	listen hold
	if [ "$1" = rxe ]; then
		start_peer stay
		wait_until counted request -eq 1
		stop_peer
	else
		# siw would not let a peer of its own leave before the handshake ends.
		exec {socket}<>"/dev/tcp/$HOST/$PORT"
		printf 'MPA ID Req Frame\x00\x01\x00\x04data' >&"$socket"
		wait_until counted request -eq 1
		exec {socket}>&-
	fi
	expect_ctl 1 rdma_rs_careless answer
	wait_until counted live -eq 1
}

# Whether the consumer has that many ids, its listener included.
holds_ids() {
	PROGRESS=$(rdma resource show cm_id | grep -c "careless")
	[ "$PROGRESS" = "$1" ]
}

is_rejected() {
	PROGRESS=$(<"$PEER_LOG")
	PROGRESS=${#PROGRESS}
	peer_said rejected
}

burst() {
	local count=100 bound=8

	# One process cannot make 100 QPs on siw.
	! slow_kernel && [ "$1" = rxe ] || count=24
	start "$1"
	listen hold "$bound"
	start_peer burst "$count" $((count - bound))
	wait_until is_rejected
	wait_until counted request -eq "$bound"
	wait_until counted overflow -eq $((count - bound))
	wait_until holds_ids $((1 + bound))

	# Answering makes room again.
	expect_ctl "$bound" rdma_rs_careless answer
	wait_until holds_ids 1
	stop_peer
	start_peer stay
	wait_until counted request -gt "$bound"
	careless release
	expect_quiet_log
}

# A request whose peer has left keeps its place in the queue until the handler gets there.
behind_a_dead_request() {
	start rxe
	listen stall 1
	defer careless resume
	peer send 00 >/dev/null
	wait_until holds_ids 1
	start_peer stay
	wait_until holds_ids 2
	stop_peer
	wait_until holds_ids 1
	expect_match "$(peer send 00; peer send 00)" "REJECTED 3 .*REJECTED 3 "
	careless resume
	wait_until counted overflow -eq 2
}

careless_setup
for driver in rxe siw; do
	t "$driver: a request's data arrives intact at every length" request_lengths "$driver"
	t "$driver: the data of an accept or a reject arrives intact at every length" answer_lengths "$driver"
	t "$driver: a connect ends when the server vanishes or stays silent" vanishing_server "$driver"
	t "$driver: clients that vanish at each step leave nothing behind" vanishing_clients "$driver"
	t "$driver: a request can be answered after its peer has gone" late_answers "$driver"
	t "$driver: a burst beyond the backlog is rejected at once" burst "$driver"
done
t "rxe: a request behind one whose peer has left is rejected and counted" behind_a_dead_request
t "siw: more data than can be delivered ends the attempt" overlong_on_siw
run_tests
