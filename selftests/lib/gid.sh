# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the GID cache's tests share. modules/rdma_rs_gid_test/commands.c lists
# the commands that `consumer` takes.

# shellcheck source=selftests/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

CONSUMER=rdma_rs_gid_test
CACHE_FILES=$DEBUGFS/rdma_cm_rs

start_afresh

# With check_events, the consumer also compares the tables inside every change
# event. It raises a kernel warning when it unloads after any wrong answer.
load_consumer() {
	load rdma_cm_rs
	load rdma_rs_settle
	load "$CONSUMER" check_events=1
}

# For tests with a thousand events, where comparing inside each would take too long.
without_event_checks() {
	set_knob "/sys/module/$CONSUMER/parameters/check_events" N
}

# consumer WORD...: runs a command that must succeed, and leaves its reply in REPLY.
consumer() {
	must "$CONSUMER" "$@"
}

# try WORD...: runs a command that may fail.
try() {
	ctl "$CONSUMER" "$@" >/dev/null
}

# says "WORD..." COMMAND...: whether the command's reply has each WORD.
says() {
	local word

	try "${@:2}" || true
	for word in $1; do
		[[ " $REPLY " == *" $word "* ]] || return 1
	done
}

expect_says() {
	says "$@" || fail "${*:2}: got '$REPLY', want '$1'"
}

# all_say "WORD..." QUESTION...: ib_core, C and Rust give that answer.
all_say() {
	local api

	for api in core c rust; do
		expect_says "$1" ask "$api" "${@:2}"
	done
}

# both_say "WORD..." QUESTION...: C and Rust give that answer.
both_say() {
	expect_says "$1" ask c "${@:2}"
	expect_says "$1" ask rust "${@:2}"
}

# field VARIABLE KEY: takes KEY's value from the last reply.
field() {
	[[ " $REPLY" =~ \ $2=([^ ]*) ]] || fail "no $2 in '$REPLY'"
	printf -v "$1" %s "${BASH_REMATCH[1]}"
}

# find_slot VARIABLE DEVICE KEY=VALUE...: where ib_core has an entry.
find_slot() {
	consumer ask core find_port "${@:2}"
	field "$1" index
}

# Returns once ib_core has applied all earlier changes.
settle() {
	echo 1 >"$DEBUGFS/rdma_rs_settle"
}

# change LINE...: runs `ip` on each line, and settles.
change() {
	local IFS=$'\n'

	ip -batch - <<<"$*"
	settle
}

provider() {
	echo "$*" >"$DEBUGFS/rdma_rs_provider"
}

del_provider() {
	[ ! -e "/sys/class/infiniband/$1" ] || provider del "$1"
}

# add_provider VARIABLE [LINK]: a device with an IB port and a RoCE v1+v2 port.
add_provider() {
	load rdma_rs_provider
	unique "$1" prov
	defer del_provider "${!1}"
	provider add "${!1}" "${2:-}"
}

# add_address LINK ADDRESS/LENGTH...: adds addresses until the test ends.
add_address() {
	local lines=() address

	for address in "${@:2}"; do
		[[ $address != *:* ]] || address+=" nodad"
		lines+=("address add $address dev $1")
	done
	defer flush_addresses "$1"
	change "${lines[@]}"
}

flush_addresses() {
	[ ! -e "/sys/class/net/$1" ] || change "address flush dev $1 scope global"
}

# add_upper VARIABLE PARENT "TYPE [OPTION...]" [ADDRESS/LENGTH...]: a VLAN or macvlan that is up.
add_upper() {
	local _lines

	unique "$1" u
	mapfile -t _lines < <(_configure "${!1}" "${@:4}")
	defer settle
	defer del_link "${!1}"
	change "link add link $2 name ${!1} type $3" "${_lines[@]}"
}

# Drops the consumer's handles when the test ends, before whatever was made earlier goes.
hold() {
	defer consumer drop all
	consumer hold "$@"
}

# sysfs_rows VARIABLE DEVICE PORT [SLOTS]: ib_core's first slots, as debugfs should show them.
sysfs_rows() {
	local _dir=/sys/class/infiniband/$2/ports/$3 _rows='' _i _gid _type _netdev _layer

	read -r _layer <"$_dir/link_layer"
	for ((_i = 0; _i < ${4:-16}; _i++)); do
		[ -e "$_dir/gids/$_i" ] || break
		read -r _gid <"$_dir/gids/$_i"
		[[ $_gid == *[1-9a-f]* ]] || continue
		read -r _type <"$_dir/gid_attrs/types/$_i"
		_type=${_type##* }
		[[ $_layer == Ethernet && $2 != siw* ]] || _type=IB
		read -r _netdev 2>/dev/null <"$_dir/gid_attrs/ndevs/$_i" || _netdev=-
		_rows+="$2 $3 $_i $_gid $_type $_netdev"$'\n'
	done
	printf -v "$1" %s "$_rows"
}

# rows_of VARIABLE FILE REGEX: the lines of a debugfs file that match, with single spaces.
rows_of() {
	local _rows='' _words

	while read -ra _words; do
		[[ ! ${_words[*]} =~ $3 ]] || _rows+="${_words[*]}"$'\n'
	done <<<"$(<"$CACHE_FILES/$2")"
	printf -v "$1" %s "${_rows%$'\n'}"
}

# has_row FILE REGEX
has_row() {
	local _found

	rows_of _found "$@"
	[ -n "$_found" ]
}

# debugfs_rows VARIABLE DEVICE PORT: the first six columns of a port's rows.
debugfs_rows() {
	local _rows='' _words

	while read -ra _words; do
		[ "${_words[*]:0:2}" != "$2 $3" ] || _rows+="${_words[*]:0:6}"$'\n'
	done <<<"$(<"$CACHE_FILES/gids")"
	printf -v "$1" %s "$_rows"
}

# matches_sysfs DEVICE PORT [SLOTS]
matches_sysfs() {
	local ours theirs

	sysfs_rows theirs "$@"
	debugfs_rows ours "$1" "$2"
	REPLY="debugfs has"$'\n'"${ours}and sysfs"$'\n'$theirs
	[[ -n $theirs && $ours == "$theirs" ]]
}

expect_sysfs() {
	matches_sysfs "$@" || fail "$REPLY"
}

# netns_inode VARIABLE [NETNS]
netns_inode() {
	local _path=${2:+/run/netns/$2}

	printf -v "$1" %s "$(stat -Lc %i "${_path:-/proc/self/ns/net}")"
}

# stop PID: ends a process of ours.
stop() {
	kill -KILL "$1" 2>/dev/null || true
	wait "$1" 2>/dev/null || true
}
