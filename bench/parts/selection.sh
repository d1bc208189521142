# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What choosing a source GID costs for each entry, with 1,000 addresses on a port against 300: the part
# selection. Both are past slot 255, beyond which the kernel's own source may be of no use.

choose() {
	ctl rdma_rs_gid_test ask c select "$RXE" gid="$1" >/dev/null || [[ $REPLY == *no-route* ]] || fail "$REPLY"
}

# Asks as rdma-gid does, which judges every entry.
survey() {
	local fd

	exec {fd}<>/dev/rdma_gid
	printf 'to=%s\0' "$1" >&"$fd"
	read -rN 1 -u "$fd"
	exec {fd}>&-
}

# per_entry NAME COMMAND...: remembers its cost among 300 addresses, and prints it among 1,000.
per_entry() {
	local name=select-${1//\//-}-$ENTRIES

	"${@:2}"
	profile "$name" "${@:2}"
	SPENT=$(owned "$name" '^rdma_cm_rs:')
	: "${FEW[$1]:=$SPENT}"
	((ENTRIES == 300)) || row "select/$1" "$ENTRIES" "${FEW[$1]} / 300" "$SPENT / 1000" "${FEW[$1]} / 0.3 / $SPENT" 0.83
}

# selections FAMILY FORMAT NEAR FAR UNKNOWN GATEWAY: FORMAT makes an address of two numbers. Only the
# gateway leads to FAR, and the kernel would go there through another link. Nothing leads to UNKNOWN.
selections() {
	local other i

	new_rxe
	add_dummy other
	ENTRIES=0
	for size in 300 1000; do
		for ((i = ENTRIES; i < size; i++)); do
			# shellcheck disable=SC2059 # It is a format.
			printf "address add $2 dev $LINK\n" $((i / 250)) $((i % 250 + 1))
		done | ip -batch -
		ip route replace "$4" dev "$other" metric 1
		ip route replace "$4" via "$6" dev "$LINK" onlink table 100
		((ENTRIES)) || { ip "-$1" rule add oif "$LINK" lookup 100; defer ip "-$1" rule delete lookup 100; }
		settle
		ENTRIES=$size
		per_entry "ipv$1/on_the_link" choose "$3"
		per_entry "ipv$1/second_rail" choose "$4"
		per_entry "ipv$1/no_route" choose "$5"
		per_entry "ipv$1/command" survey "$4"
	done
}

selection() {
	local -A FEW
	local size

	load rdma_cm_rs
	load rdma_rs_gid_test
	scoped selections 4 198.18.%d.%d/16 198.18.9.9 203.0.113.9 198.51.100.9 198.18.9.254
	scoped selections 6 '2001:db8::%x:%x/64 nodad' 2001:db8::9:9 2001:db8:1::9 2001:db8:2::9 2001:db8::9:fe
}
