# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Two adapters on rdma_rs_fabric's subnet, and a client and a server for them.
# Each of those is "rust" (rdma_rs_cm), or rdma_rs_cm_c with the kernel's calls
# ("core", the reference) or with rdma_cm_rs's ("twins"). lib/cm.sh has their commands.

# shellcheck source=selftests/lib/cm.sh
. "$SELFTESTS/lib/cm.sh"

declare -A MODULE=([rust]=rdma_rs_cm [core]=rdma_rs_cm_c [twins]=rdma_rs_cm_c)

fabric() {
	must rdma_rs_fabric "$@"
}

client() {
	must "${MODULE[$CLIENT]}" "$@"
}

server() {
	must "${MODULE[$SERVER]}" "$@"
}

# listen ADDRESS [ud]
listen() {
	server listen "${2:-rc}" "$1" 16 echo
}

# connect SRC|- DST ORDER [OPTION...]: with the client's function CALL, of the type KIND.
connect() {
	local options=("${@:4}" async echo)

	[ "$1" = - ] || options+=("src=$1")
	[[ $* == *head=* ]] || options+=(head=0000)
	"${CALL:-client}" connect "${KIND:-rc}" "$2" "$3" "${options[@]}"
}

# fabric_says WANT WORD...: for wait_until.
fabric_says() {
	replies "$1" rdma_rs_fabric "${@:2}"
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
	local module

	for module in rdma_rs_cm rdma_rs_cm_c; do
		must $module close all
		must $module reset
	done
}

# use CLIENT SERVER
use() {
	CLIENT=$1 SERVER=$2
	if [[ $* == *twins* ]]; then
		must rdma_rs_cm_c calls twins
	else
		must rdma_rs_cm_c calls core
	fi
}

# Undoes what a test left, and checks that nothing holds a GID any more.
_tidy() {
	local module

	for module in rdma_rs_cm rdma_rs_cm_c; do
		if [ -z "${_passed:-}" ]; then
			must $module log
			[ -z "$REPLY" ] || echo "# $module logged:"$'\n'"# ${REPLY//$'\n'/$'\n# '}"
		fi
	done
	start_over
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

# ip_connect PORT: from the port FROM, or 5000.
ip_connect() {
	CALL=far_client connect "192.0.2.1:${FROM:-5000}" "192.0.2.2:$1" accept:0
}
