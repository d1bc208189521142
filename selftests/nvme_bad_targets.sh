#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Bad targets against nvme_rdma_rs, whose device is of each kind. LONG=1 has every fault on every kind.
# HOST_MODULE names another host, whose messages are not checked.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme.sh
. "$SELFTESTS/lib/nvme.sh"

H=${HOST_MODULE:-nvme_rdma_rs}
HISTORY=$DEBUGFS/rdma_cm_rs/connection_history
TIMED_OUT="has timed out"
UNKNOWN="a response names no outstanding command"
FAILED="a request has failed|the connection has ended"

# shorten admin_timeout|io_timeout: for controllers that are made until the test ends.
shorten() {
	local seconds=1

	! slow_kernel || seconds=4
	set_knob "/sys/module/nvme_core/parameters/$1" "$seconds"
}

# has_printed FILE REGEX
has_printed() {
	[[ $(<"$1") =~ $2 ]]
}

# bad_target KIND FAULT: starts it on the plain device. When the test ends, the host must hold nothing.
bad_target() {
	local slots

	on "$1"
	: >/tmp/target
	OUTPUT=/tmp/target start nvme_bad_target "${IP[$1]%1}2" "$2"
	bounce_slots slots
	defer wait_until bounce_slots_are "$slots"
	defer no_complaints
	defer wait_until holds_nothing "$H"
	wait_until has_printed /tmp/target .
	mark_log
}

# connect KIND [OPTION...]
connect() {
	NAMESPACES=1 attach "${IP[$1]}" traddr="${IP[$1]%1}2" host_traddr="${IP[$1]}" queue_size=16 "${@:2}"
}

# is_waiting PID: whether the checker has done its first I/O, and the target has committed its fault.
is_waiting() {
	# One that has failed does not end while it has I/O outstanding.
	if ended "$1" || has_printed /tmp/checker :; then
		fail "$(cat /tmp/checker /tmp/target)"
	fi
	has_printed /tmp/checker waiting && has_printed /tmp/target committed
}

# check_pages read|write
check_pages() {
	: >/tmp/checker
	OUTPUT=/tmp/checker start nvme_victim "/dev/${disks[0]}" "$1"
	# Its I/O cannot end while a controller is trying to reconnect.
	defer detach "$controller"
	wait_until is_waiting "$started"
	kill -USR1 "$started"
	succeeds "$started" || fail "$(cat /tmp/checker /tmp/target)"
	state_is live
}

# expect_story REGEX: of the target's lines after the first, joined with commas.
expect_story() {
	local story

	story=$(</tmp/target)
	expect_match "${story//$'\n'/, }" "^listening, $1\$"
}

# harmless KIND FAULT
harmless() {
	bad_target "$1" "$2"
	connect "$1"
	shows pd "dev ${DEVICE[$1]} [^"$'\n'"]*\[$H\]"
	check_pages read
	expect_story "connected, committed $2"
}

# recovers KIND FAULT MESSAGE
recovers() {
	local io=read outcome=''

	[ "$2" != write_to_write ] || io='write'
	[[ $2 != write_* ]] || outcome=': refused \([^)]*\)'
	[ "$3" != "$TIMED_OUT" ] || shorten io_timeout
	bad_target "$1" "$2"
	connect "$1"
	check_pages "$io"
	if [ "$2" = write_after_timeout ]; then
		expect_story "connected, connected, committed $2$outcome"
	else
		expect_story "connected, committed $2$outcome, connected"
	fi
	[ "$H" != nvme_rdma_rs ] || expect_log "$3"
}

# history_has REGEX: in a row that /tmp/history lacks.
history_has() {
	[[ $(grep -vxFf /tmp/history "$HISTORY") =~ $1 ]]
}

# refuses KIND FAULT MESSAGE: the first connect fails, and the second gives a disk that works.
refuses() {
	bad_target "$1" "$2"
	echo "$(<"$HISTORY")" >/tmp/history
	scoped fails_to_connect "$1" "$2"
	if [ "$H" = nvme_rdma_rs ]; then
		expect_log "$3"
		wait_until history_has "$3"
	fi
	connect "$1"
	check_pages read
	expect_story "committed $2, connected"
}

# fails_to_connect KIND FAULT
fails_to_connect() {
	local options=()

	[ "$2" != leaves_in_auth ] || options=(dhchap_secret="$HOST_KEY")
	[ "$2" != connect_silence ] || shorten admin_timeout
	[ "$2" != io_connect_silence ] || shorten io_timeout
	! connect "$1" "${options[@]}" 2>/dev/null || fail "the host has connected"
}

# fault NAME DEFAULT_KINDS SHORTEST_KINDS SENTENCE FUNCTION [MESSAGE]
fault() {
	local kind kinds=$2

	! is_shortest || kinds=$3
	! is_long || kinds=${POSSIBLE:-dma,rxe,siw}
	for kind in ${kinds//[,-]/ }; do
		t "$kind: $4 ($1)" "$5" "$kind" "$1" "${6:-}"
	done
}

add_cores
if is_shortest; then
	add_fabric dma
else
	add_fabric rxe siw dma
	separate_segments "${NEAR[siw]}" "${IP[siw]%1}2"
fi

fault nothing - - "a good target's data is right" harmless
fault never_invalidates dma - "a target need not invalidate keys" harmless
fault silence - - "a command without a response times out" recovers "$TIMED_OUT"
fault twice - dma "a second response is noticed" recovers "$UNKNOWN"
fault twice_plain - - "a second response is noticed while the host invalidates" recovers "$UNKNOWN"
fault bad_tag dma - "a tag out of range is noticed" recovers "$UNKNOWN"
fault bad_generation dma - "a wrong generation is noticed" recovers "$UNKNOWN"
fault other_key - dma "the invalidation of another command's key is noticed" \
	recovers "a response invalidates another command's key"
fault unknown_key dma - "the invalidation of an unknown key is noticed" recovers "$FAILED"
fault short_response dma - "a short response is noticed" recovers "a response has 8 bytes"
fault long_response dma - "a long response is noticed" recovers "$FAILED"
fault write_after_response dma - "a read's pages are safe after a response that invalidates" \
	recovers "$FAILED"
fault write_after_plain rxe,siw dma "a read's pages are safe after a plain response" \
	recovers "$FAILED"
fault write_at_disconnect - - "a read's pages are safe once its timeout disconnects" \
	recovers "$TIMED_OUT"
fault write_after_timeout dma - "a read's pages are safe after its timeout and retry" \
	recovers "$TIMED_OUT"
fault write_to_write dma,siw - "a write's pages cannot be written" recovers "$FAILED"
fault write_past_end dma,rxe - "the byte after a read's buffer cannot be written" recovers "$FAILED"
fault connect_silence dma - "a Connect command without a response times out" refuses "$TIMED_OUT"
fault io_connect_silence - - "an I/O queue's Connect command times out" refuses "$TIMED_OUT"
fault connect_fails dma - "a failed Connect command is explained" refuses "the Connect command"
fault io_connect_fails - - "an I/O queue's failed Connect command is explained" \
	refuses "the Connect command"
fault leaves_in_auth - dma "a target that leaves during authentication fails the connect" \
	refuses "the connection has ended|disconnected"
fault accept_format dma - "an accept of an unknown format is refused" \
	refuses "the target's reply has an unknown format"
fault reject_size dma - "a reject's status is explained" \
	refuses "the target refuses: invalid send queue size"
fault reject_unknown dma - "a reject's unknown status is shown" refuses "the target refuses: status 0x77"
# Only iWARP delivers private data at its own length.
POSSIBLE=siw fault reject_short siw - "a reject of one byte has no status" refuses "with 1 byte"
run_tests
