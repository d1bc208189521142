#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The life of a connection in Rust: set-up, options, limits and every way to end.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/cm.sh
. "$SELFTESTS/lib/cm.sh"

PORT=7011 USER=7012
RXE=${NET[rxe]}1

load rdma_cm_rs
load rdma_rs_cm
add_devices

# serve DRIVER [BACKLOG]: listens on its first address, which is then in TO.
serve() {
	TO=${NET[$1]}1:$PORT
	cm listen rc "$TO" "${2:-16}"
}

# The length that DRIVER reports for an accept with N bytes.
accepted() {
	local len=$2

	[ "$1" = siw ] || len=196
	WANT="established $len ${ALPHABET::$2}"
}

# sends DRIVER ADDRESS LENGTH TEXT [own]: connects, is accepted with LENGTH bytes, and sends at once.
sends() {
	local order=accept:$3:${5:-} client

	accepted "$1" "$3"
	if [ "$1" = rxe ]; then
		expect_cm "$WANT" connect rc "$2" "$order" "send=$4" "${@:5}"
		return
	fi
	one_cpu
	expect_cm "$WANT" connect rc "$2" hold "send=$4" "${@:5}" &
	client=$!
	wait_until cm_says 1 held
	ahead cm held "$order"
	wait "$client"
}

carries_data() {
	serve "$1"
	sends "$1" "$TO" 3 hello ${2:+own}
	await "server received hello" "server-established "
	cm disconnect
	await "client-closing disconnected" "server-closing disconnected"
}

with_librdmacm() {
	local len=196 want=

	[ "$1" = rxe ] || len=3
	start_peer listen "${NET[$1]}1" "$USER"
	expect_peer listening
	expect_cm "established $len abc" connect rc "${NET[$1]}1:$USER" accept:3
	dismiss "$PEER_PID"
	await "client-closing disconnected"

	serve "$1"
	event want ESTABLISHED 0 abc "$len"
	expect_eq "$(cm_peer connect "${NET[$1]}1" "$PORT" accept:3)" "$want"
	await "server-closing disconnected" "server flushed"
}

# mirrored DRIVER SERVER CLIENT GID_PREFIX
mirrored() {
	local local_addr peer sgid dgid rest

	cm listen rc "$2:$PORT" 16
	cm connect rc "$2:$PORT" accept:0 "src=$3:0" describe
	read -r local_addr peer sgid dgid rest <<<"${REPLY#*$'\n'}"
	expect_eq "${local_addr%:*} $peer" "$3 $2:$PORT"
	if [ "$1" = rxe ]; then
		expect_eq "$sgid $dgid $rest" "$4${3//[][]/} $4${2//[][]/} path entry"
		await "request $peer $local_addr $dgid $sgid path entry"
	else
		# An iWARP GID is a MAC, and a request does not know the peer's.
		expect_eq "$rest" "no-path entry"
		await "request $peer $local_addr $sgid :: no-path entry"
	fi
}

private_data_lengths() {
	local kind=$1 to=${NET[$2]}1:$PORT connect=$3 accept=$4 len

	cm listen "$kind" "$to" 16
	for len in 0 1 $((connect - 1)) "$connect"; do
		cm connect "$kind" "$to" "len:$len"
		expect_match "$REPLY" " $len true\$"
	done
	expect_cm "failed: EINVAL" connect "$kind" "$to" "len:$((connect + 1))"
	cm connect "$kind" "$to" "accept:$accept"
	expect_eq "${REPLY%%$'\n'*}" "established $accept ${ALPHABET::accept}"
	cm connect "$kind" "$to" "accept:$((accept + 1))"
	expect_match "$REPLY" "^Consumer .* retry\$"
}

ud_lookup() {
	local qp

	cm listen ud "$1:$PORT" 16
	cm connect ud "$1:$PORT" "accept:2:$3"
	expect_match "$REPLY" "^established 136 ab.Some\\($2\\) ([0-9]+) 0x1234567\$"
	qp=${BASH_REMATCH[1]}
	await "server-qp $qp"
}

options_reach_the_peer() {
	local params="initiator_depth: 2, responder_resources: 3, retry_count: 5, rnr_retry_count: 6"

	serve rxe
	expect_cm $'40 19\nestablished 196 ' connect rc "$TO" accept:0 tuned
	cm log
	expect_match "$REPLY" "$params, flow_control: false, srq: false, qp_num: [1-9]"
	expect_match "$(rdma resource show cm_id)" "LISTEN .*comm \\[rdma_rs_cm\\]"
}

listener_options() {
	expect_cm EINVAL listen rc "$RXE:$PORT" 0
	expect_cm EINVAL listen rc "$RXE:$PORT" 4097
	cm listen rc "[::]:$PORT" 16 af-only
	expect_cm EADDRNOTAVAIL listen rc "[::]:$PORT" 16 af-only
	# The port has a listener, so rdma_cm itself rejects as a consumer.
	expect_cm "Consumer 28 148 " connect rc "$RXE:$PORT" reject:1
	expect_cm "NoListener -111 0 -" connect rc "${NET[siw]}1:$PORT" reject:1
	expect_cm "Consumer 28 148 a" connect rc "[${NET6[rxe]}1]:$PORT" reject:1
	cm reset

	cm listen rc "[::]:$PORT" 16
	expect_cm "Consumer 28 148 a" connect rc "$RXE:$PORT" reject:1
	expect_cm "Reset -104 0 -" connect rc "${NET[siw]}1:$PORT" reject:1
	cm reset

	cm listen rc "$RXE:$PORT" 16
	cm listen ud "$RXE:$PORT" 16
	cm listen rc "${NET[siw]}1:$PORT" 16
	expect_cm "Consumer 28 148 " connect rc "${NET[rxe]}2:$PORT" reject:1
	expect_cm "Consumer 2 136 " connect ud "${NET[rxe]}2:$PORT" reject:1
	expect_cm "NoListener -111 0 -" connect rc "${NET[siw]}2:$PORT" reject:1
	cm reset

	cm listen rc "0.0.0.0:$PORT" 16 rnic
	expect_cm "NoListener 8 148 -" connect rc "$RXE:$PORT" reject:1
	expect_cm "Consumer -104 1 a" connect rc "${NET[siw]}1:$PORT" reject:1
	cm reset

	cm listen rc "0.0.0.0:$PORT" 16 ca
	expect_cm "Consumer 28 148 a" connect rc "$RXE:$PORT" reject:1
	expect_cm "NoListener -111 0 -" connect rc "${NET[siw]}1:$PORT" reject:1
}

has_group() {
	[[ $(</proc/net/igmp) == *0100FCE9* ]]
}

multicast() {
	local want=$'established 0 \nSome(::ffff:233.252.0.1) 16777215 0x1234567'

	expect_cm "$want" join "$RXE" 233.252.0.1 send-only
	expect_fail has_group
	expect_cm "$want" join "$RXE" 233.252.0.1 full
	has_group
	cm close
	expect_fail has_group
}

answered_later() {
	serve "$1"
	cm connect rc "$TO" hold async
	wait_until cm_says 1 held
	cm held accept:2
	await "client-established ab" "server-established "
}

backlog_bounds_requests() {
	local full="Other 3 148 -"

	[ "$1" = rxe ] || full="Reset -104 0 -"
	serve "$1" 3
	cm overlap "$TO" hold 3
	wait_until cm_says 3 held
	expect_cm "$full" connect rc "$TO" accept:0
	expect_cm 3 count request
	# Accepted requests no longer count, although they stay open.
	cm held accept:0
	cm overlap "$TO" hold 3
	wait_until cm_says 3 held
	cm held drop
	accepted "$1" 0
	wait_until cm_says "$WANT" connect rc "$TO" accept:0
}

peer_gives_up() {
	serve rxe
	expect_cm "failed: ETIMEDOUT" connect rc "$TO" hold ms=1000
	wait_until cm_says "Timeout 4 148 -" held why
	expect_cm ECONNREFUSED held reject:1
}

siw_peer_vanishes() {
	serve siw
	cm_peer -t abandon connect "${NET[siw]}1" "$PORT" accept:0 reject:1 drop
	wait_until cm_says 3 count request
}

closed_early() {
	local count=20

	! slow_kernel || count=5
	serve "$1"
	cm abort "$TO" accept:0:close "$count"
	cm abort "$TO" reject:1 "$count"
	[ "$1" != rxe ] || ib_cm_in_order
	cm abort "$TO" accept:0 "$count"
	expect_cm $((3 * count)) count client-closing
}

siw_closed_while_unanswered() {
	serve siw
	expect_cm "failed: ETIMEDOUT" connect rc "$TO" hold ms=200
	wait_until cm_says 1 held
	cm held accept:0
	await "client-closing failed: ETIMEDOUT" "server-closing disconnected"
}

many_at_once() {
	serve "$1" 64
	cm overlap "$TO" hold 64
	wait_until cm_says 64 held
	cm held accept:0
	wait_until cm_says 64 count client-established
	wait_until cm_says 64 count server-established
	cm close
	wait_until cm_says 64 count server-closing
}

dropped_in_own_handler() {
	local before

	serve "$1"
	before=$(count_ids)
	cm connect rc "$TO" accept:0 async then=drop-self
	await "client-waits true Err(EDEADLK)" "server-closing disconnected"
	wait_until ids_are "$before"
	expect_cm 1 count client-closing

	cm connect rc "$TO" unlisten
	expect_match "$REPLY" "^Consumer .* gone\$"
	await "listener-closing closed locally"
}

closed_by_completion() {
	serve "$1"
	sends "$1" "$TO" 0 close
	await "completion-waits Err(EDEADLK)" "server-closing closed locally"
	# The message can overtake the RTU, and the close is then a reject.
	wait_until cm_says 1 count client-closing
}

over_a_vlan() {
	local vlan

	unique vlan vl
	defer del_link "$vlan"
	defer reset_cm
	ip -batch - <<-EOF
		link add $vlan link ${LINK[$1]} type vlan id 100
		address add 198.18.0.1/24 dev $vlan
		link set $vlan up
	EOF
	wait_until ctl rdma_rs_cm listen rc "198.18.0.1:$PORT" 16 >/dev/null
	sends "$1" "198.18.0.1:$PORT" 1 tagged
	await "server received tagged"
}

in_netns() {
	# shellcheck disable=SC2016 # The inner shell expands these.
	ip netns exec "$1" bash -c 'mount -t debugfs none /sys/kernel/debug
		. "$0/lib.sh"; ctl rdma_rs_cm "$@"' "$SELFTESTS" "${@:2}"
}

across_namespaces() {
	local ns near far device

	add_netns ns
	add_veth near far 198.18.1.1/24 198.18.1.2/24 "$ns"
	add_rxe device "$near"
	add_rxe device "$far" "$ns"
	expect_cm EADDRNOTAVAIL listen rc "198.18.1.2:$PORT" 16
	in_netns "$ns" listen rc "198.18.1.2:$PORT" 16
	expect_cm "established 196 a" connect rc "198.18.1.2:$PORT" accept:1 send=across
	await "server received across"

	# No neighbour has this address.
	cm overlap "198.18.1.3:$PORT" accept:0 1
	expect_cm ETIMEDOUT connect rc "198.18.1.3:$PORT" accept:0
	await "client failed -ETIMEDOUT"

	# A new MAC for the next hop is reported, and ends nothing.
	ip neighbour replace 198.18.1.2 dev "$near" lladdr 02:00:00:00:00:01
	await client-unreachable
	expect_cm 0 count client-closing

	while :; do
		printf "neighbour replace 198.18.1.2 dev $near lladdr 02:00:00:00:00:%02x\n" {2..40}
	done | ip -batch - &
	defer dismiss "$!"
	# The server does not hear of it, and closes with its device.
	cm close
	await "client-closing closed locally"
}

bond_fails_over() {
	local bond second device to=198.18.3.1:$PORT

	add_bond bond second 198.18.3.1/24
	add_siw device "$bond"
	defer reset_cm
	cm listen rc "$to" 16
	cm connect rc "$to" accept:0
	ip link set "$bond" type bond active_slave "$second"
	await listener-addr-change client-addr-change server-addr-change
	expect_cm 0 count client-closing
}

device_removed() {
	local link device to=198.18.2.1:$PORT

	add_dummy link 198.18.2.1/24
	add_rdma "$1" device "$link"
	cm listen rc "$to" 64
	cm connect rc "$to" accept:0
	cm connect rc "$to" hold async
	wait_until cm_says 1 held
	cm overlap "$to" accept:0:close 8
	rdma link delete "$device"
	await "listener-closing device removed"
	wait_until cm_says "device removed" held why
	expect_fail ctl rdma_rs_cm held accept:0 >/dev/null
	# No handle was dropped, and yet every handler is gone.
	wait_until cm_says 0 handlers
}

unloaded_with_connections_open() {
	serve rxe
	cm connect rc "$TO" accept:0
	serve siw
	cm connect rc "$TO" accept:0
	cm detach
	cm reset
	expect_fail cm_says 0 handlers
	rmmod rdma_rs_cm
	expect_eq "$(count_ids)" 0
	modprobe rdma_rs_cm
}

for driver in rxe siw; do
	path=true prefix=::ffff:
	[ $driver = rxe ] || path=false
	tcm "$driver: each step shows what it has resolved" \
		expect_cm $path states "${NET[$driver]}1:$PORT"
	tcm "$driver: a connection carries data and disconnects" carries_data $driver ""
	tcm "$driver: so does one between QPs of the callers' own" carries_data $driver own
	tcm "$driver: librdmacm connects and is connected to" with_librdmacm $driver
	tcm "$driver: a secondary IPv4 address is mirrored at both ends" \
		mirrored $driver "${NET[$driver]}"{1,2} $prefix
	tcm "$driver: IPv6 addresses are mirrored at both ends" \
		mirrored $driver "[${NET6[$driver]}"{1,2}"]" ""
	tcm "$driver: a request is answered after its handler returned" answered_later $driver
	tcm "$driver: requests beyond the backlog are rejected at once" backlog_bounds_requests $driver
	tcm "$driver: connects are closed before they are established" closed_early $driver
	tcm "$driver: 64 connects run at once" many_at_once $driver
	tcm "$driver: a handler drops the last handle of its own id" dropped_in_own_handler $driver
	tcm "$driver: a completion handler closes its connection" closed_by_completion $driver
	tcm "$driver: a connection runs over a VLAN" over_a_vlan $driver
	tcm "$driver: removing the device closes ids in every state" device_removed $driver
done
tcm "rxe: RC carries 56 bytes in a connect and 196 in an accept" private_data_lengths rc rxe 56 196
tcm "rxe: UD carries 180 bytes in a connect and 136 in an accept" private_data_lengths ud rxe 180 136
tcm "siw: a connect and an accept carry 251 bytes" private_data_lengths rc siw 251 251
tcm "a UD connect finds the QP that rdma_cm made" ud_lookup "$RXE" "::ffff:$RXE" ""
tcm "a UD connect over IPv6 finds the server's own QP" \
	ud_lookup "[${NET6[rxe]}1]" "${NET6[rxe]}1" own
tcm "options and parameters reach the path and the peer" options_reach_the_peer
tcm "a listener keeps to its address, family and node type" listener_options
t "a callback can reopen a listener and a registration that it has dropped" \
	expect_cm "Ok(()) Ok(())" reopen "$RXE:$PORT" "$RXE:$PORT"
t "and likewise a wildcard listener" expect_cm "Ok(()) Ok(())" reopen "0.0.0.0:$PORT" "$RXE:$PORT"
tcm "bad arguments and calls out of turn are errors" cm misuse "$RXE:$PORT"
tcm "a multicast group is joined and left" multicast
tcm "a waiting connect times out, and the kept request closes" peer_gives_up
tcm "siw: the peer leaves without waiting for the answer" siw_peer_vanishes
tcm "siw: a connect that timed out is torn down once it is answered" siw_closed_while_unanswered
tcm "ids connect across namespaces, and close amid neighbour changes" across_namespaces
tcm "a bond failover reaches listeners and connections, and ends neither" bond_fails_over
tcm "unloading a consumer closes its detached connections" unloaded_with_connections_open
run_tests
