#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Consumers without `unsafe` that could keep a close, a device's removal or an
# unloading from ending. CONNECTIONS sets the size of the crowds:
#
#   scripts/vm -- env CONNECTIONS=5000 MATCH=crowd selftests/teardown.sh

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
. "$SELFTESTS/lib/careless.sh"

HOST=192.0.2.1

# A workqueue runs 1,024 items at once.
if slow_kernel; then
	: "${CONNECTIONS:=50}"
	ROUNDS=25
else
	: "${CONNECTIONS:=1100}"
	ROUNDS=200
fi

# start DRIVER MODULE...: sets DEVICE to a new device at HOST, and loads the
# modules. When the test ends they are unloaded, and nothing may be left of them.
# It takes the place of the `start` of lib/careless.sh.
start() {
	local module

	add_rdma "$1" DEVICE "$LINK"
	defer expect_no_leftovers
	for module in "${@:2}"; do
		load "$module"
	done
	mark_log
}

# expect_logged PREFIX REGEX: waits for a message with PREFIX, and checks the rest of it.
expect_logged() {
	wait_until log_has "$1([^"$'\n'"]*)"
	expect_match "${BASH_REMATCH[1]}" "^$2\$" "$1"
}

remove_device() {
	del_rdma "$DEVICE"
}

unload_module() {
	unload rdma_rs_careless
}

group_mac() {
	start rxe rdma_rs_careless
	expect_ctl "[01, 00, 5e, 7c, 00, 07]" rdma_rs_careless group-mac "$HOST" 233.252.0.7
}

# siw loses a message that comes between its reply and the end of its accept. On
# one CPU the client gets there only by preempting the task that accepts, so the
# outcome does not depend on how the host schedules the guest's CPUs.
eager_client() {
	local cpu

	start siw rdma_rs_cm_c rdma_echo_rs
	for cpu in /sys/devices/system/cpu/cpu[1-9]*/online; do
		[ ! -e "$cpu" ] || set_knob "$cpu" 0
	done
	must rdma_rs_cm_c calls core
	must rdma_rs_cm_c listen rc "$HOST:7470" 16
	expect_ctl "$ROUNDS" rdma_rs_cm_c echo "$HOST:7470" "$ROUNDS"
	expect_ctl "$ROUNDS" rdma_rs_cm_c echo "$HOST:7471" "$ROUNDS"
}

handles_outlive_their_maker() {
	start rxe rdma_rs_keeper rdma_rs_giver
	unload rdma_rs_giver
	# This reads the names that the giver left on its pin, domain and queue.
	expect_match "$(leftovers)" 'rdma_rs_giver\].*rdma_rs_giver\].*rdma_rs_giver\.rs:[0-9]+'
	remove_device
	expect_logged "gift: " 'ids_closed=true qp=Err\(ESHUTDOWN\) client=Err\(ENODEV\)'
	log_has "gift: dropped"
}

forgotten_netdev_references() {
	local link saturated forgotten=70000

	# Unused and down, so that nothing else changes its count.
	unique link d
	defer del_link "$link"
	ip link add "$link" type dummy
	load rdma_rs_netdev_count
	load rdma_rs_careless
	mark_log
	ctl rdma_rs_netdev_count watch "$link"

	careless hold "$link"
	careless let-go
	expect_ctl 0 rdma_rs_netdev_count excess

	careless hold "$link"
	careless forget-clones "$forgotten"
	expect_ctl $((1 + forgotten)) rdma_rs_netdev_count excess

	# In place of as many more.
	ctl rdma_rs_netdev_count inflate $((1 << 24))
	saturated=$((1 + forgotten + (1 << 24)))
	careless forget-clones 1000
	expect_ctl "$saturated" rdma_rs_netdev_count excess
	careless let-go
	expect_ctl "$saturated" rdma_rs_netdev_count excess
	expect_eq "$(kernel_log | grep -c "^rdma_cm_rs: .*$link")" 1 "warnings"
}

# duel ROLE ROLE
duel() {
	start rxe rdma_rs_careless
	careless duel "$HOST" "$@"
	remove_device
	expect_logged "duel: " 'unhindered=2\.'
}

# crowd_closes ENDING HABIT...
crowd_closes() {
	local waiters=0 gave_up=0 start=$SECONDS

	[[ $* != *wait* ]] || waiters=$CONNECTIONS
	[[ $* != *reconnect* ]] || gave_up='[1-9][0-9]*'
	start rxe rdma_rs_careless
	careless crowd "$HOST" "$CONNECTIONS" "${@:2}"
	echo "# $CONNECTIONS connections are open after $((SECONDS - start)) s"
	"$1"
	expect_no_leftovers
	expect_logged "crowd: closed=" "$CONNECTIONS together=$waiters waited=$waiters gave_up=$gave_up\."
	echo "# and closed after $((SECONDS - start)) s"
	((!waiters)) || log_has 'rdma_cm_rs: waiting for.*the listener leaves' || fail "the wait was not explained"
}

nothing_outlives_its_module() {
	local role name

	start rxe rdma_rs_careless
	careless redial "$HOST"
	for role in listener subscription qp; do
		careless revive "$HOST" "~$role"
	done
	unload_module
	for name in redialler listener subscription client qp; do
		expect_logged "$name gave up: " ESHUTDOWN
	done
}

bystander_unloads() {
	local role roles=(listener '~listener' subscription qp '~qp')

	start rxe rdma_rs_careless rdma_echo_rs
	defer careless resume
	for role in "${roles[@]}"; do
		careless stall "$HOST" "$role"
	done
	wait_until replies ${#roles[@]} rdma_rs_careless stalled
	unload rdma_echo_rs
	expect_ctl ${#roles[@]} rdma_rs_careless stalled
}

close_after_notify() {
	start rxe rdma_rs_careless
	careless notify "$HOST" "$ROUNDS"
	((REPLY < 5000)) || fail "a close took $REPLY ms"
}

one_group_many_threads() {
	start rxe rdma_rs_careless
	together 3 careless attach "$HOST" $((ROUNDS / 5))
	remove_device
}

load rdma_cm_rs
add_dummy LINK "$HOST/24"

t "a group's address has the group's MAC" group_mac
t "siw: a client that sends at once is answered, as by a C listener" eager_client
t "another module's handles can be used and dropped after it has gone" handles_outlive_their_maker
t "forgotten references pin a netdev, and cannot wrap its count" forgotten_netdev_references
for pair in "listener listener" "~listener ~listener" "subscription subscription" "client listener" \
	    "client subscription" "qp listener" "~qp subscription"; do
	# shellcheck disable=SC2086 # Two words.
	t "callbacks drop each other's handles without waiting: ${pair/ / and }" duel $pair
done
t "a crowd that waits, drops and reconnects closes with its device" crowd_closes remove_device wait drop reconnect
t "a crowd that waits, drops and reconnects closes with its module" crowd_closes unload_module wait drop reconnect
t "a module that is unloading can start nothing new" nothing_outlives_its_module
t "a module unloads while another's callbacks do not return" bystander_unloads
t "a close just after notify_established is prompt" close_after_notify
t "threads attach to one group, detach and drop, and the device can go" one_group_many_threads
run_tests
