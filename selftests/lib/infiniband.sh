# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Two adapters on rdma_rs_fabric's subnet, and a client and a server for them.
# Each of those is "rust" (rdma_rs_ib), or rdma_rs_ib_c with the kernel's calls
# ("core", the reference) or with rdma_cm_rs's ("twins"). All take these commands:
#
#   listen ADDRESS [ud]             obey the ORDER of each request
#   connect SRC DST ORDER [OPTION]  start a connect; SRC may be "-"
#   answer ORDER                    obey ORDER for the request that is held
#   send TEXT, disconnect           on the newest client; the server echoes
#   ah from SLOT client|server      fill slot 0 or 1 from that side's path
#   ah move|replace SLOT            from the other slot
#   ah show|drop SLOT
#   log, close, reset               reset also empties the slots and the log
#
# An ADDRESS is IP:PORT or GID,PKEY,PORT. An ORDER travels behind two zero bytes:
#
#   accept:N, reject:N:REASON  with N bytes of the alphabet; a reject that is
#                              refused as too long is repeated with "retry"
#   hold                       wait for "answer"; any other word drops the request
#   len:N, head:HHHH           send N bytes in all, or only these two
#   -                          stop once the route is resolved
#
# An OPTION is "ud" (only in Rust), ms:TIMEOUT for the path query, path:DLID:HOPS
# in its place, or what to do with the response: reject:N:REASON or drop.
#
# A line of the log starts with "client", "server" or "listener". At each step it
# has the local and the peer's address, and the GIDs and the path if there are any.

# shellcheck source=selftests/lib/cm.sh
. "$SELFTESTS/lib/cm.sh"

declare -A MODULE=([rust]=rdma_rs_ib [core]=rdma_rs_ib_c [twins]=rdma_rs_ib_c)

# must MODULE WORD...: a command that must succeed. The reply is in REPLY.
must() {
	ctl "$@" >/dev/null || fail "$*: $REPLY"
}

fabric() {
	must rdma_rs_fabric "$@"
}

client() {
	must "${MODULE[$CLIENT]}" "$@"
}

server() {
	must "${MODULE[$SERVER]}" "$@"
}

# fabric_says WANT WORD...: for wait_until.
fabric_says() {
	fabric "${@:2}"
	[ "$REPLY" = "$1" ]
}

# _matches LOG PATTERN: whether a whole line of LOG matches the glob.
_matches() {
	local line IFS=$'\n' -

	set -f
	for line in $1; do
		# shellcheck disable=SC2053 # It is a pattern.
		[[ $line != $2 ]] || return 0
	done
	return 1
}

# has_line MODULE PATTERN: likewise for MODULE's log.
has_line() {
	must "$1" log
	_matches "$REPLY" "$2"
}

# sees PATTERN...: waits for each line in the log of the side that it names.
sees() {
	local pattern module
	local -A logs=()

	for pattern; do
		module=${MODULE[$SERVER]}
		[[ $pattern != client* ]] || module=${MODULE[$CLIENT]}
		! _matches "${logs[$module]:-}" "$pattern" || continue
		wait_until has_line "$module" "$pattern"
		logs[$module]=$REPLY
	done
}

# Closes every id, and empties the logs.
start_over() {
	client reset
	[ "${MODULE[$SERVER]}" = "${MODULE[$CLIENT]}" ] || server reset
}

# use CLIENT SERVER
use() {
	CLIENT=$1 SERVER=$2
	if [[ $* == *twins* ]]; then
		must rdma_rs_ib_c calls twins
	else
		must rdma_rs_ib_c calls core
	fi
}

# Undoes what a test left, and checks that nothing holds a GID any more.
_tidy() {
	local module

	for module in rdma_rs_ib rdma_rs_ib_c; do
		if [ -z "${_passed:-}" ]; then
			must $module log
			[ -z "$REPLY" ] || echo "# $module logged:"$'\n'"# ${REPLY//$'\n'/$'\n# '}"
		fi
		must $module reset
	done
	fabric reset
	wait_until fabric_says "0 0" refs iba
	wait_until fabric_says "0 0" refs ibb
}

# tib CLIENT SERVER SENTENCE COMMAND...: registers a test.
tib() {
	t "$1 to $2: $3" _with_peers "$1" "$2" "${@:4}"
}

_with_peers() {
	use "$1" "$2"
	defer _tidy
	"${@:3}"
	_passed=1
}

# add_adapter NAME NUMBER: until the test ends, unless it is removed earlier.
add_adapter() {
	fabric add "$1" "$2"
	defer del_adapter "$1"
}

del_adapter() {
	[ ! -e "/sys/class/infiniband/$1" ] || fabric del "$1"
}

# Puts 192.0.2.2 on ibb, and 192.0.2.1 on iba in the namespace NETNS. In one
# namespace, rdma_cm would keep a connection between them within one port.
add_ip_addresses() {
	local ibb

	add_netns NETNS
	ip -batch - <<-EOF
		link set iba netns $NETNS
		address add 192.0.2.2/24 dev ibb
		link set ibb up
	EOF
	read -r ibb </sys/class/net/ibb/address
	ip -n "$NETNS" -batch - <<-EOF
		address add 192.0.2.1/24 dev iba
		link set iba up
		neighbour replace 192.0.2.2 dev iba lladdr $ibb
	EOF
}

# far_client WORD...: a command for the client, from iba's namespace.
far_client() {
	nsenter --net="/run/netns/$NETNS" tee "$DEBUGFS/${MODULE[$CLIENT]}/control" >/dev/null <<<"$*"
}

# ip_connect PORT [OPTION]: from the port FROM, or 5000.
ip_connect() {
	far_client connect "192.0.2.1:${FROM:-5000}" "192.0.2.2:$1" accept:0 "${2:-}"
}
