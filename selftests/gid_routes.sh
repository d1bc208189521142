#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The selector and rdma-gid against real QPs, among random links, addresses, routes, rules and VRFs.
# An entry is chosen if and only if some entry's QP reaches RTR with a route, and the chosen one's
# does. The links need no ARP, so that a QP waits for no peer; gid_rails.sh has peers.
#
# SEED picks the changes, and ROUNDS how often the two are compared.
#
# needs: CONFIG_NET_VRF CONFIG_NFT_FIB_IPV6

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

# The RDMA devices are on d0 and d1. None has entries for o0.
LINKS=(d0 v1 v2 m0 d1 o0)
NETS=(198.18.0. 198.18.1. 198.18.2. 2001:db8:1:: 2001:db8:2:: 2001:db8:3::)
FAR=(198.19.0. 198.19.1. 2001:db8:100:: 2001:db8:101::)
EVERYWHERE=([4]=0.0.0.0/0 [6]=::/0)
declare -A MASTER SEEN HOME_OF=([d1]=1) TAG=([d0]=65535 [d1]=65535 [m0]=65535 [v1]=1 [v2]=2)

ns='' inode='' devices=('' '') x=''

# pick WORD...: sets x.
pick() {
	shift $((RANDOM % $#))
	x=$1
}

# prefix NET: sets x.
prefix() {
	[[ $1 == *:* ]] && x=${1}/64 || x=${1}0/24
}

add_world() {
	add_netns ns
	netns_inode inode "$ns"
	# Nothing may change by itself: no duplicate detection, and no probing of routers.
	ip netns exec "$ns" sysctl -q net.ipv6.conf.{default.addr_gen_mode,all.{forwarding,keep_addr_on_down}}=1
	{
		printf 'link add %s up type dummy\n' d0 d1 o0
		printf 'link add link d0 name v%s up type vlan id %s\n' 1 1 2 2
		echo "link add link d0 name m0 arp off up type macvlan"
		printf 'link add %s up type vrf table %s\n' red 10 blue 20
		echo "link set v2 master red"
	} | ip -n "$ns" -batch -
	add_rxe "devices[0]" d0 "$ns"
	add_rxe "devices[1]" d1 "$ns"
}

# Prints a change to an address, and remembers it for routes.
change_address() {
	local link net host=$((RANDOM % 9 + 1)) options=''

	pick "${LINKS[@]}" d0 d1 d1 v1 v2 lo red; link=$x
	pick "${NETS[@]}" fe80::; net=$x
	if [[ $net == *:* ]]; then
		pick "" "" "" "preferred_lft 0" noprefixroute home mngtmpaddr "metric 7" "valid_lft 9999 preferred_lft 9999"
		options="nodad $x"
		pick 64 64 48 128
	else
		pick "" "" "" noprefixroute "scope host" "scope link" "broadcast +" "label $link:1" "metric 7" "preferred_lft 0"
		options=$x
		pick 24 24 22 32
	fi
	case $((RANDOM % 12)) in
	0) echo "address add $net$host peer $net$((RANDOM % 9 + 1))/$x dev $link $options" ;;
	1) [[ $net == *:* ]] && echo "address add ff05::$host/128 dev $link autojoin nodad" ||
		echo "address add 239.0.0.$host/32 dev $link autojoin" ;;
	*) echo "address add $net$host/$x dev $link $options" ;;
	esac
	[[ $net == fe80:: ]] || homes+=("$link $net $host $x")
}

# change_route KIND...: prints one that goes through an address which was added.
change_route() {
	local link net host to table family=4 other

	pick "${homes[@]}"; read -r link net host _ <<<"$x"
	[[ $net == *:* ]] && family=6
	pick "${FAR[@]:family - 4:2}"; prefix "$x"
	pick "$x" "$x" "${EVERYWHERE[family]}"; to=$x
	pick main main 10 20 30 30 40; table="table $x metric $((RANDOM % 3 + 1))"
	pick "$@"
	case $x in
	direct) echo "route replace $to dev $link $table" ;;
	gateway) echo "route replace $to via ${net}254 dev $link onlink $table" ;;
	source) echo "route replace $to via ${net}254 dev $link onlink src $net$host $table" ;;
	unreachable | throw) echo "route replace $x $to $table" ;;
	hops)
		pick "${LINKS[@]}"; other="nexthop via ${net}253 dev $x onlink"
		echo "route replace $to $table nexthop via ${net}254 dev $link onlink $other" ;;
	esac
}

# Prints a change to the rules of one family, into a file for that family.
change_rule() {
	local family=4 to link net host pref

	pick "${homes[@]}"; read -r link net host _ <<<"$x"
	[[ $net == *:* ]] && family=6
	pick "${FAR[@]:family - 4:2}"; prefix "$x"; to=$x
	prefix "$net"
	pick "to $to lookup 30" "to $to lookup 10" "oif $link lookup 30" "oif $link lookup 40" "to $to prohibit" \
		"from $net$host lookup 30" "from $net$host lookup 40" "from $x lookup 30" "from $net$host unreachable" \
		"lookup 30 suppress_prefixlength 0"
	printf 'rule del pref %s\nrule add pref %s %s\n' $((pref = RANDOM % 5 + 100)) "$pref" "$x" >>"/tmp/rules$family"
}

change_link() {
	local link

	pick v1 m0 d1 o0; link=$x
	pick red blue none none down up up
	case $x in
	down | up) echo "link set $link $x" ;;
	none) echo "link set $link nomaster up" ;;
	*) echo "link set $link master $x" ;;
	esac
}

# Many a random change is one that the kernel refuses.
change_world() {
	local i link net host length family

	rm -f /tmp/rules{4,6}
	for i in {1..12}; do
		case $((${#homes[@]} < 6 ? 0 : RANDOM % 12)) in
		0 | 1 | 2) change_address ;;
		3)
			pick "${homes[@]}"; read -r link net host length <<<"$x"
			echo "address del $net$host/$length dev $link" ;;
		4) change_link ;;
		5 | 6) change_rule ;;
		*) change_route "$@" ;;
		esac
	done >/tmp/changes
	ip -n "$ns" -force -batch /tmp/changes 2>/dev/null || true
	for family in 4 6; do
		[ ! -e "/tmp/rules$family" ] || ip -n "$ns" "-$family" -force -batch "/tmp/rules$family" 2>/dev/null || true
	done
	MASTER=([red]=red [blue]=blue)
	while read -r link; do
		[[ ! $link =~ ^[0-9]+:\ ([a-z0-9]+).*\ master\ ([a-z]+) ]] || MASTER[${BASH_REMATCH[1]}]=${BASH_REMATCH[2]}
	done <<<"$(ip -n "$ns" -o link show)"
	settle
}

# Sets `questions` to lines of "DESTINATION [oif|vrf NETDEV]". No destination comes twice.
make_questions() {
	local i to link net host

	pick "${homes[@]}"; read -r link net host _ <<<"$x"
	questions=()
	[[ $net == *:* ]] || questions=("$net$host")
	for i in {11..22}; do
		pick "${homes[@]}"; read -r link net _ <<<"$x"
		pick "$net" "$net" "$net" "$net" "${FAR[@]}" "${FAR[@]}" fe80::; to=$x$i
		pick "" "" "" "vrf ${MASTER[$link]:-red}" "vrf ${MASTER[$link]:-blue}" "oif ${link/#[rbl]*/d0}" "oif v1"
		[[ $to != fe80* ]] || pick "oif d0" "oif v1"
		questions+=("$to $x")
	done
}

# expectation DEVICE...: sets `working` to " DEVICE/INDEX" for each entry that may answer the question,
# and `preferred` to those among them that have the kernel's own source.
expectation() {
	local device index source link way place route=${routes[$to]:-} via='' own=''

	[[ ! $route =~ \ dev\ ([^ ]+) ]] || via=${BASH_REMATCH[1]}
	[[ ! $route =~ \ src\ ([^ ]+) || ! ${real[$to]:-} ]] || own=${BASH_REMATCH[1]}
	working='' preferred=''
	while read -r device index source link way place; do
		[[ $device && " $* " == *" $device "* ]] || continue
		[[ $kind != oif || $link == "$netdev" ]] || continue
		[[ $kind != vrf || ${MASTER[$link]:-} == "$netdev" ]] || continue
		if [[ $link != "${MASTER[$link]:-}" || $place == local ]]; then
			[ "$way" = "$link" ] || continue
		else
			# The entry of a VRF needs a member on its own device, with the tag that ib_core gives it.
			[[ ${TAG[$way]:-} && ${devices[${HOME_OF[$way]:-0}]} == "$device" ]] || continue
			says "vlan=${TAG[$way]}" ask core get "$device" index="$index" || continue
		fi
		working+=" $device/$index"
		# In another VRF, or if link-local on another link, the same address is another one.
		[[ $source == "$own" && ($source != fe80* || $link == "$via") ]] || continue
		[[ ${MASTER[$link]:-} == "${MASTER[${netdev:-lo}]:-}" || ${MASTER[$link]:-} == "${MASTER[$via]:-}" ]] || continue
		preferred+=" $device/$index"
	done <<<"${qps[$to]:-}"
}

# judge HOW CHOICE: CHOICE is "DEVICE/INDEX", or empty.
judge() {
	[[ ${2:+chosen} == "${working:+chosen}" && " ${preferred:-$working} " == *" $2 "* ]] && return
	show_world
	fail "round $round, $1: $question: got '$REPLY'; these QPs work:"$'\n'"${qps[$to]:-} the route is '${routes[$to]:-}'"
}

show_world() {
	local family

	for family in -4 -6; do
		printf '%s\n' address rule "route show table all" | ip -n "$ns" "$family" -o -batch -
	done | sed 's/^/# /'
}

# fib_suffices DESTINATION NETDEV: false in the cases that docs/from-c.md excepts with interrupts off.
# `table30` has the IPv6 rules, and the default routes of that table which reject.
fib_suffices() {
	[[ $1 != fe80* || ! ${MASTER[${2:-lo}]:-} ]] || return
	[[ $1 == *:* && $table30 == *suppress* ]] || return 0
	! is_linux 7.2 && [[ $table30 != *suppress*default* ]]
}

# Sets qps[TO] to the entries that work, routes[TO] to the route of a sender without a source, and
# real[TO] if that is no guess.
ask_oracles() {
	local line to rest

	while read -r to rest; do
		[ -z "$to" ] || qps[$to]+=$rest$'\n'
	done <<<"$(ip netns exec "$ns" gid_qp routed "${devices[0]},${devices[1]}" "${questions[@]%% *}")"
	# A route that fibmatch finds does not name the destination, but comes after the line that does.
	while read -r line; do
		rest=${line#local }
		if [[ ${rest%% *} && ! ${routes[${rest%% *}]:-} && " ${questions[*]} " == *" ${rest%% *} "* ]]; then
			to=${rest%% *} routes[$to]=$line
		elif [ "$line" ]; then
			real[$to]=1
		fi
	done <<<"$(for line in "${questions[@]}"; do printf 'route get %s\n' "$line" "$line fibmatch"; done |
		ip -n "$ns" -o -force -batch - 2>/dev/null || true)"
}

# The command takes all devices at once.
compare_command() {
	local scope='' vrf='' status=0 choice='^device +([a-z0-9_]+).*[^ ]index +([0-9]+)'

	[ "$kind" != oif ] || scope=%$netdev
	[ "$kind" != vrf ] || vrf=--vrf=$netdev
	expectation "${devices[@]}"
	REPLY=$(rdma-gid --netns "$ns" ${vrf:+"$vrf"} "$to$scope" 2>&1) || status=$?
	((status < 2)) || fail "$question: $REPLY"
	x=''
	[[ $status != 0 || ! $REPLY =~ $choice ]] || x=${BASH_REMATCH[1]}/${BASH_REMATCH[2]}
	judge rdma-gid "$x"
}

# compare "API [OPTION]"...
compare() {
	local -A routes=() real=() qps=()
	local questions question to kind netdev working preferred device how word table30

	make_questions
	ask_oracles
	table30=$(printf '%s\n' rule "route show table 30 default dev lo" | ip -n "$ns" -6 -batch - 2>/dev/null || true)
	for question in "${questions[@]}"; do
		read -r to kind netdev <<<"$question"
		for device in "${devices[@]}"; do
			expectation "$device"
			for how; do
				[[ $how != *irqs_off=1 ]] || fib_suffices "$to" "$netdev" || continue
				# shellcheck disable=SC2086 # These are lists of words.
				try ask ${how%% *} select "$device" net="$inode" gid="$to" ${how#* } \
					${kind:+${kind/oif/netdev}=$netdev@$inode} || true
				[[ $REPLY =~ \ index=([0-9]+) ]] && x=$device/${BASH_REMATCH[1]} || x=''
				[[ $x || $REPLY == -ENOENT* ]] || fail "$question: $REPLY"
				judge "$how on $device" "$x"
			done
			# Whether the kernel's source works, only another one, or none.
			[ "$preferred" ] && x=own || x=${working:+other}
			[[ $to == *:* ]] && word=v6 || word=v4
			for word in "$word ${x:-none}" "${kind:-plain} ${working:+some}"; do
				SEEN[$word]=$((${SEEN[$word]:-0} + 1))
			done
		done
	done
	compare_command
}

# random_worlds "KIND..." "API [OPTION]"...
random_worlds() {
	local homes=() round word

	RANDOM=${SEED:-1}
	add_world
	for ((round = 1; round <= ROUNDS; round++)); do
		# shellcheck disable=SC2086 # It is a list.
		change_world $1
		compare "${@:2}"
	done
	for word in v{4,6}\ {own,other,none} {plain,oif,vrf}\ some; do
		echo "# $word: ${SEEN[$word]:-0}"
		((${SEEN[$word]:-0} > 0)) || fail "that case never came up"
	done
}

! is_long || : "${ROUNDS:=24}"
: "${ROUNDS:=10}"
load_consumer
without_event_checks
modprobe -a dummy 8021q macvlan vrf
t "the choice is an entry whose QP works, also with interrupts off" \
	random_worlds "direct gateway gateway source unreachable" "rust irqs_off=0" "c irqs_off=1"
t "in a task it is so with several next hops and with throw routes too" \
	random_worlds "direct gateway source hops hops throw" "c irqs_off=0"
run_tests
