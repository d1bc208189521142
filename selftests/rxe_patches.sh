#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: debug
#
# The faults that patches/rdma_rxe mends in the sanitizer kernel. Without the patches each test
# fails, and KASAN reports a use after free. The reproducers use nothing but ib_core.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

MESSAGES=20

# Nothing is lost, but each message is being sent again when its acknowledgement comes.
late_acknowledgements() {
	local duplicates

	tc qdisc add dev "$near" root netem delay 30ms limit 100000
	defer tc qdisc delete dev "$near" root
	mark_log
	expect_ctl "$MESSAGES intact" rxe_faults resend "$MESSAGES"
	expect_fail log_has 'BUG: KASAN'
	read -r duplicates <"/sys/class/infiniband/$receiver/ports/1/hw_counters/duplicate_request"
	((duplicates >= MESSAGES)) || fail "only $duplicates packets were sent again"
}

add_netns netns
add_veth near far 192.0.2.1/24 192.0.2.2/24 "$netns"
add_rxe _sender "$near"
add_rxe receiver "$far" "$netns"
load rxe_faults

t "a send does not complete while it is being sent again" late_acknowledgements
t "a QP is not freed while a request is being queued for it" expect_ctl waited rxe_faults destroy request
t "a QP is not freed while an acknowledgement is being queued for it" expect_ctl waited rxe_faults destroy ack
run_tests
