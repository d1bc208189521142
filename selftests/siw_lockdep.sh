#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: debug
#
# The sanitizer kernel's siw does not switch lockdep off: see mend_siw in scripts/lib/kernel.sh.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

ADDRESS=192.0.2.1

listening() {
	rdma resource show cm_id | grep -q LISTEN
}

listener_closes_on_a_waiting_peer() {
	local link _device

	add_dummy link "$ADDRESS/24"
	add_siw _device "$link"
	timeout 120 rping -s -a "$ADDRESS" -C 20 &>/dev/null &
	wait_until listening
	timeout 120 rping -c -a "$ADDRESS" -C 20 &>/dev/null
	wait $!
	bad_peer "$ADDRESS" 7001 abandon
	expect_match "$(</proc/lockdep_stats)" "debug_locks: +1" lockdep
}

t "lockdep stays on when a TCP listener closes on a waiting peer after siw traffic" \
	listener_closes_on_a_waiting_peer
run_tests
