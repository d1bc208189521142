#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The command rdma-gid.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

link='' rxe='' vlan='' ns='' out='' err='' slot=''

# gid STATUS ARGUMENT...: leaves what it prints in `out` and `err`.
gid() {
	local status=0

	out=$("${AS[@]}" rdma-gid "${@:2}" 2>/tmp/err) || status=$?
	err=$(</tmp/err)
	expect_eq "$status" "$1" "the status of rdma-gid ${*:2} ($err)"
	(($1 != 0)) || expect_eq "$err" ""
}

# ends STATUS REGEX ARGUMENT...: with one line that matches.
ends() {
	gid "$1" "${@:3}"
	expect_match "$err" "^rdma-gid: [^"$'\n'"]*$2[^"$'\n'"]*\$"
}

# unusable REGEX ARGUMENT...
unusable() {
	ends 1 "$1" --index "${@:2}"
	expect_eq "$out" ""
}

# index_is ADDRESS ARGUMENT...
index_is() {
	find_slot slot "$rxe" gid="$1"
	gid 0 --index "${@:2}"
	expect_eq "$out" "$slot" "${*:2}"
}

# json_is WANT FILTER: of the last output.
json_is() {
	expect_eq "$(jq -r "$2" <<<"$out")" "$1" "$2"
}

explains() {
	gid 0 203.0.113.9
	find_slot slot "$rxe" gid=198.51.100.1
	expect_match "$out" "^device +$rxe.port +1.state +ACTIVE.index +$slot.gid +[0:]*ffff:c633:6401.type +v2"
	expect_match "$out" "netdev +$vlan.address +198.51.100.1.vlan +5.reason +the route to 203.0.113.9 leaves through $vlan"
	expect_match "$out" " $link +192.0.2.1 +- +not the source address of the route"
	gid 0 --json 203.0.113.9
	json_is "$rxe 1 $slot v2 $vlan 5 route other-source" \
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
	change "address add 2001:db8:7::1/64 dev $upper"
	unusable "address tentative" --dev "$upper" 2001:db8:7::9
	change "link set $upper down"
	unusable "link down" 198.18.0.9
	add_dummy other 198.18.1.1/24
	change "route add default via 198.18.1.254"
	unusable "link down" 198.18.0.9
}

high_slot() {
	local upper='' i

	without_event_checks
	add_upper upper "$link" "vlan id 9" 198.19.0.{1..255}/32
	change "address add 198.18.0.1/24 dev $upper"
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
	ends 2 "too long" --vrf "$(printf '%02000d' 0)"
	gid 0 --help
	expect_match "$out" "^Usage: rdma-gid"
	AS=(setpriv --reuid 65534 --regid 65534 --clear-groups)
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
	unload "$CONSUMER"
	unload rdma_cm_rs
	ends 2 "not loaded" 192.0.2.9
	[ ! -e /dev/rdma_gid ] || fail "/dev/rdma_gid is left"
}

AS=()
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
	t "a route through another device is named" other_device
	t "no route, a tentative address and a link that is down are named" causes
	t "so is a slot above 255" high_slot
	t "JSON is valid whatever a netdev is called" odd_names
	t "bad usage and missing permission get one line" refusals
fi
t "so does a missing module" no_module
run_tests
