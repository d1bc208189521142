#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An adapter that does real DMA, has the habits of real drivers, and dies.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/quirks.sh
. "$SELFTESTS/lib/quirks.sh"

M=rdma_rs_hardware
IP=192.0.2.1
link='' adapter='' idle_slots=''

# Whatever a test does, the adapter has no complaint and no mapping is left.
checked() {
	hardware new
	quirks last_writes "$adapter"
	defer no_complaints
	"$@"
	hardware close
	expect_closed
	wait_until bounce_slots_are "$idle_slots"
}

th() {
	t "$1" checked "${@:2}"
}

# open_each STATE...: in each poll context.
open_each() {
	local state context

	for state; do
		for context in "${CONTEXTS[@]}"; do
			hardware open "$IP" "$context" "$state"
		done
	done
}

missing_sync() {
	expect_ctl "" rdma_rs_quirks mistake "$adapter" none
	expect_ctl EBADMSG rdma_rs_quirks mistake "$adapter" no_device_sync
	expect_ctl EBADMSG rdma_rs_quirks mistake "$adapter" no_cpu_sync
}

missing_map() {
	quirks mistake "$adapter" no_map
	expect_ctl 2 rdma_rs_quirks complaints
}

missing_unmap() {
	defer quirks mistake "$adapter" none
	quirks mistake "$adapter" no_unmap
	expect_fail bounce_slots_are "$idle_slots"
	# The sanitizer kernel also lists it.
	[ ! -e "$DEBUGFS/dma-api" ] || grep -q "rdma_rs_quirks .* DMA_BIDIRECTIONAL" "$DEBUGFS/dma-api/dump"
	quirks mistake "$adapter" none
}

mapped_while_posted() {
	hardware qp "$IP" workqueue plain
	hardware init
	quirks requests "$adapter"
	hardware recv 10
	expect_ctl 10 rdma_rs_quirks requests "$adapter"
	expect_fail bounce_slots_are "$idle_slots"
}

# Leaves something open in every state, and traffic flowing.
open_everything() {
	open_each "${STATES[@]}"
	await_report 'received=[1-9][0-9]+'
	habit "$adapter" loses_mads
	hardware disconnect
	reports closed=0 faults=0 || fail "the counts are $REPLY"
}

# die HABIT...
die() {
	open_everything
	habit "$adapter" "$@"
}

closed_alive() {
	habit "$adapter" "$@"
	open_everything
	hardware close
	expect_closed
	expect_shown "$adapter" "$1"
}

closed_dead() {
	local written

	die "$@"
	hardware close
	expect_closed
	expect_shown "$adapter" "${*: -1}"
	# What the device wrote as each queue pair was destroyed is in a buffer that came back later.
	quirks last_writes "$adapter"
	written=$REPLY
	[[ $* != detached ]] || ((written > 0)) || fail "the adapter wrote nothing"
	await_report "last_writes=$written"
}

has_returned() {
	bounce_slots PROGRESS
	! kill -0 "$1" 2>/dev/null
}

# returns COMMAND...: within 10 seconds of its last progress.
returns() {
	local pid

	"$@" &
	pid=$!
	DEADLINE=10 wait_until has_returned "$pid"
	wait "$pid"
}

removed_dead() {
	local IP=198.51.100.1 link adapter

	add_dummy link "$IP/24"
	add_adapter adapter "$link"
	die "$@"
	returns rdma link delete "$adapter"
	expect_closed
}

unloaded_dead() {
	die "$@"
	mark_log
	returns rmmod "$M"
	modprobe "$M"
	expect_log "at last: qps=0 owed=0 faults=0 "
}

revived() {
	hardware open "$IP" workqueue idle
	habit "$adapter" detached
	expect_ctl ETIMEDOUT "$M" open "$IP" workqueue idle
	cure "$adapter" detached
	hardware open "$IP" workqueue busy
	await_report 'received=[1-9][0-9]+'
}

# closes_despite HABIT STATE...
closes_despite() {
	habit "$adapter" "$1"
	open_each "${@:2}"
	hardware close
	expect_closed
	expect_shown "$adapter" "$1"
}

post_in_reset() {
	habit "$adapter" posts_in_reset
	hardware qp "$IP" workqueue plain
	expect_ctl EINVAL "$M" recv 1
	expect_ctl EINVAL "$M" send 1
}

missed_flush() {
	hardware qp "$IP" workqueue plain
	hardware init
	hardware recv 3
	hardware error
	habit "$adapter" misses_flush
	hardware recv 3
	await_report flushed=3 owed=3
	hardware close
	await_report flushed=6
}

# Only a queue with room, and with requests that have not been flushed yet, gets a marker.
refused_marker() {
	hardware qp "$IP" workqueue plain
	hardware init
	hardware error
	habit "$adapter" misses_flush
	hardware recv 3
	cure "$adapter" misses_flush
	closes_despite failed_post_completes idle sending
}

serialised_posts() {
	habit "$adapter" unlocked_posts
	hardware qp "$IP" workqueue unordered
	hardware init
	together 2 hardware together recv 128
	expect_ctl 256 rdma_rs_quirks hits "$adapter" unlocked_posts
}

ordered_polls() {
	hardware qp "$IP" direct slow
	hardware init
	hardware recv 256
	hardware error
	together 2 hardware together poll
	await_report flushed=256
}

ghost() {
	hardware qp "$IP" direct plain
	hardware init
	hardware error
	habit "$adapter" failed_post_completes
	expect_ctl ENOMEM "$M" recv 1
	hardware poll
	reports owed=0 flushed=0 || fail "the counts are $REPLY"

	# Now its completion finds a later request in its place.
	expect_ctl ENOMEM "$M" recv 1
	cure "$adapter" failed_post_completes
	hardware recv 1
	hardware close
	expect_closed
	await_report flushed=1
}

immediate() {
	hardware open "$IP" workqueue idle
	hardware send 1 immediate
	await_report received=1
	habit "$adapter" imm_opcode
	hardware send 2 immediate
	await_report received=3
	expect_shown "$adapter" imm_opcode
}

no_reply_address() {
	hardware reply "$IP"
	habit "$adapter" no_grh
	expect_ctl EPROTOTYPE "$M" reply "$IP"
}

stale_address() {
	habit "$adapter" frees_gid_context
	ip address add 203.0.113.1/24 dev "$link"
	wait_until ctl "$M" keep 203.0.113.1 >/dev/null
	ip address delete 203.0.113.1/24 dev "$link"
	expect_ctl "Err(ESTALE) Err(ESTALE)" "$M" use
	expect_ctl 0 rdma_rs_quirks hits "$adapter" frees_gid_context
}

load rdma_cm_rs
load rdma_rs_quirks
add_dummy link "$IP/24"
add_adapter adapter "$link"
load "$M"
bounce_slots idle_slots

th "a missing sync gives wrong bytes" missing_sync
th "a missing mapping gives a complaint" missing_map
th "a missing unmap leaves a mapping to be counted" missing_unmap
th "a buffer is mapped for as long as it is posted" mapped_while_posted
th "a send with an immediate has its length, whatever its opcode" immediate
th "a datagram without a network header has no reply address" no_reply_address
th "attributes whose address is gone do not reach the driver" stale_address
th "two tasks that poll one queue keep its completions in order" ordered_polls
th "two tasks never post to one queue at once" serialised_posts
th "every queue pair is made with a port" closes_despite needs_port reset datagram idle
th "a post in RESET is refused, although the driver would take it" post_in_reset
th "receives come back that INIT to ERR does not flush" closes_despite init_unflushed init resolved rejected
th "receives come back that miss the flush" missed_flush
th "requests come back that are never flushed" closes_despite never_flushes datagram idle sending
th "the driver's own drain is used where it is safe" closed_alive own_drain
th "a revived adapter carries new connections, and its dead ones close" revived
th "dead firmware: ids and queue pairs close in every state" closed_dead detached
th "dead, with a drain of its own: they close too" closed_dead internal_error own_drain
th "dead firmware: the device is removed" removed_dead detached
! is_long || th "dead, with a drain of its own: the device is removed" removed_dead internal_error own_drain
th "dead firmware: the consumer unloads" unloaded_dead detached
! is_long || th "dead, with a drain of its own: the consumer unloads" unloaded_dead internal_error own_drain
th "a drain ends although its posts fail and yet complete" refused_marker
th "a refused post that yet completes gives no buffer back twice" ghost
run_tests
