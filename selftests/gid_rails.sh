#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The source GID on a host with two rails, against real QPs to a peer in another namespace.
#
# needs: CONFIG_IP_MULTIPLE_TABLES CONFIG_IPV6_MULTIPLE_TABLES CONFIG_NET_VRF

# shellcheck source=selftests/lib/rdma_gid.sh
. "$(dirname "$0")/lib/rdma_gid.sh"

host='' peer='' inode='' rxe0='' rxe1='' far0='' far1=''

# here LINE...: runs `ip` on each line in the host's namespace, and settles.
here() {
	local IFS=$'\n'

	ip -n "$host" -batch - <<<"$*"
	settle
}

# eth0 is a management link without RDMA. The peer is also the gateway of each link. As a router
# would, it answers ARP only for its address in the asker's subnet.
add_world() {
	local link

	add_netns host
	add_netns peer
	netns_inode inode "$host"
	ip netns exec "$host" sysctl -q net.ipv6.conf.{all,default}.accept_dad=0
	ip netns exec "$peer" sysctl -q net.ipv6.conf.{all,default}.accept_dad=0 net.ipv4.conf.all.arp_ignore=2
	for link in eth0 r0 r1; do
		echo "link add $link up type veth peer name $link netns $peer"
	done | ip -n "$host" -batch -
	{
		_configure eth0 198.51.100.9/24 2001:db8:e::9/64
		_configure r0 192.0.2.{9,126}/25 203.0.113.9/32 2001:db8::{9,126}/64 2001:db8:100::9/128 fe80::9/64
		_configure r1 192.0.2.137/25 fe80::9/64
	} | ip -n "$peer" -batch -
	here "address add 198.51.100.1/24 dev eth0" "address add 2001:db8:e::1/64 dev eth0 nodad"
	for link in r0 r1; do
		wait_until _solicits "$link" "$host"
		wait_until _solicits "$link" "$peer"
	done
	add_rxe rxe0 r0 "$host"
	add_rxe rxe1 r1 "$host"
	add_rxe far0 r0 "$peer"
	add_rxe far1 r1 "$peer"
	rxe=$rxe0
	AS=(ip netns exec "$host")
}

clear_rails() {
	local family

	for family in -4 -6; do
		printf '%s\n' "rule flush table 100" "route flush default" "route flush table 100" |
			ip -n "$host" "$family" -force -batch - 2>/dev/null || true
	done
	here "address flush dev r0 scope global" "address flush dev r1 scope global"
}

plain_rails() {
	defer clear_rails
	here "address add 192.0.2.1/25 dev r0" "address add 192.0.2.129/25 dev r1"
}

# use FAMILY: sets the addresses of rail 0, of its gateway, of what is behind that, and of eth0's gateway.
use() {
	family=-$1
	if (($1 == 4)); then
		net=192.0.2.0/25 ours=192.0.2.1 older=192.0.2.2 gateway=192.0.2.126 to=203.0.113.9 other=198.51.100.9
	else
		net=2001:db8::/64 ours=2001:db8::1 older=2001:db8::2 gateway=2001:db8::126 to=2001:db8:100::9 other=2001:db8:e::9
	fi
}

# own_table ADDRESS...: gives rail 0 those addresses, and routes that only table 100 has.
own_table() {
	local address

	defer clear_rails
	for address; do
		here "$(_configure r0 "$address/${net#*/}" | sed '1s/$/ noprefixroute/')"
	done
	here "route add $net dev r0 table 100" "route add default via $gateway dev r0 onlink table 100"
	ip -n "$host" "$family" rule add from "$ours" lookup 100
}

# talks DEVICE INDEX DESTINATION: leaves what became of a message in REPLY.
talks() {
	local far=$far0

	[ "$1" = "$rxe0" ] || far=$far1
	REPLY=$("${AS[@]}" gid_qp talk "$@" "/run/netns/$peer" "$far") || fail "gid_qp failed"
	[ "$REPLY" = works ]
}

# works DEVICE SOURCE DESTINATION [ARGUMENT...]: Rust, C and the command choose SOURCE, and its QP works.
works() {
	rxe=$1 index_is "$2" "${@:3}"
	talks "$1" "$slot" "$3" || fail "the QP of $2 to $3: $REPLY"
	both_say "index=$slot" select "$1" net="$inode" gid="$3"
	both_say "index=$slot" select "$1" net="$inode" gid="$3" irqs_off=1
}

# fails DEVICE SOURCE DESTINATION
fails() {
	find_slot slot "$1" gid="$2"
	expect_fail talks "$1" "$slot" "$3"
}

by_source() {
	use "$1"
	own_table "$ours"
	works "$rxe0" "$ours" "$to"
	index_is "$ours" --dev "$rxe0" "$to"
}

older_address() {
	use "$1"
	own_table "$older" "$ours"
	here "route add default via $other"
	works "$rxe0" "$ours" "$to" --dev "$rxe0"
	fails "$rxe0" "$older" "$to"
}

by_netdev() {
	use "$1"
	own_table "$ours"
	ip -n "$host" "$family" rule add oif r0 lookup 100
	works "$rxe0" "$ours" "$to" --dev "$rxe0"
	index_is "$ours" --dev r0 "$to"
}

separate_networks() {
	local to

	plain_rails
	here "route add default via 198.51.100.9"
	for to in 192.0.2.137 198.51.100.9; do
		unusable "no route to $to" --dev "$rxe0" "$to"
		both_say "-ENOENT no-route" select "$rxe0" net="$inode" gid="$to"
		fails "$rxe0" 192.0.2.1 "$to"
	done
	works "$rxe1" 192.0.2.129 192.0.2.137
}

# rxe receives nothing in a VRF, so RTR must do.
address_of_a_vrf() {
	local -A rails=([r0]=$rxe0 [r1]=$rxe1)
	local to way ways=''

	defer clear_rails
	defer here "link delete red"
	here "link add red up type vrf table 10" "link set r0 master red" "link set r1 master red" \
		"address add 192.0.2.129/32 dev red" "route add 192.0.2.128/25 dev r1 table 10"
	rxe=$rxe1 index_is 192.0.2.129 --vrf red 192.0.2.137
	wait_until _solicits r1 "$host"
	expect_match "$("${AS[@]}" gid_qp routed "$rxe1" 192.0.2.137)" " $slot 192.0.2.129 red r1 "
	unusable "no route" --vrf red --dev "$rxe0" 192.0.2.137

	# With a next hop on each rail, the kernel goes by the flow's hash. Without ARP no QP waits.
	defer here "link set r0 arp on" "link set r1 arp on"
	here "link set r0 arp off" "link set r1 arp off" \
		"route add default table 10 nexthop via 192.0.2.126 dev r0 onlink nexthop via 192.0.2.137 dev r1 onlink"
	while read -r to _ _ _ _ way _; do
		gid 0 --json --vrf red "$to"
		json_is "${rails[$way]}" .device
		ways+=" $way"
	done < <("${AS[@]}" gid_qp routed "$rxe0" 203.0.113.{1..64} | sort -k6,6 -u)
	expect_eq "$ways" " r0 r1"

	# The VRF has this subnet's route too, but a lookup for it prefers no netdev.
	here "route add 2001:db8:1::/64 dev r1 table 10 metric 256" "address add 2001:db8:1::1/64 dev red nodad"
	both_say gid=2001:db8:1::1 select "$rxe1" vrf="red@$inode" gid=2001:db8:1::9 family=6 subnet=2001:db8:: prefix=32 irqs_off=1
}

# ib_core sends what is for an address of this host to the QP's own netdev.
other_rail_of_this_host() {
	defer clear_rails
	here "address add 2001:db8::1/64 dev r0 nodad" "address add 2001:db8::2/64 dev r1 nodad"
	unusable "no route" --dev "$rxe0" 2001:db8::2
	peer=$host far0=$rxe1 fails "$rxe0" 2001:db8::1 2001:db8::2
	peer=$host far1=$rxe1 works "$rxe1" 2001:db8::2 2001:db8::2
}

iwarp_rail() {
	local siw=''

	use 4
	own_table "$older" "$ours"
	add_siw siw r0 "$host"
	both_say "index=0 basis=route" select "$siw" net="$inode" gid="$to"
	ip -n "$host" rule flush table 100
	both_say "-ENOENT no-route" select "$siw" net="$inode" gid="$to"
}

two_addresses() {
	plain_rails
	printf '%s node.example\n' 198.51.100.9 192.0.2.9 >>/etc/hosts
	index_is 192.0.2.1 node.example
	talks "$rxe0" "$slot" 192.0.2.9 || fail "$REPLY"
	unusable "the 2 addresses of the name were tried" --dev "$rxe1" node.example
	# The rail's own subnet comes before what its gateway may or may not reach.
	here "route add default via 192.0.2.126"
	gid 0 --json node.example
	json_is 192.0.2.9 .destination
}

has_own_files() {
	[[ $(<"/proc/$1/root/etc/hosts") == *pod.example* ]]
}

own_names() {
	local process

	plain_rails
	mkdir -p "/etc/netns/$host"
	defer rm -r "/etc/netns/$host"
	echo "192.0.2.9 pod.example" >"/etc/netns/$host/hosts"
	"${AS[@]}" sleep 300 &
	process=$!
	defer stop "$process"
	wait_until has_own_files "$process"
	AS=()
	for netns in "$host" "/run/netns/$host" "$process"; do
		index_is 192.0.2.1 --netns "$netns" pod.example
	done
	ends 2 "no host has that name" pod.example
	talks "$rxe0" "$slot" 192.0.2.9 || fail "$REPLY"
}

# in_container SET_UP: sets `process` to one in the host's namespace, whose /etc and /opt start empty.
in_container() {
	ip netns exec "$host" unshare --mount bash -ec \
		"mount -t tmpfs none /etc; mount -t tmpfs none /opt; $1; exec sleep 300" &
	process=$!
	defer stop "$process"
	wait_until grep -qx sleep "/proc/$process/comm"
}

# NixOS has such links. Our own /opt has another answer.
linked_names() {
	local process

	plain_rails
	defer rm /opt/hosts
	echo "192.0.2.137 pod.example" >/opt/hosts
	AS=()
	for link in /opt/hosts /etc/static/hosts ./static//../../../opt/hosts; do
		in_container "echo 192.0.2.9 pod.example >/opt/hosts; ln -s /opt /etc/static; ln -s $link /etc/hosts"
		gid 0 --json --netns "$process" pod.example
		json_is 192.0.2.9 .destination
	done
	in_container "ln -s /etc/hosts /etc/hosts"
	ends 2 "no host has that name" --netns "$process" pod.example
}

# Only the host's namespace has a way to the server.
names_from_dns() {
	local process

	plain_rails
	ip netns exec "$peer" dns_peer 198.51.100.9 203.0.113.9 192.0.2.137 >/tmp/dns &
	defer stop $!
	defer rm /tmp/dns
	wait_until test -s /tmp/dns
	in_container "echo nameserver 198.51.100.9 >/opt/resolv.conf; ln -s /opt/resolv.conf /etc"
	AS=()
	rxe=$rxe1 index_is 192.0.2.129 --netns "$process" node.example
	talks "$rxe1" "$slot" 192.0.2.137 || fail "$REPLY"
}

different_slots() {
	defer clear_rails
	here "address add 192.0.2.1/25 dev r0" "address add 2001:db8:1::1/64 dev r1 nodad"
	here "address add 192.0.2.129/25 dev r1"
	unusable "no index is right for all: $rxe0:1 has 1, $rxe1:1 has 2"
	fails "$rxe1" 2001:db8:1::1 192.0.2.137
	works "$rxe1" 192.0.2.129 192.0.2.137
	rxe=$rxe1 index_is 192.0.2.129 --dev r1
}

spellings() {
	local ifindex address

	plain_rails
	index_is 192.0.2.1 --dev "=$rxe0:1" 192.0.2.9
	works "$rxe1" 192.0.2.129 192.0.2.137 --dev "$rxe0:1,$rxe1:1"
	here "link property add dev r0 altname rail0"
	IFS=: read -r ifindex _ < <(ip -n "$host" -o link show r0)
	read -r _ _ _ address _ < <(ip -n "$host" -6 -o address show r0 scope link)
	index_is "${address%/*}" "fe80::9%$ifindex"
	index_is "${address%/*}" fe80::9%rail0 --dev r0
	talks "$rxe0" "$slot" fe80::9 || fail "$REPLY"
}

ambiguities() {
	plain_rails
	works "$rxe0" 192.0.2.1 192.0.2.9 --dev "$rxe0" --dev "$rxe1"
	works "$rxe1" 192.0.2.129 192.0.2.137 --dev "$rxe0" --dev "$rxe1"
	ends 2 "may be on r[01] or on r[01]; name its link, as in fe80::9%NETDEV" fe80::9
	gid 0 --index --dev "$rxe1" fe80::9
	talks "$rxe1" "$out" fe80::9 || fail "$REPLY"
}

load_consumer
add_world

t "no index is printed when the adapters have IPv4 in different slots" different_slots
for version in 4 6; do
	t "IPv$version: a rule by source address leads to the rail's table" by_source "$version"
	is_long || ((version == 4)) || continue
	t "IPv$version: an older address without a rule is passed over" older_address "$version"
	t "IPv$version: rules by source and by netdev choose the table" by_netdev "$version"
done
t "a rail is refused for a peer on another network" separate_networks
t "each address of a name is tried" two_addresses
t "a name is looked up as the namespace or the process would" own_names
t "a process's links in /etc lead where they do for it" linked_names
t "each address that its name server gives is tried" names_from_dns
t "lists, ports, a link's index and its other name are understood" spellings
t "--dev can be repeated, and a link-local peer on two links needs its scope" ambiguities
t "a rail does not reach an IPv6 address of this host's other rail" other_rail_of_this_host
t "iWARP has a route if any address of its netdev has one" iwarp_rail
t "the address of a VRF is a source only on the rail through which its route leaves" address_of_a_vrf
run_tests
