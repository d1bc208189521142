#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: debug
#
# Two faults of siw's, which need no module of ours, are mended in the sanitizer kernel's:
# see change_drivers in scripts/lib/kernel.sh.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/programs.sh
. "$SELFTESTS/lib/programs.sh"

ADDRESS=192.0.2.1

listener_closes_on_a_waiting_peer() {
	local link _device server

	add_dummy link "$ADDRESS/24"
	add_siw _device "$link"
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

# siw gives the peer five seconds. What it keeps of the listener until then points to the device.
device_goes_under_a_silent_peer() {
	local link device peer

	add_dummy link "$ADDRESS/24"
	add_siw device "$link"
	start rping -s -a "$ADDRESS"
	wait_until shows cm_id LISTEN
	mark_log
	exec {peer}<>"/dev/tcp/$ADDRESS/7174"
	wait_until is_accepted
	kill -KILL "$started"
	del_rdma "$device"
	# The device is freed by kfree_rcu(), which waits for a batch to fill.
	echo 1 >/sys/kernel/slab/kmalloc-8k/shrink
	echo 1 >/sys/module/rcutree/parameters/do_rcu_barrier
	read -rt 60 -u "$peer" || (($? == 1)) || fail "siw kept the peer"
	expect_fail log_has KASAN
}

# For a listener, the second count is of the connections that wait for its accept.
is_accepted() {
	[[ $(</proc/net/tcp) =~ :1C06\ 0+:0000\ 0A\ 0+:0+\  ]]
}

t "lockdep stays on when a TCP listener closes on a waiting peer after siw traffic" \
	listener_closes_on_a_waiting_peer
t "no freed memory is used when a device goes while a TCP peer has sent nothing" \
	device_goes_under_a_silent_peer
run_tests
