#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Lookups from Rust and C on every link layer, against ib_core and sysfs.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

link='' rxe='' siw='' prov='' rows='' refs=''

add_dummy link
add_rxe rxe "$link"
load_consumer
add_siw siw "$link"
add_provider prov "$link"
read -r mac <"/sys/class/net/$link/address"

tables_match_sysfs() {
	add_address "$link" 192.0.2.1/24 2001:db8::1/64
	expect_sysfs "$rxe" 1
	expect_sysfs "$siw" 1
	expect_sysfs "$prov" 1
	expect_sysfs "$prov" 2
	consumer compare
}

debugfs_columns() {
	local ifindex inode=''

	add_address "$link" 192.0.2.1/24
	read -r ifindex <"/sys/class/net/$link/ifindex"
	netns_inode inode
	rows_of rows gids '^DEV '
	expect_match "$rows" '^DEV PORT INDEX GID TYPE NETDEV '
	rows_of rows gids "^$rxe 1 1 "
	expect_eq "${rows,,}" \
		"$rxe 1 1 0000:0000:0000:0000:0000:ffff:c000:0201 v2 $link 192.0.2.1 up $ifindex $inode"

	defer change "link set $link up"
	change "link set $link down"
	rows_of rows gids "^$rxe 1 1 "
	expect_match "${rows,,}" " 192.0.2.1 down $ifindex "
}

lookups_on_rxe() {
	local want="gid=::ffff:192.0.2.2 port=1 index=2 type=v2 netdev=$link vlan=65535 mac=$mac"

	add_address "$link" 192.0.2.1/24 192.0.2.2/24
	all_say "$want" get "$rxe" index=2
	all_say "$want" find_port "$rxe" gid=192.0.2.2
	all_say "$want" find_port "$rxe" gid=192.0.2.2 netdev="$link"
	all_say "$want" find "$rxe" gid=192.0.2.2
	all_say gid=::ffff:192.0.2.2 query "$rxe" index=2
	expect_says "$want" ask rust filter "$rxe" gid=192.0.2.2
}

lookups_on_siw() {
	local gid want

	read -r gid <"/sys/class/infiniband/$siw/ports/1/gids/0"
	want="port=1 index=0 type=IB netdev=$link mac=$mac"
	all_say "$want" get "$siw" index=0
	all_say "$want" find_port "$siw" gid="$gid" type=IB netdev="$link"
	all_say "$want" find "$siw" gid="$gid" type=IB
	all_say -ENOENT find "$siw" gid="$gid" type=v2
	all_say -ENOENT find "$siw" gid="$gid" type=IB netdev=lo
	all_say -EINVAL get "$siw" index=1
}

errors() {
	local op port slots=("/sys/class/infiniband/$rxe/ports/1/gids"/*)

	add_address "$link" 192.0.2.1/24
	all_say -ENODATA get "$rxe" index=$((${#slots[@]} - 1))
	all_say -ENOENT query "$rxe" index=$((${#slots[@]} - 1))
	all_say -ENODATA get "$prov" index=7
	all_say -ENOENT query "$prov" index=7
	for op in get query; do
		all_say -EINVAL "$op" "$rxe" index=${#slots[@]}
		all_say -EINVAL "$op" "$rxe" index=-1
		all_say -EINVAL "$op" "$rxe" index=65536
	done
	for port in 0 2 257 4294967295; do
		all_say -EINVAL get "$rxe" port="$port"
		all_say -EINVAL query "$siw" port="$port"
		all_say -ENOENT find_port "$rxe" port="$port" gid=192.0.2.1
		expect_says -EINVAL ask rust filter "$rxe" port="$port" gid=192.0.2.1
		expect_says EINVAL list get "$rxe" port="$port"
	done
	for op in find find_port; do
		all_say -ENOENT "$op" "$rxe" gid=192.0.2.9
		all_say -ENOENT "$op" "$rxe" gid=::
		all_say -ENOENT "$op" "$rxe" gid=192.0.2.1 type=v1
		all_say -ENOENT "$op" "$rxe" gid=192.0.2.1 netdev=lo
	done
	expect_says -ENOENT ask rust filter "$rxe" gid=192.0.2.1 index=2
}

# put_releases_one DEVICE
put_releases_one() {
	hold 0 core get "$1"
	expect_says 2 refs 0
	consumer hold 1 c get "$1"
	consumer again 1 2
	expect_says 4 refs 0
	consumer hold 3 rust get "$1"
	expect_says 4 refs 0
	consumer again 3 4
	expect_says 5 refs 4
	for refs in 4:4 3:4 2:3 1:2; do
		consumer drop "${refs%:*}"
		expect_says "${refs#*:}" refs 0
	done
}

# down_and_up DEVICE INDEX
down_and_up() {
	add_address "$link" 192.0.2.1/24
	hold 0 rust get "$1" index="$2"
	consumer hold 1 c get "$1" index="$2"
	defer change "link set $link up"
	change "link set $link down"
	expect_says "netdev=$link" ask core get "$1" index="$2"
	expect_says "netdev=-ENODEV any_state=$link stale=0 mac=$mac" show 0
	expect_says "netdev=-ENODEV mac=$mac" show 1
	change "link set $link up"
	expect_says "netdev=$link" show 0
	expect_says "netdev=$link" show 1
}

counted_netdev() {
	hold 0 rust get "$rxe"
	# The stack's own references may move the count meanwhile.
	wait_until says "$link 1" netdev 0
}

deleted_entry() {
	local gone="gid=::ffff:192.0.2.1 index=1 l2=-ENODEV"

	add_address "$link" 192.0.2.1/24
	hold 0 rust get "$rxe" index=1
	consumer hold 1 c get "$rxe" index=1
	consumer hold 2 core get "$rxe" index=1
	consumer again 0 3
	flush_addresses "$link"
	expect_says "$gone netdev=-EINVAL any_state=-EINVAL stale=1" show 0
	expect_says "$gone netdev=-EINVAL" show 1
	expect_says "$gone netdev=-EINVAL" show 2
	expect_says "$gone stale=1" show 3
	expect_says ESTALE again 0 4
	all_say -ENODATA get "$rxe" index=1
}

pin_of_refilled_slot() {
	add_address "$link" 192.0.2.1/24
	hold 0 rust get "$rxe" index=1
	change "address del 192.0.2.1/24 dev $link" "address add 192.0.2.2/24 dev $link"
	all_say gid=::ffff:192.0.2.2 get "$rxe" index=1
	expect_says ESTALE again 0 1
}

removed_device() {
	local device=''

	add_provider device "$link"
	hold 0 rust get "$device" port=1
	consumer hold 1 rust get "$device" port=2
	provider del "$device"
	expect_says "port=1 index=0 stale=1 netdev=-EINVAL" show 0
	expect_says "port=2 index=0 stale=1 netdev=-EINVAL l2=-ENODEV" show 1
	expect_says ESTALE again 1 2
	rows_of rows gids "^$device "
	expect_eq "$rows" ""
}

two_ports() {
	add_address "$link" 2001:db8::1/64
	all_say "port=2 index=2 type=v1" find "$prov" gid=2001:db8::1 type=v1
	all_say "port=2 index=3 type=v2" find "$prov" gid=2001:db8::1 type=v2
	all_say -ENOENT find_port "$prov" port=1 gid=2001:db8::1
	all_say -ENOENT find "$prov" gid=2001:db8::1 type=IB

	defer set_ib_gid 5 ::
	set_ib_gid 5 2001:db8::1
	consumer compare
	all_say "port=1 index=5 netdev=-ENODEV l2=-ENODEV" find "$prov" gid=2001:db8::1 type=IB
	all_say "port=2 index=3" find "$prov" gid=2001:db8::1 type=v2
	expect_says "port=2 index=3" ask rust filter "$prov" port=2 gid=2001:db8::1 index=3
}

hardware_context() {
	expect_says hw=600d0001 ask c get "$prov" port=2 index=1
	hold 0 rust get "$prov" port=2 index=1
	consumer again 0 1
	expect_says hw=600d0001 show 1
}

# set_ib_gid INDEX GID: ib_core reloads its table, and tells no client.
set_ib_gid() {
	provider gid "$prov" "$1" "$2"
	provider event "$prov" 1 gid
}

# catches_up "WORD..." QUESTION...: C is right at once. Rust says EAGAIN until it is.
catches_up() {
	caught_up "$@" || true
	expect_says "$1" ask c "${@:2}"
	wait_until caught_up "$@"
}

caught_up() {
	says "$1" ask rust "${@:2}" && return
	expect_eq "$REPLY" -EAGAIN
	return 1
}

silent_ib_change() {
	local question=("$1" "$prov" index=3 type=IB gid=fe80::a)

	consumer compare
	defer set_ib_gid 3 ::
	set_ib_gid 3 fe80::a
	catches_up gid=fe80::a "${question[@]}"
	set_ib_gid 3 fe80::b
	catches_up "$2" "${question[@]}"
	set_ib_gid 3 ::
	question[4]=gid=fe80::b
	catches_up "$3" "${question[@]}"
}

c_first_after_silent_change() {
	defer set_ib_gid 3 ::
	set_ib_gid 3 fe80::a
	expect_says index=3 ask c find_port "$prov" gid=fe80::a type=IB
	set_ib_gid 3 fe80::b
	expect_says -ENOENT ask c find "$prov" gid=fe80::a type=IB
	set_ib_gid 3 fe80::c
	expect_says gid=fe80::c ask c query "$prov" index=3
	set_ib_gid 3 fe80::d
	wait_until matches_sysfs "$prov" 1
}

lower_ib_slot_wins() {
	defer set_ib_gid 6 ::
	defer set_ib_gid 2 ::
	set_ib_gid 6 fe80::a
	consumer compare
	set_ib_gid 2 fe80::a
	catches_up index=2 find_port "$prov" gid=fe80::a type=IB
}

replaced_ib_entry() {
	defer set_ib_gid 3 ::
	set_ib_gid 3 fe80::a
	consumer compare
	hold 0 rust get "$prov" index=3
	consumer again 0 1
	# A reload that changes nothing makes nothing stale.
	provider event "$prov" 1 gid
	expect_says stale=0 show 0
	expect_says stale=0 show 1
	set_ib_gid 3 fe80::b
	expect_says ESTALE again 0 2
	consumer compare
	expect_says "gid=fe80::a stale=1 netdev=-EINVAL" show 0
	expect_says "gid=fe80::a stale=1" show 1
}

iwarp_netdev_goes() {
	local own='' device=''

	add_dummy own
	add_siw device "$own"
	hold 0 rust get "$device"
	change "link set $own address 02:00:00:00:00:99"
	consumer compare
	expect_says "netdev=$own mac=02:00:00:00:00:99" show 0
	change "link delete $own"
	expect_says "stale=1 netdev=-EINVAL" show 0
	wait_until test ! -e "/sys/class/infiniband/$device"
}

client() {
	local late='' refused=refuse$BASHPID

	consumer notes
	defer consumer unregister
	consumer register
	expect_says "add $rxe, add $siw, add $prov" notes
	expect_says EEXIST register
	consumer data get "$rxe"

	add_provider late
	consumer data get "$late"
	defer del_provider "$refused"
	provider add "$refused"
	expect_says ENODEV data get "$refused"
	provider del "$refused"
	provider del "$late"
	expect_ctl "add $late, add $refused, remove $late" "$CONSUMER" notes

	consumer unregister
	expect_ctl "remove $rxe, remove $siw, remove $prov" "$CONSUMER" notes
	consumer register
}

many_devices() {
	local i count=39

	for ((i = 0; i < count; i++)); do
		defer del_provider "many$i"
		provider add "many$i" "$link"
	done
	for ((i = 0; i < count; i += 2)); do
		provider del "many$i"
	done
	add_address "$link" 192.0.2.1/24
	consumer compare
}

sample() {
	local late=''

	add_address "$link" 192.0.2.1/24
	mark_log
	load rdma_gids_rs
	add_provider late "$link"
	unload rdma_gids_rs
	rows=$(kernel_log)
	expect_match "$rows" "$rxe/1 slot 1: ::ffff:192.0.2.1 \(v2\) on $link"
	expect_match "$rows" "$rxe: the best source is ::ffff:192.0.2.1"
	expect_match "$rows" "$siw/1 slot 0: [^ ]* \(IB\) on $link"
	expect_match "$rows" "$late/2 slot 2: ::ffff:192.0.2.1 \(v1\)"
	expect_match "$rows" "$late: gone"
}

tracepoints() {
	local tracing=/sys/kernel/tracing inode='' entry

	netns_inode inode
	entry="dev=$rxe port=1 index=1 gid=0000:0000:0000:0000:0000:ffff:c000:0207"
	entry+=" type=v2 netdev=$link netns=$inode"
	: >"$tracing/trace"
	defer eval "echo 0 >$tracing/events/rdma_cm_rs/enable"
	echo 1 >"$tracing/events/rdma_cm_rs/enable"
	change "address add 192.0.2.7/24 dev $link" "address del 192.0.2.7/24 dev $link"
	expect_match "$(<"$tracing/trace")" "rdma_rs_gid_added: $entry.*rdma_rs_gid_removed: $entry"
}

t "devices added before and after loading have the tables that sysfs shows" tables_match_sysfs
t "debugfs adds the address, link state, ifindex and namespace" debugfs_columns
t "get, query and the finds agree with ib_core on rxe" lookups_on_rxe
t "get and the finds agree with ib_core on siw" lookups_on_siw
t "bad ports, bad slots and misses give ib_core's errors" errors
t "each put releases one reference on rxe, and the cache holds none" put_releases_one "$rxe"
t "each put releases one reference on siw, and the cache holds none" put_releases_one "$siw"
t "each put releases one reference on IB, and the cache holds none" put_releases_one "$prov"
t "a netdev is given only while it is up, on rxe" down_and_up "$rxe" 1
t "a netdev is given only while it is up, on siw" down_and_up "$siw" 0
t "an entry's netdev can be kept beyond the guard" counted_netdev
t "a deleted entry stays readable, without its netdev" deleted_entry
t "an entry whose slot was refilled cannot be pinned" pin_of_refilled_slot
t "entries outlive their device, and do not delay its removal" removed_device
t "finds tell two ports and three types apart" two_ports
t "C and a pin give the driver's hardware context" hardware_context
t "get notices a silent IB change" silent_ib_change get gid=fe80::b -ENODATA
t "query notices a silent IB change" silent_ib_change query gid=fe80::b -ENOENT
t "find on a port notices a silent IB change" silent_ib_change find_port -ENOENT -ENOENT
t "find on a device notices a silent IB change" silent_ib_change find -ENOENT -ENOENT
t "C and debugfs are right after a silent IB change" c_first_after_silent_change
t "a silent duplicate in a lower IB slot wins" lower_ib_slot_wins
t "a replaced IB entry goes stale and cannot be pinned" replaced_ib_entry
t "an iWARP entry follows its netdev's MAC and deletion" iwarp_netdev_goes
t "a client hears of present and later devices, and has data for each" client
t "many devices keep their tables apart" many_devices
t "the sample lists each device's entries" sample
t "tracepoints report an added and a removed entry" tracepoints
run_tests
