#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: debug
#
# The faults that patches/siw and patches/rdma_cm mend. rdma_cm_rs has no part in
# them. With PATCHES=none each test fails, and some stop the guest.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/programs.sh
. "$SELFTESTS/lib/programs.sh"

ADDRESS=192.0.2.1
TRACING=/sys/kernel/tracing

# with_siw COMMAND...: runs COMMAND with a DEVICE at ADDRESS, and requires the sanitizers' silence.
with_siw() {
	add_siw DEVICE "$LINK"
	mark_log
	"$@"
	expect_fail log_has 'BUG:|WARNING:'
}

listener_closes_on_a_waiting_peer() {
	local server

	one_cpu
	start chrt -f 1 rping -s -a "$ADDRESS" -C 20
	server=$started
	wait_until shows cm_id LISTEN
	start rping -c -a "$ADDRESS" -C 20
	succeeds "$started"
	succeeds "$server"
	bad_peer "$ADDRESS" 7001 abandon
	expect_match "$(</proc/lockdep_stats)" "debug_locks: +1" lockdep
}

# Traces the calls of kmalloc and kfree in siw's code, until the test ends.
trace_allocations() {
	local text size event

	read -r text </sys/module/siw/sections/.text
	read -r size </sys/module/siw/coresize
	: >"$TRACING/trace"
	set_knob "$TRACING/options/hash-ptr" 0
	for event in "$TRACING"/events/kmem/{kmalloc,kfree}; do
		printf 'call_site >= %s && call_site < %#x\n' "$text" $((text + size)) >"$event/filter"
		defer eval "echo 0 >$event/filter"
		set_knob "$event/enable" 1
	done
}

# The listener and its three peers have an endpoint each.
all_is_freed() {
	awk '!/\[siw\]/ { next }
	     { match($0, /ptr=[^ ]+/); pointer = substr($0, RSTART, RLENGTH) }
	     / kmalloc: / { live[pointer]; count += !seen[pointer]++ }
	     / kfree: / { delete live[pointer] }
	     END { for (pointer in live) exit 1; exit (count < 4) }' "$TRACING/trace"
}

peers_without_a_request() {
	trace_allocations
	siw_faults "$ADDRESS" no-request
	wait_until all_is_freed
}

# The device is freed by kfree_rcu(), which waits for a batch to fill.
device_goes_under_a_silent_peer() {
	siw_faults "$ADDRESS" silent "rdma link delete $DEVICE &&
		echo 1 >/sys/kernel/slab/kmalloc-8k/shrink &&
		echo 1 >/sys/module/rcutree/parameters/do_rcu_barrier"
}

id_goes_as_its_device_does() {
	load cma_removal address="$ADDRESS"
	one_cpu
	del_rdma "$DEVICE"
	wait_until grep -qx Y /sys/module/cma_removal/parameters/destroyed
}

malformed_replies() {
	local reply

	for reply in short-reject short-accept unfinished empty-accept overlong; do
		siw_faults "$ADDRESS" reply "$reply"
	done
}

add_dummy LINK "$ADDRESS/24"
t "siw: lockdep stays on when a TCP listener closes on a waiting peer" with_siw listener_closes_on_a_waiting_peer
t "siw: a listener outlasts TCP health checks" with_siw siw_faults "$ADDRESS" health-check
t "siw: TCP peers that send no whole request leave no memory behind" with_siw peers_without_a_request
t "siw: a device can go while a TCP peer has sent nothing" with_siw device_goes_under_a_silent_peer
t "siw: a reject of 253 bytes fails the connect, with no data" with_siw siw_faults "$ADDRESS" reject 253
t "siw: so does each reply with a wrong length" with_siw malformed_replies
t "siw: a peer that stalls in its request holds no other up" with_siw siw_faults "$ADDRESS" stall
t "rdma_cm: an id in a route query can be destroyed as its device goes" with_siw id_goes_as_its_device_does
run_tests
