#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The cache against ib_core under random changes.
#
# SEED picks the changes, and CHANGES their number.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

load rdma_rs_settle
load rdma_rs_provider
modprobe -a rdma_rxe siw dummy bonding 8021q macvlan

differential() {
	local changes=500 report kind comparisons='' checked=''

	! slow_kernel || changes=60
	load_consumer
	consumer subscribe quietly
	report=$(gid_churn -s "${SEED:-1}" -n "${CHANGES:-$changes}" -c "$DEBUGFS/$CONSUMER/control")
	wait_until try mirrored
	expect_says faults=0 status
	field comparisons comparisons
	field checked events_checked
	echo "# ${report//$'\n'/, }; $comparisons answers and $checked events compared"
	((comparisons > 100 * changes && checked > changes)) || fail "too little was compared"
	slow_kernel || for kind in ipv4 ipv6 vlan macvlan bond mac link_state link_moves device_{adds,removals}; do
		expect_match "$report" "$kind [1-9]"
	done
}

t "after each random change, every lookup gives ib_core's answer" differential
run_tests
