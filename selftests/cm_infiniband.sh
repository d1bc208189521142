#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Connections on a simulated InfiniBand subnet. The same expectations hold for the
# kernel's own calls, for their twins and for the Rust API.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/infiniband.sh
. "$SELFTESTS/lib/infiniband.sh"

# The client is on iba and the server on ibb. Port 7000 is the service 0x1061b58.
A=fe80::a,ffff,5000 B=fe80::b,ffff,7000 ANY=::,ffff,7000
SERVICE=service=1061b58
# What the subnet administrator puts in a path.
SA="sl=3 mtu=2048 rate=6 life=10"
LOCAL="hops=0 flow=0 class=0"
GLOBAL="flow=12345 class=20"

# exchange WIRE: a message and its echo. WIRE is the address that the echo had.
exchange() {
	sees "client established *" "server established *"
	client send hello
	sees "server received hello" "client received hello"
	expect_ctl "$1" rdma_rs_fabric last
}

connects() {
	local there="gids fe80::a>fe80::b" back="gids fe80::b>fe80::a"
	local out="path fe80::a>fe80::b a0>b0 pkey=ffff $SERVICE $SA $LOCAL"
	local in="path fe80::b>fe80::a b0>a0 pkey=ffff $SERVICE $SA $LOCAL"

	listen "$B"
	connect "$A" "$B" accept:196
	sees "listener new - -" "listener bound $B - gids fe80::b>::" \
		"client new - -" \
		"client address $A $B $there" \
		"client route $A $B $there $out" \
		"server request $B fe80::a,ffff,0 $back $in" \
		"server data 92 0000 accept:196" \
		"client reply 196 ${ALPHABET:0:196}" \
		"client established $A $B $there $out" \
		"server established $B fe80::a,ffff,0 $back $in"
	exchange "b0>a0 pkey=ffff sl=3"
	client disconnect
	sees "client disconnected" "server disconnected"
}

wildcards() {
	listen "$ANY"
	connect - "$B" accept:0
	sees "listener bound $ANY -" \
		"client address fe80::a,ffff,+([0-9]) $B gids fe80::a>fe80::b" \
		"server request $B fe80::a,ffff,0 gids fe80::b>fe80::a path *"
	exchange "b0>a0 pkey=ffff sl=3"
}

# The kernel gives the passive side's path the largest hop limit.
second_gid() {
	local from=fe80::1:a,ffff,5000 out="fe80::1:a>fe80::b" in="fe80::b>fe80::1:a"

	listen "$B"
	connect "$from" "$B" accept:0
	sees "client established $from $B gids $out path $out a1>b0 * $SA hops=1 $GLOBAL" \
		"server established $B * gids $in path $in b0>a1 * $SA hops=255 $GLOBAL"
	exchange "b0>a1 pkey=ffff sl=3 $in"
}

partition() {
	listen "$ANY"
	connect fe80::a,8001,5000 fe80::b,8001,7000 accept:0
	sees "client established fe80::a,8001,5000 fe80::b,8001,7000 * pkey=8001 *" \
		"server established fe80::b,8001,7000 fe80::a,8001,0 * pkey=8001 *"
	exchange "b0>a0 pkey=8001 sl=3"
}

# rejection VARIABLE N REASON: what the peer logs of a reject with N bytes.
rejection() {
	local _kind=other _text=${ALPHABET:0:$2}

	(($3 != 28)) || _kind=consumer
	(($2 <= 148)) || _text=retry
	printf -v "$1" 'rejected %s %s 148 %s' "$3" "$_kind" "$_text"
}

# rejects client|server: that side is rejected in seven ways.
rejects() {
	local reject want

	listen "$B"
	for reject in 0:28 1:28 148:28 149:28 3:35 0:3 2:10; do
		rejection want "${reject%:*}" "${reject#*:}"
		if [ "$1" = client ]; then
			connect - "$B" "reject:$reject"
		else
			connect - "$B" accept:0 own "then=reject:$reject"
		fi
		sees "$1 $want"
	done
}

unanswered() {
	connect "$A" "$B" accept:0
	sees "client rejected 8 other 148 "
	start_over
	listen fe80::a,ffff,7000
	connect - "$B" accept:0
	sees "client rejected 8 other 148 "
	listen "$B"
	connect - "$B" drop
	sees "client rejected 28 consumer 148 "
	connect - "$B" accept:0 own then=drop
	sees "server rejected 28 consumer 148 "
}

request_size() {
	listen "$B"
	connect - "$B" len:92
	sees "server data 92 0000 ${ALPHABET:0:90}"
	connect - "$B" len:93
	sees "client failed -EINVAL"
}

# rdma_cm zeroes a request's first byte, and takes 0x4_ or 0x6_ after it for an IP
# header. Rust refuses to send those.
first_bytes() {
	local head
	local -A outcome=([5858]="server data 92 0058 " [0041]="client rejected 28 *"
		[006f]="client rejected 28 *")

	for head in "${!outcome[@]}"; do
		listen "$B"
		connect - "$B" len:2 "head=$head"
		if [ "$CLIENT" = rust ]; then
			sees "client failed -EINVAL"
		else
			sees "${outcome[$head]}"
		fi
		[[ $CLIENT:$head == core:5858 ]] ||
			expect_fail has_line "${MODULE[$SERVER]}" "server request *"
		start_over
	done
	listen "$B"
	connect - "$B" len:2 head=0058
	sees "server data 92 0058 "
}

# expect_attr SLOT WANT REFS: REFS are the references to iba's two GIDs.
expect_attr() {
	expect_ctl "$2" "${MODULE[$CLIENT]}" ah show "$1"
	wait_until fabric_says "$3" refs iba
}

# attr_from SLOT SOURCE DESTINATION: leaves the attributes as the GID's only holder.
attr_from() {
	connect "$2,ffff,0" "$3,ffff,7000" -
	sees "client route * path $2>$3 *"
	client ah from "$1" client
	client close all
}

address_attributes() {
	local plain="dlid=b0 bits=0 sl=3 rate=6"
	local second="dlid=b0 bits=1 sl=3 rate=6 slot=2 fe80::1:a>fe80::b hops=1 $GLOBAL"
	local first="dlid=b1 bits=0 sl=3 rate=6 slot=0 fe80::a>fe80::1:b hops=1 $GLOBAL"

	attr_from 0 fe80::a fe80::b
	expect_attr 0 "$plain" "0 0"
	attr_from 1 fe80::1:a fe80::b
	expect_attr 1 "$second" "0 1"
	client ah replace 0
	expect_attr 0 "$second" "0 2"
	attr_from 1 fe80::a fe80::1:b
	expect_attr 1 "$first" "1 1"
	client ah move 0
	expect_attr 0 "$first" "1 0"
	client ah drop 1
	expect_attr 0 "$first" "1 0"
	client ah drop 0
	wait_until fabric_says "0 0" refs iba

	listen "$ANY"
	connect "$A" fe80::1:b,ffff,7000 hold
	sees "server data * hold"
	server ah from 0 server
	expect_ctl "dlid=a0 bits=1 sl=3 rate=6 slot=2 fe80::1:b>fe80::a hops=255 $GLOBAL" \
		"${MODULE[$SERVER]}" ah show 0
}

own_path() {
	local rest="pkey=ffff $SERVICE sl=5 mtu=4096 rate=3 life=12"

	fabric sa silent
	listen "$B"
	connect "$A" "$B" accept:0 path=b0:0
	sees "client route * path fe80::a>fe80::b a1>b0 $rest hops=0 flow=7 class=8" \
		"server request * path fe80::b>fe80::a b0>a1 $rest hops=0 flow=7 class=8"
	exchange "b0>a1 pkey=ffff sl=5"
	start_over

	listen "$B"
	connect "$A" "$B" accept:0 path=b1:2
	exchange "b1>a1 pkey=ffff sl=5 fe80::b>fe80::a"
	expect_ctl 0 rdma_rs_fabric queries
}

# no_path ERROR SOURCE DESTINATION [OPTION]
no_path() {
	connect "$2" "$3" accept:0 "${@:4}"
	sees "client failed -$1"
	start_over
}

failed_queries() {
	no_path EINVAL "$A" fe80::dead,ffff,7000
	no_path EINVAL fe80::a,8002,0 fe80::b,8002,7000
	no_path ENODEV fe80::dead,ffff,0 "$B"
	no_path ENODEV - fec0::b,ffff,7000
	fabric sa refuse
	no_path EINVAL "$A" "$B"
	expect_ctl 3 rdma_rs_fabric queries
	fabric sa silent
	no_path ETIMEDOUT "$A" "$B" query=100
	expect_ctl 14 rdma_rs_fabric queries
}

every_rep_lost() {
	fabric hurry 1
	fabric lose 1000
	listen "$B"
	connect "$A" "$B" accept:0
	sees "server unreachable"
	expect_fail has_line "${MODULE[$CLIENT]}" "client established *"
}

# The REP goes to the old LID. A new connect finds the new one.
lid_change() {
	fabric hurry 1
	listen "$B"
	connect "$A" "$B" hold
	sees "server data * hold"
	defer fabric lid iba a0
	fabric lid iba 1a0
	server held accept:0
	sees "server unreachable"
	start_over

	fabric hurry 0
	listen "$B"
	connect "$A" "$B" accept:0
	exchange "b0>1a0 pkey=ffff sl=3"
}

port_down_in_query() {
	defer fabric up iba
	fabric down iba
	no_path ETIMEDOUT "$A" "$B" query=100
	fabric up iba
	defer fabric up ibb
	fabric down ibb
	no_path EINVAL "$A" "$B"
}

# both COMMAND...: runs COMMAND for the reference and for Rust, each on its own PORT.
both() {
	use core core
	PORT=7001 "$@"
	use rust rust
	PORT=7002 "$@"
}

start_connect() {
	listen "fe80::b,ffff,$PORT"
	connect fe80::a,ffff,0 "fe80::b,ffff,$PORT" "$1"
	sees "server data * $1"
}

# ib_cm repeats a REP after four seconds, so the two implementations wait together.
one_rep_lost() {
	fabric lose 2
	both start_connect accept:0
	both exchange "b0>a0 pkey=ffff sl=3"
	expect_ctl 2 rdma_rs_fabric lost
}

port_down_in_connect() {
	both start_connect hold
	defer fabric up iba
	fabric down iba
	both server held accept:0
	both expect_fail has_established
	fabric up iba
	both exchange "b0>a0 pkey=ffff sl=3"
}

has_established() {
	has_line "${MODULE[$CLIENT]}" "* established *"
}

removal_in_query() {
	local pid

	add_adapter ibc c
	fabric sa silent
	connect fe80::c,ffff,0 "$B" accept:0 &
	pid=$!
	wait_until was_queried
	fabric del ibc
	wait "$pid"
	sees "client removed"
}

# close_in_query [REMOVAL...]: the query would take minutes.
close_in_query() {
	local connect removal

	add_adapter ibc c
	fabric reset
	fabric sa silent
	connect fe80::c,ffff,0 "$B" accept:0 &
	connect=$!
	wait_until was_queried
	"${@:-:}" &
	removal=$!
	client close all
	wait "$connect"
	wait "$removal"
	del_adapter ibc
}

closes_in_query() {
	local round

	close_in_query
	sees "client failed -ECONNABORTED"
	for ((round = 0; round < 5; round++)); do
		close_in_query fabric del ibc
	done
}

was_queried() {
	! fabric_says 0 queries
}

removal_in_connect() {
	add_adapter ibc c
	listen "$B"
	connect fe80::c,ffff,0 "$B" hold
	sees "server data * hold"
	fabric del ibc
	sees "client removed" "server rejected 4 other 148 "
	start_over

	add_adapter ibc c
	listen fe80::c,ffff,7000
	connect "$A" fe80::c,ffff,7000 hold
	sees "server data * hold"
	fabric del ibc
	sees "listener removed" "server removed" "client rejected 28 consumer 148 "
}

over_ip() {
	local out="fe80::a>fe80::b" in="fe80::b>fe80::a"

	listen 192.0.2.2:7000
	ip_connect 7000
	sees "client established 192.0.2.1:5000 192.0.2.2:7000 gids $out path $out a0>b0 *" \
		"server established 192.0.2.2:7000 192.0.2.1:5000 gids $in path $in b0>a0 *" \
		"server data 56 0000 accept:0"
	exchange "b0>a0 pkey=ffff sl=3"
}

ip_request_to_a_gid() {
	listen "$B"
	FROM=0 ip_connect 7000
	sees "client rejected 8 other 148 "
	expect_fail has_line rdma_rs_cm "server request *"

	listen 192.0.2.2:7000
	ip_connect 7000
	sees "server established 192.0.2.2:7000 *"
	connect - "$B" accept:0
	sees "server established $B *"
}

other_namespace() {
	CALL=far_client connect - "$B" accept:0
	sees "client failed -EOPNOTSUPP"
}

datagrams() {
	listen "$B" ud
	KIND=ud connect "$A" "$B" accept:136
	sees "server request $B - gids fe80::b>::" "server data 216 0000 accept:136" \
		"client reply 136 ${ALPHABET:0:136}" "server received hello"
	expect_ctl "a0>b0 pkey=ffff sl=3" rdma_rs_fabric last
	KIND=ud connect fe80::1:a,ffff,0 "$B" reject:2:28
	sees "client rejected 2 consumer 136 ab"
	KIND=ud connect - fe80::b,ffff,7001 accept:0
	sees "client rejected 1 other 136 "
	# rdma_cm would reject each of its requests.
	expect_ctl EINVAL "${MODULE[$SERVER]}" listen ud ::,ffff,7002 16
}

samples() {
	load rdma_echo_rs
	ip_connect 7471
	sees "client established *"
	client send hello
	sees "client received hello"
	start_over

	mark_log
	load rdma_client_rs address=0xc0000202
	wait_until log_has "received 16 bytes: hello from Rust!"
	expect_ctl "b0>b0 pkey=ffff sl=3" rdma_rs_fabric last

	load rdma_ud_echo_rs
	KIND=ud ip_connect 7174
	sees "client received hello"
	expect_ctl "b0>a0 pkey=ffff sl=3" rdma_rs_fabric last
}

# Without a source, rdma_cm takes the first port with a GID of the subnet.
beside_roce() {
	local link device

	add_dummy link
	add_rxe device "$link"
	defer fabric up iba
	defer fabric up ibb
	fabric down iba
	fabric down ibb
	connect - fe80::dead,ffff,7000 accept:0
	sees "client failed -ENODEV"
	# Rust goes no further with it.
	if [ "$CLIENT" = rust ]; then
		expect_fail has_line rdma_rs_cm "client address *"
	else
		sees "client address *"
	fi
}

shopt -s extglob
load rdma_cm_rs
load rdma_rs_fabric
load rdma_rs_cm_c
load rdma_rs_cm
add_adapter iba a
add_adapter ibb b
add_ip_addresses

tib rust core "the two implementations connect" connects
tib core rust "the two implementations connect" connects
for who in core twins rust; do
	tib "$who" "$who" "GIDs and path at each step, a message, a disconnect" connects
	tib "$who" "$who" "a request is rejected with 0 to 149 bytes, or a reason" rejects client
	tib "$who" "$who" "a response is rejected likewise" rejects server
	tib "$who" "$who" "a port's second GID is the source" second_gid
	tib "$who" "$who" "address attributes follow the path, and count their GID" address_attributes
	tib "$who" "$who" "IP addresses name the two ports" over_ip
done
for who in core rust; do
	tib "$who" "$who" "a wildcard listener, and a client without a source" wildcards
	tib "$who" "$who" "a connection is in another partition" partition
	tib "$who" "$who" "nobody listens; a request or a response is dropped" unanswered
	tib "$who" "$who" "a request carries 92 bytes" request_size
	tib "$who" "$who" "a request's first two bytes are not the consumer's" first_bytes
	tib "$who" "$who" "a path is set without the subnet administrator" own_path
	tib "$who" "$who" "a path query is refused, finds nothing or times out" failed_queries
	tib "$who" "$who" "a port is down during the path query" port_down_in_query
	tib "$who" "$who" "the server gives up when every REP is lost" every_rep_lost
	tib "$who" "$who" "the client's LID changes during a connect" lid_change
	tib "$who" "$who" "the device is removed during the path query" removal_in_query
	tib "$who" "$who" "either device is removed during a connect" removal_in_connect
	tib "$who" "$who" "a RoCE port is no source for an InfiniBand address" beside_roce
done
tib core rust "a lost REP only delays a connect" one_rep_lost
tib core rust "a connect outlasts its port being down" port_down_in_connect
tib rust rust "a close ends a path query at once, also as the device goes" closes_in_query
tib rust rust "a listener on a GID takes no IP request, and can share its number" ip_request_to_a_gid
tib rust rust "InfiniBand addresses are refused in another namespace" other_namespace
tib rust rust "UD finds a peer and sends to it, or is rejected" datagrams
tib rust rust "bad addresses and paths are refused" must rdma_rs_cm misuse-ib
tib rust rust "the echo samples work unchanged" samples
run_tests
