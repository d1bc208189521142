#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Faults that people have met with GID tables, and the choice of a source GID.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

link='' rxe='' prov='' vlan='' upper='' slot='' rows=''

load_consumer
add_dummy link
add_rxe rxe "$link"

vlan_deleted_while_held() {
	add_upper vlan "$link" "vlan id 100" 192.0.2.1/24
	hold 0 rust find_port "$rxe" gid=192.0.2.1
	expect_says "netdev=$vlan vlan=100 stale=0" show 0
	# This would wait for ever if the entry still held the netdev.
	change "link delete $vlan"
	expect_says "gid=::ffff:192.0.2.1 netdev=-EINVAL l2=-ENODEV stale=1" show 0
}

holes() {
	add_address "$link" 192.0.2.{1..5}/32
	change "address del 192.0.2."{2..4}"/32 dev $link"
	all_say index=5 find_port "$rxe" gid=192.0.2.5
	expect_ctl "0 1 5" "$CONSUMER" list get "$rxe"
	expect_sysfs "$rxe" 1
}

shared_link_local() {
	local gid

	read -r gid <"/sys/class/infiniband/$rxe/ports/1/gids/0"
	add_upper vlan "$link" "vlan id 100"
	add_upper upper "$link" "vlan id 200"
	wait_until says vlan=100 ask core find_port "$rxe" gid="$gid" netdev="$vlan"
	wait_until says vlan=200 ask core find_port "$rxe" gid="$gid" netdev="$upper"
	field slot index
	settle
	all_say index=0 find_port "$rxe" gid="$gid"
	hold 0 rust find_port "$rxe" gid="$gid" netdev="$vlan"
	consumer hold 1 rust find_port "$rxe" gid="$gid" netdev="$upper"
	change "link delete $vlan"
	expect_says stale=1 show 0
	expect_says "index=$slot netdev=$upper stale=0" show 1
	all_say "index=$slot vlan=200" find_port "$rxe" gid="$gid" netdev="$upper"
}

macvlan_on_vlan() {
	local mac

	add_upper vlan "$link" "vlan id 100"
	add_upper upper "$vlan" macvlan 192.0.2.1/24
	read -r mac <"/sys/class/net/$upper/address"
	all_say "netdev=$upper vlan=100 mac=$mac" find_port "$rxe" gid=192.0.2.1
}

mac_change_while_held() {
	local i before

	read -r before <"/sys/class/net/$link/address"
	defer change "link set $link down" "link set $link address $before" "link set $link up"
	add_address "$link" 192.0.2.{1,2}/24
	for i in 0 1 2; do
		hold "$i" rust get "$rxe" index="$i"
	done
	change "link set $link address 02:00:00:00:00:05"
	all_say gid=fe80::ff:fe00:5 get "$rxe" index=0
	all_say gid=::ffff:192.0.2.1 get "$rxe" index=1
	all_say gid=::ffff:192.0.2.2 get "$rxe" index=2
	expect_says stale=1 show 0
	expect_sysfs "$rxe" 1
}

full_table() {
	local adds=() deletes=() i address count=1100

	# With sanitizers, go only as far as the first slots that cannot be a source.
	! slow_kernel || count=260
	without_event_checks
	for ((i = 0; i < count; i++)); do
		address="198.18.$((i / 250)).$((i % 250 + 1))/32 dev $link"
		adds+=("address add $address")
		((i % 10)) || deletes+=("address del $address")
	done
	mark_log
	defer flush_addresses "$link"
	change "${adds[@]}"
	slow_kernel || all_say "index=1023" find_port "$rxe" gid=198.18.4.23
	all_say -ENOENT find_port "$rxe" gid=198.18.4.24

	both_say index=255 select "$rxe" subnet=198.18.1.5 prefix=32
	both_say "-ENOENT slot-too-high" select "$rxe" subnet=198.18.1.6 prefix=32
	both_say index=1 select "$rxe" gid=198.18.1.6

	change "${deletes[@]}"
	consumer compare
	rows=$(kernel_log)
	[[ $rows != *rdma_cm_rs* ]] || fail "the module logged: $rows"
}

# Sets bond, slaves and devices: an active-backup bond whose first slave is active.
add_bond() {
	local one='' two='' first='' second=''

	unique bond b
	add_dummy one
	add_dummy two
	defer del_link "$bond"
	change "link add $bond type bond mode active-backup" \
		"link set "{"$one","$two"}" "{down,"master $bond"} \
		"address add 192.0.2.1/24 dev $bond" "link set $bond up"
	add_rxe first "$one"
	add_rxe second "$two"
	slaves=("$one" "$two") devices=("$first" "$second")
}

bond_failover_and_slave_deletion() {
	local bond='' slaves devices

	add_bond
	all_say "netdev=$bond" find_port "${devices[0]}" gid=192.0.2.1
	all_say -ENOENT find_port "${devices[1]}" gid=192.0.2.1
	hold 0 rust find_port "${devices[0]}" gid=192.0.2.1

	change "link set $bond type bond active_slave ${slaves[1]}"
	all_say -ENOENT find_port "${devices[0]}" gid=192.0.2.1
	all_say "netdev=$bond" find_port "${devices[1]}" gid=192.0.2.1
	expect_says stale=1 show 0
	consumer compare

	consumer hold 1 rust find_port "${devices[1]}" gid=192.0.2.1
	consumer hold 2 rust get "${devices[1]}"
	mark_log
	change "link delete ${slaves[1]}"
	wait_until test ! -e "/sys/class/infiniband/${devices[1]}"
	expect_fail log_has 'to become free'
	expect_says stale=1 show 1
	expect_says stale=1 show 2
	all_say "netdev=$bond" find_port "${devices[0]}" gid=192.0.2.1
}

deletion_under_readers() {
	local parent='' lines=() i rounds=20 hits='' faults=''

	! slow_kernel || rounds=4
	add_dummy parent
	add_provider prov "$parent"
	for ((i = 0; i < rounds; i++)); do
		# New names each time, as `ip -batch` remembers a name's ifindex.
		vlan=${parent}v$i upper=${parent}m$i
		lines+=("link add link $parent name $vlan up type vlan id 7"
			"address add 192.0.2.1/24 dev $vlan"
			"link add link $vlan name $upper up type macvlan"
			"address add 192.0.2.2/24 dev $upper" "link delete $vlan")
	done
	defer consumer stop
	consumer start
	change "${lines[@]:0:${#lines[@]}-1}" "link delete $parent"
	consumer stop
	consumer status
	field hits hits
	field faults faults
	((hits > 0 && faults == 0)) || fail "$REPLY"
}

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
	both_say "index=0 netdev=$link" select "$rxe" gid=192.0.2.10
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
	both_say "gid=::ffff:192.0.2.1" select "$prov" gid=203.0.113.9
	both_say "gid=2001:db8:1::1" select "$prov" family=6 gid=198.51.100.9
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
	add_address "$near" 2001:db8:3::1/64
	both_say gid=2001:db8:3::1 select "$prov" port=2 gid=2001:db8:1::9
	both_say gid=2001:db8:3::1 select "$prov" port=2 gid=2001:db8:2::9
}

t "a held entry does not delay its VLAN's deletion, and goes stale" vlan_deleted_while_held
t "an entry beyond a hole is found and listed" holes
t "deleting one of two VLANs that share a GID leaves the other's entry" shared_link_local
t "a macvlan on a VLAN has that VLAN and its own MAC" macvlan_on_vlan
t "a MAC change keeps the slots and the default GID while entries are held" mac_change_while_held
t "1,100 addresses give ib_core's table, no log lines, and no source above slot 255" full_table
t "a bond's GIDs follow the active slave, whose deletion held entries do not delay" \
	bond_failover_and_slave_deletion
t "VLANs and their parent go while readers use their netdevs" deletion_under_readers
t "selection gives each namespace its own macvlan, and a third the reason" namespaces
t "selection prefers a global IPv6 address to slot 0" routable_first 2001:db8::1/64 2001:db8::1
t "selection prefers an address in 10.0.0.0/8 to slot 0" routable_first 10.0.0.1/8 ::ffff:10.0.0.1
t "selection prefers v2, then the destination's family and subnet" ranking
t "selection names the constraint that removed the last candidates" reasons
t "selection passes over a link without carrier, and an IB port that is down" links_without_carrier
t "selection passes over tentative and duplicate addresses" unusable_addresses
run_tests
