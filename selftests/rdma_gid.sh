#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The command rdma-gid.

# shellcheck source=selftests/lib/rdma_gid.sh
. "$(dirname "$0")/lib/rdma_gid.sh"

link='' vlan='' ns=''

explains() {
	gid 0 203.0.113.9
	find_slot slot "$rxe" gid=198.51.100.1
	expect_match "$out" "^device +$rxe.port +1.state +ACTIVE.index +$slot.gid +[0:]*ffff:c633:6401.type +v2"
	expect_match "$out" "netdev +$vlan.address +198.51.100.1.vlan +5.reason +the route to 203.0.113.9 leaves through $vlan"
	expect_match "$out" " $link +192.0.2.1 +- +no route from this address through its netdev"
	gid 0 --json 203.0.113.9
	json_is "$rxe 1 $slot v2 $vlan 5 route other-family" \
		'"\(.device) \(.port) \(.index) \(.type) \(.netdev) \(.vlan) \(.reason) \(.entries[0].reason)"'
}

lists() {
	gid 0
	expect_match "$out" "^DEVICE +PORT +STATE +INDEX +GID +TYPE +NETDEV +ADDRESS +VLAN"
	expect_match "$out" "$rxe +1 +ACTIVE +[0-9]+ +[0-9a-f:]+ +v2 +$vlan +198.51.100.1 +5 "
	gid 0 --json
	json_is "$(grep -c "^$rxe " "$CACHE_FILES/gids")" '.entries | length'
	index_is 192.0.2.1
}

spellings() {
	local to

	for to in 2001:db8::9 '[2001:DB8::9]' 2001:0db8:0:0:0:0:0:9 $' 2001:db8::9\r'; do
		index_is 2001:db8::1 "$to"
	done
	echo "203.0.113.9 peer.example" >>/etc/hosts
	for to in ::ffff:203.0.113.9 peer.example; do
		index_is 198.51.100.1 "$to"
	done
	for to in "$rxe" "$rxe:1" "$rxe/1" "$vlan"; do
		index_is 198.51.100.1 203.0.113.9 --dev="$to"
	done
	gid 0 --json "fe80::9%$vlan"
	json_is "$vlan route" '"\(.netdev) \(.reason)"'
}

other_device() {
	local other=''

	add_dummy other 198.18.0.1/24
	unusable "no route to 198.18.0.9 .*the kernel sends through $other" 198.18.0.9
	defer ip route delete 198.18.0.0/16
	change "route add 198.18.0.0/16 via 192.0.2.254"
	gid 0 --json 198.18.0.9
	json_is "192.0.2.1 other-device $other" '"\(.address) \(.reason) \(.route_netdev)"'
}

namespaces() {
	local process

	add_netns ns
	unusable "another namespace" --netns "$ns" 192.0.2.9
	ends 1 "another namespace" --netns "$ns"
	change "link add link $link name eth0 netns $ns type macvlan"
	defer settle
	defer ip -n "$ns" link delete eth0
	ip -n "$ns" -batch - <<<$'address add 198.18.7.1/24 dev eth0\nlink set eth0 up'
	settle
	ip netns exec "$ns" sleep 300 &
	process=$!
	defer stop "$process"
	index_is 198.18.7.1 --netns "$ns" 198.18.7.9
	wait_until test "/proc/$process/ns/net" -ef "/run/netns/$ns"
	index_is 198.18.7.1 --netns "$process" --dev eth0 198.18.7.9
	unusable "another namespace" 198.18.7.9
	gid 0 --netns "$ns"
	[[ $out == *198.18.7.1* && $out != *192.0.2.1* ]] || fail "the list is: $out"
	AS=(ip netns exec "$ns")
	index_is 198.18.7.1 198.18.7.9
}

causes() {
	local upper='' other=''

	unusable "no route to 198.19.0.9" 198.19.0.9
	gid 1 --json 198.19.0.9
	json_is "null no-route" '"\(.index) \(.reason)"'
	add_upper upper "$link" macvlan 198.18.0.1/24
	echo 100000 >"/proc/sys/net/ipv6/conf/$upper/dad_transmits"
	change "address flush dev $upper scope link" "address add 2001:db8:7::1/64 dev $upper"
	unusable "address tentative" --dev "$upper" 2001:db8:7::9
	change "link set $upper down"
	unusable "link down" 198.18.0.9
	add_dummy other 198.18.1.1/24
	change "route add default via 198.18.1.254"
	unusable "link down" 198.18.0.9
}

without_a_route() {
	local prov='' bare='' device=''

	gid 0 --json 233.252.0.1
	json_is "192.0.2.1 multicast" '"\(.address) \(.reason)"'
	add_dummy bare
	add_rxe device "$bare"
	change "route add 198.18.0.0/24 dev $bare"
	gid 1 --json --dev "$device" 198.18.0.9
	json_is "null unsuited" '"\(.index) \(.reason)"'
	add_provider prov
	settle
	gid 0 --json --dev "$prov:1" fe80::9
	json_is "$prov 1 subnet-prefix" '"\(.device) \(.port) \(.reason)"'
}

not_ours() {
	local upper=''

	add_upper upper "$link" "vlan id 9"
	change "address add 198.18.0.1 peer 198.18.0.2/24 dev $upper"
	unusable "not an address of this host" 198.18.0.9
}

# The devices are named as those of a host with a dozen adapters.
nccl_lists() {
	local links=('' '' '') hcas=(hca_1 hca_10 hca_2) i value

	for i in 0 1 2; do
		add_dummy "links[$i]" "198.18.$i.1/24"
		defer del_rdma "${hcas[i]}"
		rdma link add "${hcas[i]}" type rxe netdev "${links[i]}"
	done
	settle
	local -A meant=([hca]="hca_1 hca_10 hca_2" [hca_1]="hca_1 hca_10" ['=hca_1']=hca_1 [hca_1:1,hca_2:1]="hca_1 hca_10 hca_2"
			['=hca_1/1, hca_2,absent,']="hca_1 hca_2" ["^$rxe,hca_1"]=hca_2 ["^=$rxe,hca_1:1"]="hca_10 hca_2"
			['=hca_2:1:0']=hca_2 ["${links[1]},hca_2"]="hca_10 hca_2" ["^$link,absent"]="hca_1 hca_10 hca_2")
	for value in "${!meant[@]}"; do
		gid 0 --json --dev "$value"
		json_is "1 ${meant[$value]}" '"\(.index) \([.entries[] | select(.reason == "best").device] | join(" "))"'
	done
	gid 0 --json --dev hca --dev ^hca_1
	json_is hca_2 '[.entries[].device] | unique | join(" ")'
	gid 0 --index --dev hca_1 198.18.0.9
	ends 2 "also means hca_10" --index --dev hca_1 198.18.1.9
	unusable "no route" --dev =hca_1 198.18.1.9
	printf '%s both.example\n' 198.18.1.9 198.18.0.9 >>/etc/hosts
	gid 0 --json --dev hca_1 both.example
	json_is hca_1 .device

	change "link set ${links[2]} down"
	gid 0 --index --dev hca
	unusable "hca_1:1 has 1, hca_2:1 has none" --dev =hca_1,hca_2
	change "address flush dev ${links[1]} scope global"
	unusable "hca_1:1 has 1, hca_10:1 has 0$" --dev hca
	gid 0 --json --dev hca
	json_is "null ports-differ" '"\(.index) \(.reason)"'
}

netdevs() {
	local bond first='' second='' device=''

	index_is 198.51.100.1 --dev "$link" 203.0.113.9
	index_is 198.51.100.1 --dev "$vlan"
	unusable "another netdev" --dev "$vlan" 192.0.2.9
	unusable "another netdev" --dev lo

	add_dummy first
	add_dummy second
	unique bond b
	defer del_link "$bond"
	change "link add $bond type bond mode active-backup" "link set $first down" "link set $second down" \
		"link set $first master $bond" "link set $second master $bond" "link set $bond up"
	add_rxe device "$first"
	change "address add 198.18.0.1/24 dev $bond"
	for link in "$first" "$bond"; do
		rxe=$device index_is 198.18.0.1 --dev "$link" 198.18.0.9
		rxe=$device index_is 198.18.0.1 --dev "$link"
	done
}

# The manual's line, with a command that fails and one that does not.
example() {
	local line

	line=$(rdma-gid --help | tail -n 1)
	expect_eq "$(bash -c "$line; printenv NCCL_IB_GID_INDEX")" 1
	out=$(bash -c "rdma-gid() { false; }; $line; echo went on" || true)
	expect_eq "$out" ""
}

high_slot() {
	local upper=''

	without_event_checks
	add_upper upper "$link" "vlan id 8" 198.19.0.{1..255}/32
	add_upper upper "$link" "vlan id 9" 198.18.0.1/24
	unusable "slot above 255" 198.18.0.9
}

odd_names() {
	local upper='' name
	local -A names=(['a"b\c']='a"b\c' [$'\xc3\xa9\x1b&']=$'\xc3\xa9\x1b&' [$'x\xff']=$'x\xc3\xbf' [-]=-)

	add_upper upper "$link" "vlan id 9" 198.18.0.1/24
	for name in "${!names[@]}"; do
		ip link set dev "$upper" name "$name"
		gid 0 --json 198.18.0.9
		json_is "${names[$name]}" .netdev
		gid 0 198.18.0.9
		ip link set dev "$name" name "$upper"
		[[ $out != *$'\e'* ]] || fail "an escape character reaches the terminal"
	done
}

refusals() {
	ends 2 "no option --frob" --frob
	ends 2 "--dev needs a value" --dev
	ends 2 "only one of" --index --json
	ends 2 "at most one destination" 192.0.2.8 192.0.2.9
	ends 2 "destination is empty" ""
	ends 2 "destination is empty" "[%$link]"
	ends 2 "at most one destination" $'192.0.2.8\n192.0.2.9'
	ends 2 "192.0.2.9/24 is no IP address" 192.0.2.9/24
	ends 2 "192.0.2 is no IP address" 192.0.2
	ends 2 "no RDMA device or netdev is named nothing" --dev nothing
	ends 2 "has no port 2" --dev "$rxe:2"
	ends 2 "no netdev named nothing" fe80::9%nothing
	ends 2 "no VRF named $link" --vrf "$link"
	ends 2 "no network namespace or process is named nothing" --netns nothing
	ends 2 "too long" --vrf "$(printf '%05000d' 0)"
	ends 2 "too many devices" --dev "$(printf 'a%d,' {1..200})"
	ends 2 "names no device" --dev '^='
	ends 2 "may begin the whole list" --dev "$rxe,^other"
	ends 2 "names no link" fe80::9%
	ends 2 "named nothing" --dev "$rxe" --dev nothing
	ends 2 "no RDMA device is on lo" --dev "$rxe" --dev lo
	ends 2 "too high" --dev "$rxe:99999999999"
	gid 0 --help
	expect_match "$out" "^Usage: rdma-gid"
	defer chmod 666 /dev/rdma_gid
	chmod 600 /dev/rdma_gid
	AS=("${NOBODY[@]}")
	ends 2 "no permission" 192.0.2.9
}

# Each has asked before either reads.
two_at_once() {
	local first second

	exec {first}<>/dev/rdma_gid {second}<>/dev/rdma_gid
	printf 'to=192.0.2.9\0' >&"$first"
	printf 'to=203.0.113.9\0' >&"$second"
	expect_match "$(cat <&"$first")" "^route $link 192.0.2.1"
	expect_match "$(cat <&"$second")" "^route $vlan 198.51.100.1"
}

beside_changes() {
	local changes i

	for i in {1..40}; do
		echo "link add link $link name come$i up type vlan id 7"
		echo "address add 198.18.0.$i/24 dev come$i"
		echo "link delete come$i"
	done | ip -batch - &
	changes=$!
	find_slot slot "$rxe" gid=192.0.2.1
	while kill -0 "$changes" 2>/dev/null; do
		gid 0 --index 192.0.2.9
		expect_eq "$out" "$slot"
	done
	wait "$changes"
}

no_module() {
	local open

	unload "$CONSUMER"
	exec {open}</dev/rdma_gid
	expect_fail rmmod rdma_cm_rs 2>/dev/null
	exec {open}<&-
	unload rdma_cm_rs
	ends 2 "not loaded" 192.0.2.9
	[ ! -e /dev/rdma_gid ] || fail "/dev/rdma_gid is left"
}

load_consumer
add_dummy link 192.0.2.1/24 2001:db8::1/64
add_rxe rxe "$link"
add_upper vlan "$link" "vlan id 5" 198.51.100.1/24
change "route add 203.0.113.0/24 via 198.51.100.254"

t "it prints the choice, the reason and why the others lost" explains
t "without a destination it lists the table, with states and VLANs" lists
t "a namespace is named, or is a process's or the caller's" namespaces
t "two callers at once each get their own answer" two_at_once
t "it answers while links come and go" beside_changes
# The rest is the script's logic, and dear in processes.
if ! slow_kernel; then
	t "destinations and devices may be written in each usual way" spellings
	t "a route through another device is named, and is not enough" other_device
	t "no route, a tentative address and a link that is down are named" causes
	t "so is a slot above 255" high_slot
	t "and a GID that is the address of a point-to-point peer" not_ours
	t "a multicast group and an InfiniBand GID need no route, and another family has none" without_a_route
	t "--dev takes the values of NCCL_IB_HCA, and --index is right for each device" nccl_lists
	t "a netdev stands for its device, in a bond too" netdevs
	t "the example stops a script when there is no index" example
	t "JSON is valid whatever a netdev is called" odd_names
	t "bad usage and missing permission get one line" refusals
fi
t "an open node keeps the module, and a missing module gets one line" no_module
run_tests
