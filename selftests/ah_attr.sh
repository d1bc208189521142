#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Address attributes and handles, from Rust and C, against ib_core's counts.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

M=rdma_rs_verbs
PROVIDER=$DEBUGFS/rdma_rs_provider
MAC=02:00:00:00:00:02
ns='' near='' far='' dummy='' rxe='' siw=''

passes() {
	must "$M" "$@"
}

exists() {
	ctl "$M" exists "$1" >/dev/null
}

moves() {
	passes move "$1" "$2"
	expect_match "$REPLY" "^before .* held 1, .* held 1
dest = src .* held 1, .* held 0
drop\(dest\) .* held 0, .* held 0$"
}

resolves() {
	passes resolve "$1" "$2"
	expect_match "$REPLY" "^$3 hops=$4 "
}

new_link() {
	local near='' far='' rxe=''

	set_knob /proc/sys/net/ipv6/conf/default/dad_transmits 3
	add_veth near far 2001:db8:1::1/64 2001:db8:1::2/64 "$ns"
	add_rxe rxe "$near"
	wait_until exists "$rxe,1,2001:db8:1::1"
	resolves "$rxe,1,2001:db8:1::1" 2001:db8:1::2 "$(ip netns exec "$ns" cat "/sys/class/net/$far/address")" 64
}

# The devices differ in nothing that ib_core checks.
foreign() {
	local link='' twin=''

	add_dummy link
	add_rxe twin "$link"
	wait_until exists "$twin,1,0"
	passes foreign "$a" "$twin,1,0"
	passes failed-change "$a" "$twin,1,0" 22
	passes foreign "$v2" "$a"
}

refused_handle() {
	echo "refuse rsprov0 1" >"$PROVIDER"
	expect_ctl EIO "$M" handle "$v2"
	echo "refuse rsprov0 0" >"$PROVIDER"
	passes handle "$v2"
}

slot_of() {
	local dev port index gid type

	while read -r dev port index gid type _; do
		[[ $dev != rsprov0 || $port != 2 || $index != "$1" ]] || break
	done <"$DEBUGFS/rdma_cm_rs/gids"
	[ "$index" = "$1" ] || return 1
	source=rsprov0,2,$gid
	[ "$type" = v2 ] || source+=,v1
}

high_slots() {
	local i source

	# Each address takes two slots.
	for ((i = 1; i <= 128; i++)); do
		echo "address add 198.18.0.$i/32 dev $dummy"
	done | ip -batch -
	wait_until slot_of 256
	expect_ctl ERANGE "$M" build "$source"
	passes failed-change "$v2" "$source" 34
	slot_of 255
	passes handle "$source"
}

no_memory() {
	local knob=$DEBUGFS/failslab/ignore-gfp-wait

	injects_failures
	echo N >"$knob"
	echo 0 >"$DEBUGFS/failslab/verbose"
	defer eval "echo Y >$knob"
	passes no-memory "$a" "$b"
	expect_match "$REPLY" '^([2-9]|[1-9][0-9]) ([6-9]|[1-9][0-9]) ([6-9]|[1-9][0-9])$' "failures of each kind"
}

add_netns ns
add_veth near far "192.0.2.1/24 192.0.2.3/24 2001:db8::1/64" "192.0.2.2/24 2001:db8::2/64" "$ns"
ip -n "$ns" link set "$far" address $MAC
ip route add 203.0.113.0/24 via 192.0.2.2 hoplimit 37
add_dummy dummy 198.51.100.1/24
add_rxe rxe "$near"
add_siw siw "$dummy"
load rdma_cm_rs
load rdma_rs_provider count=1 netdev="$dummy" slots=300
load $M

a=$rxe,1,192.0.2.1 b=$rxe,1,192.0.2.3 six=$rxe,1,2001:db8::1
ib=rsprov0,1,0 v2=rsprov0,2,198.51.100.1 v1=rsprov0,2,198.51.100.1,v1 iwarp=$siw,1,0
for source in "$a" "$b" "$six" $ib $v2 $v1 "$iwarp"; do
	wait_until exists "$source"
done

t "a move releases the destination's GID and takes no new reference" moves "$a" "$b"
t "so does a move between RoCE v1 and v2" moves $v1 $v2
t "clone, replace and a new route follow ib_core's reference rules" passes clone "$a" "$b"
t "RoCE fields read back, and bad values are refused" passes fields "$a"
t "InfiniBand attributes work with and without a global route" passes infiniband $ib $v2
t "Omni-Path attributes from C are carried and read" passes omni-path $ib
t "an iWARP GID makes no attributes, and its pin is released" expect_ctl EINVAL $M build "$iwarp"
t "an IPv4 neighbour's MAC and the hop limit are resolved" resolves "$a" 192.0.2.2 $MAC 64
t "an IPv6 neighbour's MAC is resolved" resolves "$six" 2001:db8::2 $MAC 64
! is_long || t "so is one on a new link, however long its duplicate address detection takes" new_link
t "a routed peer gets the gateway's MAC and the route's hop limit" resolves "$a" 203.0.113.9 $MAC 37
t "an IPv4 group maps to its MAC" resolves "$a" 233.252.0.7 01:00:5e:7c:00:07 64
t "an IPv6 group maps to its MAC" resolves "$six" ff0e::db8:1:2 33:33:00:01:00:02 64
t "a link-local RoCE v1 GID spells its MAC" resolves $v1 fe80::11:22ff:fe33:4455 02:11:22:33:44:55 64
t "a silent neighbour times out" expect_ctl ETIMEDOUT $M resolve "$a" 192.0.2.99
t "a RoCE path gives what ib_core makes of it" \
	expect_ctl "$MAC hops=37 class=0 to=::ffff:203.0.113.9" $M path "$a" 203.0.113.9
t "an InfiniBand path gives what ib_core makes of it" passes infiniband-path $ib
t "an address handle holds its GID until it is dropped, in any context" passes handle "$a"
t "attributes of another device make no address handle" foreign
t "a refused address handle leaves the counts as they were" refused_handle
t "cancelled work releases the attributes that it owned" passes cancel "$a"
t "a failed change leaves the old attributes usable" passes failed-change "$a" $v2 22
t "slot 255 can be a source and slot 256 cannot" high_slots
t "the C calls match ib_core's in 2,000 random steps on rxe" passes c-calls "$a" "$b"
t "and between siw and InfiniBand" passes c-calls "$iwarp" $ib
t "a C move, replace or copy onto itself releases nothing on rxe" passes c-self "$a"
t "nor on siw" passes c-self "$iwarp"
if [ -d "$DEBUGFS/failslab" ]; then
	t "each allocation of a replace and of every object may fail" no_memory
fi
run_tests
