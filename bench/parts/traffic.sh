# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The part traffic: rxe, before and after its adoption. ADOPTED_RXE names the adopted module.

is_listening() {
	[[ $(ip netns exec "$1" rdma resource show cm_id) == *LISTEN* ]]
}

# message_rate SLOT: prints the best of three rates, in messages per second, with the server's address in SLOT.
message_rate() (
	local ns client server rxe
	local -a write_bw=(ib_write_bw -R -F -s 64 -n 30000)

	# On one CPU, the program's polling would take half of the time from rxe.
	((CPUS > 1)) || write_bw=(nice -n 19 ib_write_bw -R -F -s 64 -n 5000)

	_deferred=()
	trap _finish EXIT
	add_netns ns
	add_veth client server 192.0.2.1/24 "" "$ns"
	add_rxe rxe "$client"
	add_rxe rxe "$server" "$ns"
	{ addresses add "$server" 1 "$1"; echo "address add 192.0.2.2/24 dev $server"; } | ip -n "$ns" -batch -
	settle
	expect_match "$(<"/sys/class/infiniband/$rxe/ports/1/gids/$1")" c000:0202 "slot $1"

	for _ in 1 2 3; do
		ip netns exec "$ns" "${write_bw[@]}" >/dev/null &
		wait_until is_listening "$ns"
		"${write_bw[@]}" 192.0.2.2
		wait $!
	done | awk '$1 == 64 && $5 > best { best = $5 } END { print best * 1e6; exit !best }'
)

traffic() {
	local near far ours clock=wall goal=-

	[ -z "${ICOUNT:-}" ] || clock=icount goal=0.98
	near=$(message_rate 1)
	far=$(message_rate 255)
	rmmod rdma_rxe
	load rdma_cm_rs
	insmod "${ADOPTED_RXE:?}"
	defer unload rdma_rxe
	ours=$(message_rate 1)
	row "ib_write_bw/$clock" 2 "$near" "$ours" "$ours / $near" $goal
	ours=$(message_rate 255)
	row "ib_write_bw/$clock" 256 "$far" "$ours" "$ours / $far" -
	row "ib_write_bw/$clock/against_slot_1" 256 "$near" "$ours" "$ours / $near" $goal
}
