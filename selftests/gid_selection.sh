#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The choice of a source GID, from Rust and C.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

link='' rxe='' prov='' vlan='' rows=''

load_consumer
add_dummy link
add_rxe rxe "$link"

namespaces() {
	local spaces=('' '' '') inodes=('' '' '') i

	for i in 0 1 2; do
		add_netns "spaces[$i]"
		netns_inode "inodes[$i]" "${spaces[i]}"
	done
	for i in 0 1; do
		change "link add link $link name eth0 netns ${spaces[i]} type macvlan"
		defer settle
		defer ip -n "${spaces[i]}" link delete eth0
		ip -n "${spaces[i]}" -batch - <<<"address add 192.0.2.1$i/24 dev eth0"$'\n'"link set eth0 up"
	done
	settle
	for i in 0 1; do
		both_say "gid=::ffff:192.0.2.1$i netdev=eth0" select "$rxe" net="${inodes[i]}"
		both_say "gid=::ffff:192.0.2.1$i" select "$rxe" netdev="eth0@${inodes[i]}"
		rows_of rows gids "^$rxe .* eth0 192.0.2.1$i "
		expect_match "$rows" " ${inodes[i]}\$"
	done
	both_say "-ENOENT namespace" select "$rxe" net="${inodes[2]}"
	both_say "-ENOENT netdev" select "$rxe" net="${inodes[0]}" netdev="eth0@${inodes[1]}"
	both_say "index=0 netdev=$link" select "$rxe"
	both_say "-ENOENT no-route" select "$rxe" gid=192.0.2.10
}

routable_first() {
	both_say index=0 select "$rxe"
	add_address "$link" "$1"
	both_say "index=1 gid=$2" select "$rxe"
}

ranking() {
	add_provider prov "$link"
	add_address "$link" 192.0.2.1/24 198.51.100.1/24 2001:db8:1::1/64 2001:db8:2::1/64
	both_say "port=2 type=v2" select "$prov"
	both_say "type=v1 gid=::ffff:192.0.2.1" select "$prov" type=v1 family=4
	both_say "port=1 type=IB" select "$prov" port=1
	both_say "type=v2 gid=::ffff:198.51.100.1" select "$prov" gid=198.51.100.9
	both_say "type=v2 gid=2001:db8:2::1" select "$prov" gid=2001:db8:2::9
	both_say "-ENOENT no-route" select "$prov" gid=203.0.113.9
	both_say "-ENOENT no-route" select "$prov" family=6 gid=198.51.100.9
	both_say "type=IB basis=no-route" select "$prov" port=1 gid=fe80::9
	both_say "type=v2 gid=::ffff:192.0.2.1 basis=no-route" select "$prov" gid=224.0.0.9
	both_say "gid=::ffff:198.51.100.1" select "$prov" subnet=198.51.0.0 prefix=16
	both_say "gid=2001:db8:2::1" select "$prov" subnet=2001:db8:2:: prefix=47
	both_say index=0 select "$rxe" gid=fe80::9
}

reasons() {
	add_provider prov
	add_address "$link" 2001:db8::1/64
	both_say "-ENOENT no-entries" select "$prov" port=2
	both_say "-ENOENT netdev" select "$rxe" netdev=lo
	both_say "-ENOENT type" select "$rxe" type=v1
	both_say "-ENOENT family" select "$rxe" family=4
	both_say "-ENOENT subnet" select "$rxe" subnet=2001:db8:9:: prefix=64
	both_say -EINVAL select "$rxe" port=2
	both_say -EINVAL select "$rxe" subnet=192.0.2.0 prefix=33
	both_say -EINVAL select "$rxe" subnet=2001:db8:: prefix=129
	expect_says -EINVAL ask c select "$rxe" family=1

	add_upper vlan "$link" "vlan id 100" 192.0.2.1/24
	both_say "netdev=$vlan" select "$rxe" family=4
	change "link set $vlan down"
	both_say "-ENOENT link-down" select "$rxe" family=4
}

links_without_carrier() {
	local near='' far=''

	add_veth near far 192.0.2.1/24
	add_provider prov "$near"
	both_say "port=2 gid=::ffff:192.0.2.1" select "$prov"
	change "link set $far down"
	both_say "-ENOENT link-down" select "$prov" port=2
	both_say "port=1 type=IB" select "$prov"
	provider event "$prov" 1 error
	both_say "-ENOENT link-down" select "$prov"
}

has_flag() {
	[[ $(ip address show dev "$1" "$2") == *"$3"* ]]
}

unusable_addresses() {
	local near='' far=''

	add_veth near far "" 2001:db8:1::1/64
	add_provider prov "$near"
	change "address add 2001:db8:1::1/64 dev $near"
	wait_until has_flag "$near" dadfailed 2001:db8:1::1
	echo 100000 >"/proc/sys/net/ipv6/conf/$near/dad_transmits"
	change "address add 2001:db8:2::1/64 dev $near"

	all_say "netdev=$near" find_port "$prov" port=2 gid=2001:db8:2::1
	both_say "-ENOENT tentative" select "$prov" port=2 subnet=2001:db8:: prefix=32
	echo 1 >"/proc/sys/net/ipv6/conf/$near/optimistic_dad"
	change "address add 2001:db8:4::1/64 dev $near optimistic"
	both_say "-ENOENT tentative" select "$prov" port=2 subnet=2001:db8:: prefix=32 gid=2001:db8:4::9
	add_address "$near" 2001:db8:3::1/64
	both_say gid=2001:db8:3::1 select "$prov" port=2 gid=2001:db8:2::9
}

# routed "WORD..." QUESTION...: Rust and C give that answer, for IPv4 also with interrupts off.
routed() {
	both_say "$1" select "${@:2}"
	[[ ${*:2} == *:* ]] || both_say "$1" select "${@:2}" irqs_off=1
}

through_a_gateway() {
	add_address "$link" 192.0.2.1/24
	add_upper vlan "$link" "vlan id 5" 198.51.100.1/24 198.51.100.2/24
	routed "-ENOENT no-route" "$rxe" gid=203.0.113.9
	change "route add 203.0.113.0/24 via 198.51.100.254"
	routed "gid=::ffff:198.51.100.1 netdev=$vlan basis=route" "$rxe" gid=203.0.113.9
	change "route replace 203.0.113.0/24 via 198.51.100.254 src 198.51.100.2"
	routed "gid=::ffff:198.51.100.2 basis=route" "$rxe" gid=203.0.113.9
	routed "gid=::ffff:198.51.100.1 basis=unusable-source" "$rxe" gid=203.0.113.9 subnet=198.51.100.1 prefix=32
}

deprecated_address() {
	defer flush_addresses "$link"
	change "address add 2001:db8::1/64 dev $link nodad preferred_lft 0" "address add 2001:db8::2/64 dev $link nodad"
	routed "gid=2001:db8::2 basis=route" "$rxe" gid=2001:db8::99
}

own_link_local() {
	local bare='' device=''

	add_dummy bare
	change "link set $bare addrgenmode none" "address flush dev $bare" "address add fe80::1234/64 dev $bare nodad"
	add_rxe device "$bare"
	settle
	routed "gid=fe80::1234 basis=other-device" "$device" gid=fe80::99
	routed "gid=fe80::1234 basis=route" "$device" gid=fe80::99 netdev="$bare"
}

ipv4_first() {
	add_address "$link" "$1"
	add_address "$link" "$2"
	routed "gid=::ffff:192.0.2.1 basis=no-destination" "$rxe"
}

through_another_device() {
	local other='' to

	add_dummy other
	add_address "$other" 203.0.113.1/24
	add_address "$link" 2001:db8::1/64 192.0.2.1/24
	routed "-ENOENT no-route" "$rxe" gid=203.0.113.9
	add_address "$link" 198.51.100.1/24 198.51.100.2/24
	change "route add default via 198.51.100.254 src 198.51.100.2"
	routed "gid=::ffff:198.51.100.2 basis=other-device" "$rxe" gid=203.0.113.9
	for to in 127.0.0.1 0.0.0.0 255.255.255.255 198.51.100.255; do
		routed "-ENOENT no-route" "$rxe" gid="::ffff:$to"
	done
}

# Neither would get past the router.
not_routable() {
	add_provider prov "$link"
	add_address "$link" 192.0.2.1/24
	defer ip -6 route delete default
	change "route add default via 192.0.2.254" "route add default via fe80::fe dev $link"
	routed "type=v1 basis=route" "$prov" type=v1 gid=192.0.2.9
	routed "-ENOENT no-route" "$prov" type=v1 gid=203.0.113.9
	routed "-ENOENT no-route" "$prov" gid=2001:db8::9
}

default_gid() {
	local bare=''

	add_dummy bare
	change "link set $bare addrgenmode none" "address flush dev $bare" "route add fe80::/64 dev $bare"
	add_provider prov "$bare"
	settle
	routed "-ENOENT not-ours" "$prov" type=v2 gid=fe80::ff:fe00:9
	routed "type=v1" "$prov" port=2 gid=fe80::ff:fe00:9
	routed "-ENOENT no-route" "$prov" type=v1 gid=fe80::9
}

foreign_addresses() {
	defer flush_addresses "$link"
	change "address add 192.0.2.1 peer 192.0.2.2/24 dev $link" "address add 239.1.1.1/32 dev $link autojoin"
	all_say "netdev=$link" find_port "$rxe" gid=192.0.2.2
	routed "-ENOENT not-ours" "$rxe" family=4
	routed "-ENOENT not-ours" "$rxe" gid=192.0.2.9
}

through_iwarp() {
	local siw=''

	add_siw siw "$link"
	routed "-ENOENT no-route" "$siw" gid=198.51.100.9
	add_upper vlan "$link" "vlan id 5" 198.51.100.1/24
	routed "index=0 basis=route" "$siw" gid=198.51.100.9
}

through_ipoib() {
	local gid

	load rdma_rs_fabric
	ctl rdma_rs_fabric add iba 1
	defer ctl rdma_rs_fabric del iba
	add_address iba 203.0.113.1/24
	change "link set iba up"
	consumer ask core get iba index=0
	field gid gid
	routed "gid=$gid basis=route" iba gid=203.0.113.9
	routed "gid=$gid basis=route" iba gid=203.0.113.9 netdev=iba
	routed "-ENOENT no-route" iba gid=198.51.100.9

	ctl rdma_rs_fabric add ibb 2
	defer ctl rdma_rs_fabric del ibb
	add_address ibb 203.0.113.2/24
	change "link set ibb up"
	routed "gid=fe80::2 basis=other-device" ibb gid=203.0.113.9
}

t "selection gives each namespace its own macvlan, and a third the reason" namespaces
t "selection prefers a global IPv6 address to slot 0" routable_first 2001:db8::1/64 2001:db8::1
t "selection prefers an address in 10.0.0.0/8 to slot 0" routable_first 10.0.0.1/8 ::ffff:10.0.0.1
t "selection prefers v2, then the destination's family and subnet" ranking
t "selection names the constraint that removed the last candidates" reasons
t "selection passes over a link without carrier, and an IB port that is down" links_without_carrier
t "selection passes over tentative and duplicate addresses" unusable_addresses
t "selection follows a route through a gateway, and its source" through_a_gateway
t "selection passes over a deprecated address, as the kernel does" deprecated_address
t "selection prefers the link's own link-local address to the default GID" own_link_local
t "without a destination IPv4 comes first, if it was added last" ipv4_first 2001:db8::1/64 192.0.2.1/24
t "and if it was added first" ipv4_first 192.0.2.1/24 2001:db8::1/64
t "a route through another device is no route for this one, which needs its own" through_another_device
t "RoCE v1 and a link-local source are not sent through a gateway" not_routable
t "a default GID that is no address reaches a peer only with RoCE v1" default_gid
t "a point-to-point peer's address and a multicast group are no source" foreign_addresses
t "an iWARP entry needs a route through its netdev or a VLAN of that" through_iwarp
t "a route through IPoIB gives the GID in that netdev's address, on a second rail too" through_ipoib
run_tests
