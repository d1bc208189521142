#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Remote memory access from safe Rust, with good peers and bad, and on an adapter
# that dies. The cases are in modules/rdma_rs_rma.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/rma.sh
. "$SELFTESTS/lib/rma.sh"

M=rdma_rs_rma
! slow_kernel || : "${STEPS:=60}"
: "${SEED:=1}" "${STEPS:=150}"

# Only with latency and a small buffer does siw's answer wait for TCP.
slow_reader() {
	if [ "$1" = siw ] && ! slow_kernel; then
		add_latency
		set_knob /proc/sys/net/ipv4/tcp_wmem "4096 16384 16384"
	fi
	run_case "$1" slow_reader
}

# A region that is deregistered needs a successor. The pool has two.
out_of_regions() {
	defer rma release
	rma hold dma "${IP[dma]}" idle
	habit "${DEVICE[dma]}" out_of_regions
	rma revoke
	rma revoke
	expect_ctl EBUSY "$M" revoke
	expect_ctl ENOMEM "$M" use
	cure "${DEVICE[dma]}" out_of_regions
	wait_until ctl "$M" revoke >/dev/null
}

# The cases share the devices, the workqueues and the bounce buffers.
one_of_six() {
	local kinds=(rxe siw dma) cases=(remote srq)

	rma run "${kinds[TASK % 3]}" "${IP[${kinds[TASK % 3]}]}" "${cases[TASK % 2]}"
}

racer() {
	rma race $((SEED * 10 + TASK)) "$STEPS"
}

# race KIND
race() {
	rma arena "$1" "${IP[$1]}"
	defer rma finish
	together 3 racer
	no_complaints
}

has_progressed() {
	rma progress
	((REPLY >= 2))
}

# busy IP: every kind of request is going round.
busy() {
	defer ctl "$M" release
	rma hold dma "$1" busy
	wait_until has_progressed
}

# closed_dead HABIT...
closed_dead() {
	local slots start

	bounce_slots slots
	busy "${IP[dma]}"
	habit "${DEVICE[dma]}" "$@"
	start=$SECONDS
	rma release
	slow_kernel || ((SECONDS - start <= 10)) || fail "it took $((SECONDS - start)) s"
	expect_shown "${DEVICE[dma]}" "${*: -1}"
	no_complaints
	wait_until bounce_slots_are "$slots"
}

unloaded_dead() {
	local slots

	bounce_slots slots
	busy "${IP[dma]}"
	habit "${DEVICE[dma]}" detached
	mark_log
	rmmod "$M"
	modprobe "$M"
	expect_log "at last: lost=0"
	wait_until bounce_slots_are "$slots"
}

# The consumer lets go after the removal has begun, as it would in Client::remove.
removed_dead() {
	local link adapter removal

	add_dummy link 198.18.0.1/24
	add_adapter adapter "$link"
	wait_until has_gid 198.18.0.1
	busy 198.18.0.1
	habit "$adapter" detached
	mark_log
	rdma link delete "$adapter" &
	removal=$!
	wait_until log_has "$adapter goes"
	rma release
	wait "$removal"
}

# Leaves the port's own events in `heard`.
has_heard() {
	local line

	rma events
	while read -r line; do
		[[ $line != "$device "[PL]* ]] || heard+="${line#* } "
	done <<<"$REPLY"
	[[ $heard == *"$1 " ]]
}

fabric() {
	must rdma_rs_fabric "$@"
}

events() {
	local device=events0 heard=''

	load rdma_rs_fabric
	fabric add "$device" 1
	defer ctl rdma_rs_fabric del "$device"
	rma events
	fabric down "$device"
	wait_until has_heard "PortError(1)"
	fabric up "$device"
	fabric lid "$device" 44
	wait_until has_heard "LidChange(1)"
	expect_eq "$heard" "PortError(1) PortActive(1) LidChange(1) "

	# While the client is slow, what repeats comes once, and the last word is right.
	heard=''
	rma stall 2000
	fabric lid "$device" 46
	wait_until has_heard "LidChange(1)"
	fabric down "$device"
	fabric up "$device"
	fabric down "$device"
	wait_until has_heard "PortError(1)"
	expect_eq "$heard" "LidChange(1) PortActive(1) PortError(1) "
}

event_before_removal() {
	local link device heard=''

	add_dummy link
	add_rxe device "$link"
	rma events
	ip link set "$link" down
	wait_until has_heard "PortError(1)"
	mark_log
	rma stall 3000
	ip link set "$link" up
	rdma link delete "$device"
	expect_log "$device goes, busy: false"
}

add_kinds rxe siw dma
load "$M"

while read -r case sentence; do
	for kind in rxe siw dma; do
		! can_pass "$kind" "$case" || t "$kind: $sentence" run_case "$kind" "$case"
	done
done <<-EOF
	mapped_once   a buffer that is mapped once is posted many times, in both roles
	segments      a message is any range of several segments
	inline        an inline send arrives, up to its limit
	unsignalled   unsignalled sends come back in order, also at the close
	write_immediate a write has an immediate, where there is one
	bad_messages  a bad send or receive is refused with its buffer
	sizes         reads, writes and chains move the right bytes, from 1 to 72 pages
	tables        kmalloc and vmalloc memory is read and written without a copy
	room          a full send queue says so, and tells of room
	depth_zero    a read on a connection of depth 0 fails at once
	bad_transfers a bad transfer is refused with its buffer
	several       one read or write names several buffers of the peer's
	requests      a request that is prepared once is posted many times, in both roles
	pair          a send follows a write of prepared pages, with each of its options
	pair_room     unsignalled pairs never take all transfers for good
	any_context   each kind of transfer is posted under a spinlock
	foreign_pages pages that C owns are read into, sent, exposed and written
	answered      a command comes back once, after its answer, with up to two exposures
	own_messages  each place of a pool can keep a mapped message
	overtaken     an answer that overtakes the send's completion waits for that
	bad_commands  a bad command or answer is refused, and uses nothing up
	unanswered    commands come back when their peer goes
	disconnect    one call ends a connection and has every buffer back, without the id's handler
	own_answer    that call is refused inside an answer, which it would wait for
	drained       a close reports what the device had finished, before the queue pair goes
	handler_runs  a close waits for the last handler
	local         an invalidation or a drop gives the buffer back, and the key changes
	remote        a send that invalidates is matched to its exposure
	outlives      an exposure outlives its queue pair
	forgotten     an exposure that is never ended keeps its buffer until the pool closes
	bad_exposures a bad exposure is refused with its buffer, and uses nothing up
	stale_key     a peer cannot use a key after its invalidation
	past_the_end  a peer cannot go one byte past either end
	wrong_access  a peer cannot write what it may read, or read what it may write
	twice         a second invalidation of a key fails its receive
	foreign       invalidating another connection's key releases nothing
	vanishes      an end that goes in mid-transfer loses nothing
	keeps_writing no write follows the return of a buffer
	cq_pool       shared completion queues are spread over the vectors
	srq           queue pairs share receives, and come and go
	srq_limit     a shared receive queue tells of its limit, once for each arming
	bad_srq       a shared receive queue is refused where it does not fit
EOF
for kind in rxe siw dma; do
	t "$kind: a read that has begun sees nothing of a buffer's next use" slow_reader "$kind"
	t "$kind: random calls from three tasks lose no buffer" race "$kind"
done
t "dma: inline bytes are mapped for a driver that has no inline sends" despite ignores_inline inline
t "dma: a chain that is taken by half closes its queue pair, and comes back" despite breaks_chains broken_chain
t "dma: so does a write whose send is refused" despite breaks_chains broken_pair
t "dma: and a command whose send is refused" despite breaks_chains broken_command
t "rxe: a peer's key is found although later ones have taken its hint" run_case rxe old_key
t "dma: a send that is queued and then fails keeps its buffer until it has ended" despite fails_to_start unstarted
t "dma: a pool recovers when the device has regions again" out_of_regions
t "six consumers work at once" together 6 one_of_six
t "dead firmware: every kind of request comes back" closed_dead detached
t "dead, with a drain of its own: they come back too" closed_dead internal_error own_drain
t "a drain that loses its flushes: they come back too" closed_dead never_flushes
t "dead firmware: the consumer unloads" unloaded_dead
t "dead firmware: the device is removed" removed_dead
t "a client hears of a port's events in order, however slow it is" events
t "a client's event ends before its device is removed" event_before_removal
t "nothing is left" wait_until holds_nothing "$M"
run_tests
