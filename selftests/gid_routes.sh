#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The selector against `ip route get`, among random links, addresses, routes, rules and VRFs.
#
# SEED picks the changes, and ROUNDS how often the two are compared.
#
# needs: CONFIG_NET_VRF CONFIG_NFT_FIB_IPV6

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

# The RDMA device is on d0. It has no entries for o0 and o1.
LINKS=(d0 v1 v2 m0 o0 o1)
NETS=(198.18.0. 198.18.1. 198.18.2. 2001:db8:1:: 2001:db8:2:: 2001:db8:3::)
FAR=(198.19.0. 198.19.1. 2001:db8:100:: 2001:db8:101::)
EVERYWHERE=([4]=0.0.0.0/0 [6]=::/0)
declare -A MASTER=([red]=red [blue]=blue) SEEN NETDEVS

ns='' inode='' rxe='' x=''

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
		printf 'link add %s up type dummy\n' d0 o0 o1
		printf 'link add link d0 name v%s up type vlan id %s\n' 1 1 2 2
		echo "link add link d0 name m0 up type macvlan"
		printf 'link add %s up type vrf table %s\n' red 10 blue 20
	} | ip -n "$ns" -batch -
	add_rxe rxe d0 "$ns"
}

# Prints a change to an address, and remembers it for routes.
change_address() {
	local link net host=$((RANDOM % 9 + 1)) options=''

	pick "${LINKS[@]}" d0 v1 v2 lo red; link=$x
	pick "${NETS[@]}" fe80::; net=$x
	if [[ $net == *:* ]]; then
		pick "" "" "preferred_lft 0" noprefixroute; options="nodad $x"
		pick 64 64 48 128
	else
		pick 24 24 22 32
	fi
	echo "address add $net$host/$x dev $link $options"
	[[ $net == fe80:: ]] || homes+=("$link $net $host $x")
}

# change_route KIND...: prints one that goes through an address which was added.
change_route() {
	local link net host to table family=4 other

	pick "${homes[@]}"; read -r link net host _ <<<"$x"
	[[ $net == *:* ]] && family=6
	pick "${FAR[@]:family - 4:2}"; prefix "$x"
	pick "$x" "$x" "${EVERYWHERE[family]}"; to=$x
	pick main main 10 20 30; table="table $x metric $((RANDOM % 3 + 1))"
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
	local family=$((RANDOM % 2 * 2 + 4)) to

	pick "${FAR[@]:family - 4:2}"; prefix "$x"; to=$x
	pick "to $to lookup 30" "to $to lookup 10" "oif v1 lookup 30" "lookup 30 suppress_prefixlength 0" "to $to prohibit"
	printf 'rule del pref %s\nrule add pref %s %s\n' $((RANDOM % 3 + 100)){,} "$x" >>"/tmp/rules$family"
}

change_link() {
	local link

	pick v1 v2 m0 o0; link=$x
	pick red blue none none down up up
	case $x in
	down | up) echo "link set $link $x" ;;
	none) echo "link set $link nomaster up"; MASTER[$link]='' ;;
	*) echo "link set $link master $x"; MASTER[$link]=$x ;;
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
		5) change_rule ;;
		*) change_route "$@" ;;
		esac
	done >/tmp/changes
	ip -n "$ns" -force -batch /tmp/changes 2>/dev/null || true
	for family in 4 6; do
		[ ! -e "/tmp/rules$family" ] || ip -n "$ns" "-$family" -force -batch "/tmp/rules$family" 2>/dev/null || true
	done
	settle
}

# Sets NETDEVS[NETDEV] for each that has an entry, and NETDEVS[IP] to those that are up and have it.
read_table() {
	local device netdev ip state

	NETDEVS=()
	while read -r device _ _ _ _ netdev ip state _; do
		[ "$device" = "$rxe" ] || continue
		NETDEVS[$netdev]=1
		[ "$state" != up ] || NETDEVS[$ip]+=" $netdev"
	done <<<"$(<"$CACHE_FILES/gids")"
}

# Sets `questions` to lines of "DESTINATION [oif|vrf NETDEV]". No destination comes twice.
make_questions() {
	local i to link net host

	pick "${homes[@]}"; read -r link net host _ <<<"$x"
	questions=()
	[[ $net == *:* ]] || questions=("$net$host")
	for i in {11..22}; do
		pick "${NETS[@]}" "${FAR[@]}" "${FAR[@]}" fe80::; to=$x$i
		pick "" "" "" "vrf red" "vrf blue" "oif d0" "oif v1" "oif m0"
		[[ $to != fe80* ]] || pick "oif d0" "oif v1"
		questions+=("$to $x")
	done
}

# expectation ROUTE KIND NETDEV: sets `want` to what the answer must have.
expectation() {
	local via source netdev holders=()

	[[ $1 =~ \ dev\ ([^ ]+) ]] || { want=basis=no-route; return; }
	via=${BASH_REMATCH[1]}
	[[ $1 =~ \ src\ ([^ ]+) ]] && source=${BASH_REMATCH[1]} || source=none
	for netdev in ${NETDEVS[$source]:-}; do
		[[ $2 != oif || $netdev == "$3" ]] && [[ $2 != vrf || ${MASTER[$netdev]:-} == "$3" ]] &&
			[[ $source != fe80* || $netdev == "$via" ]] &&
			[[ ${MASTER[$netdev]:-} == "${MASTER[$via]:-}" || ${MASTER[$netdev]:-} == "${MASTER[${3:-lo}]:-}" ]] &&
			holders+=("$netdev")
	done
	want=
	((${#holders[@]} == 0)) || { [[ $source == *:* ]] && want=gid=$source || want=gid=::ffff:$source; }
	# `ip` shows the loopback for an address of this host.
	[[ $1 != local* ]] || return 0
	[[ " ${holders[*]} " != *" $via "* ]] || want+=" netdev=$via"
	if [ -z "${NETDEVS[$via]:-}" ]; then
		want+=" basis=other-device"
	else
		((${#holders[@]})) && want+=" basis=route" || want=basis=unusable-source
	fi
}

show_world() {
	local family

	for family in -4 -6; do
		printf '%s\n' address rule "route show table all" | ip -n "$ns" "$family" -o -batch -
	done | sed 's/^/# /'
}

# fib_suffices DESTINATION NETDEV: false in the cases that docs/from-c.md excepts with interrupts
# off. `table30` has the IPv6 rules, and the default routes of that table which reject.
fib_suffices() {
	[[ $1 != fe80* || ! ${MASTER[${2:-lo}]:-} ]] || return
	[[ $1 == *:* && $table30 == *suppress* ]] || return 0
	! is_linux 7.2 && [[ $table30 != *suppress*default* ]]
}

# compare "API [OPTION]"...
compare() {
	local -A routes=()
	local questions question line to kind netdev want how word table30

	make_questions
	read_table
	table30=$(printf '%s\n' rule "route show table 30 default dev lo" | ip -n "$ns" -6 -batch - 2>/dev/null || true)
	while read -r line; do
		to=${line#local }
		[ -z "$to" ] || routes[${to%% *}]=$line
	done <<<"$(printf 'route get %s\n' "${questions[@]}" | ip -n "$ns" -o -force -batch - 2>/dev/null || true)"
	for question in "${questions[@]}"; do
		read -r to kind netdev <<<"$question"
		expectation "${routes[$to]:-}" "$kind" "$netdev"
		for how; do
			[[ $how != *irqs_off=1 ]] || fib_suffices "$to" "$netdev" || continue
			# shellcheck disable=SC2086 # These are lists of words.
			says "$want" ask ${how%% *} select "$rxe" net="$inode" gid="$to" ${how#* } \
				${kind:+${kind/oif/netdev}=$netdev@$inode} && continue
			# A netdev that is down, or a VRF without members, leaves no entry to choose.
			[[ $kind && $want != *gid=* && $REPLY == -ENOENT* ]] && continue 2
			show_world
			fail "round $round, $how: $question: the route is '${routes[$to]:-}'; got '$REPLY', want '$want'"
		done
		[[ $to == *:* ]] && line=6 || line=4
		for word in "v$line ${want##* }" "${kind:-plain} ${want##* }"; do
			SEEN[$word]=$((${SEEN[$word]:-0} + 1))
		done
	done
}

# random_worlds "KIND..." "API [OPTION]"...
random_worlds() {
	local homes=() round word

	RANDOM=${SEED:-1}
	add_world
	for ((round = 1; round <= ${ROUNDS:-30}; round++)); do
		# shellcheck disable=SC2086 # It is a list.
		change_world $1
		compare "${@:2}"
	done
	for word in v{4,6}\ basis={route,other-device,no-route} {plain,oif,vrf}\ basis=route; do
		echo "# $word: ${SEEN[$word]:-0}"
		((${SEEN[$word]:-0} > 0)) || fail "that case never came up"
	done
}

load_consumer
without_event_checks
modprobe -a dummy 8021q macvlan vrf
t "the source is that of ip route get, also with interrupts off" \
	random_worlds "direct gateway gateway source unreachable" "rust irqs_off=0" "c irqs_off=1"
t "in a task it is so with several next hops and with throw routes too" \
	random_worlds "direct gateway source hops hops throw" "c irqs_off=0"
run_tests
