#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A consumer without `unsafe` that keeps, drops and forgets its handles at the
# worst moments. Memory faults show in the kernel's log, which fails the run.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
. "$SELFTESTS/lib/careless.sh"

# Sets LINK and DEVICE to an rxe device of the test's own, and HOST to its address.
own_device() {
	HOST=203.0.113.1
	add_dummy LINK "$HOST/24"
	add_rxe DEVICE "$LINK"
}

# Starts deleting DEVICE. Sets REMOVAL to the process.
start_removal() {
	rdma link delete "$DEVICE" &
	REMOVAL=$!
	defer wait "$REMOVAL"
	defer unload rdma_rs_careless
}

kept_past_remove() {
	start rxe
	own_device
	careless hoard
	start_removal
	wait_until log_has "$DEVICE: removal has waited"
	wait_until log_has "$DEVICE: port 1 slot 0 is pinned by [^ ]*devices\.rs:[0-9]+"
	# The reference itself, and the PD's and the CQ's.
	wait_until log_has "$DEVICE: 1 held by [^ ]*devices\.rs:[0-9]+"
	wait_until log_has "($DEVICE: 1 held by [^ ]*queues\.rs:[0-9]+.*){2}"
	expect_match "$(<"$DEBUGFS/rdma_cm_rs/references")" "$DEVICE 1 [0-9.]+ [^ ]*devices\.rs:[0-9]+"
	careless poke
	expect_match "$REPLY" "stale=true,true found=false pin=false state=true queues=true"
	kill -0 "$REMOVAL" || fail "the device went while it was held"
	careless release
	wait_until counted live -eq 0
	wait "$REMOVAL"
	expect_eq "$(<"$DEBUGFS/rdma_cm_rs/references")" "DEV COUNT AGE HOLDER"
}

request_kept_past_removal() {
	start rxe
	own_device
	listen hold
	start_peer stay
	wait_until counted request -eq 1
	del_rdma "$DEVICE"
	expect_ctl 1 rdma_rs_careless answer
}

registration_dropped() {
	start rxe
	careless register
	careless on add release
	own_device
	wait_until counted live -eq 0

	careless register
	careless on remove release
	del_rdma "$DEVICE"
	wait_until counted live -eq 0
}

subscription_dropped() {
	start rxe
	own_device
	careless subscribe
	careless on gid release
	ip address add 203.0.113.2/24 dev "$LINK"
	wait_until counted live -eq 0
}

# The bag holds the listener, the connection and its queue pair.
connection_dropped() {
	local callback

	start "$1"
	for callback in request established closing completion; do
		PORT=$((PORT + 1))
		listen keep
		careless on "$callback" release
		if [[ $callback == request || $callback == established ]]; then
			expect_match "$(peer stay)" '(REJECTED|DISCONNECTED|CONNECT_ERROR)$' "$callback"
		else
			peer vanish established 1
		fi
		wait_until counted live -eq 0
	done
}

forgotten_at_unload() {
	local held connected

	start "$1"
	careless register
	careless subscribe
	listen keep
	start_peer stay
	wait_until counted established -eq 1
	connected=$PEER_LOG

	PORT=$((PORT + 1))
	listen hold
	peer stay >"$connected.held" &
	held=$!
	wait_until counted request -eq 2

	forget
	unload rdma_rs_careless
	wait_until peer_said DISCONNECTED
	wait "$held"
	expect_eq "$(<"$connected.held")" REJECTED "the request that was never answered"
	rm "$connected.held"

	# These would run the callbacks of a module that is gone.
	own_device
	del_rdma "$DEVICE"
}

never_answered() {
	start "$1"
	listen hold
	start_peer stay
	wait_until counted request -eq 1
	unload rdma_rs_careless
	wait_until peer_said REJECTED
}

# slow CALLBACK COMMAND...: unloads during a callback that COMMAND brings about.
slow() {
	local callback=$1 before

	careless count "$callback"
	before=$REPLY
	careless on "$callback" sleep
	"${@:2}"
	wait_until counted "$callback" -gt "$before"
	echo "unloading" >/dev/kmsg
	unload rdma_rs_careless
	echo "unloaded" >/dev/kmsg
	expect_log 'unloading.*rdma_cm_rs: waiting for.*woke up.*unloaded'
}

slow_subscriber() {
	start rxe
	slow gid careless subscribe
}

slow_listener() {
	start rxe
	listen drop
	slow request start_peer stay
}

# The connection is detached, so only the module notifier can wait for it.
slow_connection() {
	start rxe
	listen accept
	slow established start_peer stay
}

churn_addresses() {
	local i

	for ((i = 0; ; i++)); do
		echo "address add 203.0.113.$((2 + i % 200))/24 dev $LINK"
		echo "address delete 203.0.113.$((2 + i % 200))/24 dev $LINK"
		pause 0.05
	done
}

unload_under_events() {
	local round rounds=4 host

	! slow_kernel || rounds=2
	start "$1"
	host=$HOST
	own_device
	HOST=$host
	churn_addresses 2>/dev/null > >(exec ip -force -batch -) &
	defer kill $!
	for ((round = 0; round < rounds; round++)); do
		modprobe rdma_rs_careless
		PORT=$((PORT + 1))
		careless subscribe
		listen accept
		start_peer flood
		wait_until counted request -gt 4
		((round % 2)) || forget
		unload rdma_rs_careless
		stop_peer
	done
}

careless_setup
t "handles kept past remove stay usable, and the log explains the wait" kept_past_remove
t "a request that is kept does not hold up its device, and can still be answered" request_kept_past_removal
t "a registration can be dropped in its own add and remove" registration_dropped
t "a subscription can be dropped in its own callback" subscription_dropped
t "unloading waits for a slow subscriber, and says so" slow_subscriber
t "unloading waits for a slow listener, and says so" slow_listener
t "unloading waits for a slow detached connection, and says so" slow_connection
for driver in rxe siw; do
	t "$driver: a listener, connection and QP can be dropped in each of their callbacks" connection_dropped "$driver"
	t "$driver: a request that is never answered is rejected at unload" never_answered "$driver"
	t "$driver: unloading ends everything whose handle was forgotten" forgotten_at_unload "$driver"
	t "$driver: the consumer unloads while events arrive" unload_under_events "$driver"
done
run_tests
