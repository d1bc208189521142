#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Faults that people have met with GID tables.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

link='' rxe='' vlan='' upper='' slot='' rows=''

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
	both_say "-ENOENT no-route" select "$rxe" gid=198.18.9.9

	change "${deletes[@]}"
	consumer compare
	rows=$(kernel_log)
	[[ $rows != *rdma_cm_rs* ]] || fail "the module logged: $rows"
}

# Sets bond, slaves and devices: an active-backup bond whose first slave is active.
add_bonded_rxe() {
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

	add_bonded_rxe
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

t "a held entry does not delay its VLAN's deletion, and goes stale" vlan_deleted_while_held
t "an entry beyond a hole is found and listed" holes
t "deleting one of two VLANs that share a GID leaves the other's entry" shared_link_local
t "a macvlan on a VLAN has that VLAN and its own MAC" macvlan_on_vlan
t "a MAC change keeps the slots and the default GID while entries are held" mac_change_while_held
t "1,100 addresses give ib_core's table, no log lines, and no source above slot 255" full_table
t "a bond's GIDs follow the active slave, whose deletion held entries do not delay" \
	bond_failover_and_slave_deletion
t "VLANs and their parent go while readers use their netdevs" deletion_under_readers
run_tests
