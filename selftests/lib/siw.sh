# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Recognises siw's two races in a handshake, which docs/connections.md lists. In
# both, bytes reach its socket and it does not read them.

# unread_closes VARIABLE: how many TCP sockets were closed with unread bytes.
unread_closes() {
	local _names _values _i

	{ read -ra _names; read -ra _values; } </proc/net/netstat
	for _i in "${!_names[@]}"; do
		[ "${_names[_i]}" != TCPAbortOnClose ] || printf -v "$1" %s "${_values[_i]}"
	done
}

# siw_missed_bytes COUNT: whether it has since unread_closes gave COUNT.
siw_missed_bytes() {
	local _now

	[ -e /sys/module/siw ] || return 1
	unread_closes _now
	# The second looks for an established socket with a receive queue.
	((_now > $1)) || grep -qE ' 01 [0-9A-F]{8}:0*[1-9A-F]' /proc/net/tcp{,6}
}
