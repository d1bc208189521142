#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: debug
#
# The sanitizer kernel's siw does not switch lockdep off: see change_drivers in scripts/lib/kernel.sh.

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

t "lockdep stays on when a TCP listener closes on a waiting peer after siw traffic" \
	listener_closes_on_a_waiting_peer
run_tests
