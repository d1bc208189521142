# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What following ib_core costs: the parts updates, vlans, ports, listing and memory.

# both_ways NAME ENTRIES GOAL COMMAND...: millions of instructions without the module, and with it.
both_ways() {
	local without

	# The first run fills the kernel's caches.
	"${@:4}"
	count "${@:4}"
	without=$SPENT
	load rdma_cm_rs
	"${@:4}"
	profile "${1//\//-}" "${@:4}"
	row "$1" "$2" "$without / 1e6" "$SPENT / 1e6" "$without / $SPENT" "$3"
}

# churn ADDITIONS DELETIONS: each is lines for `ip -batch`.
churn() {
	local batch

	for batch; do
		ip -batch - <<<"$batch"
		settle
	done
}

updates() {
	new_rxe
	both_ways update/addresses 1000 0.87 \
		churn "$(addresses add "$LINK" 1 1001)" "$(addresses del "$LINK" 1 1001)"
}

# The VLANs follow their link from a work item, and their addresses come after duplicate detection.
flap() {
	local state

	for state in down up; do
		ip link set "$LINK" $state
		pause 3
		settle
	done
}

vlans() {
	local i

	new_rxe
	for ((i = 1; i <= 500; i++)); do
		echo "link add link $LINK name $LINK.$i up type vlan id $i"
	done | ip -batch -
	both_ways update/vlans_down_and_up 500 0.77 flap
	(($(grep -c "^$RXE " "$DEBUGFS/rdma_cm_rs/gids") > 500)) || fail "the VLANs have no entries"
}

plug() {
	echo "$1" >"$INSTANT_PORTS"
	echo 0 >"$INSTANT_PORTS"
}

# grace_periods COMMAND...: prints how many it waits for.
grace_periods() {
	local trace=/sys/kernel/tracing hits

	echo 'p:waits synchronize_rcu' >$trace/kprobe_events
	echo 1 >$trace/events/kprobes/waits/enable
	"$@"
	read -r _ hits _ <$trace/kprobe_profile
	echo 0 >$trace/events/kprobes/waits/enable
	echo >$trace/kprobe_events
	echo "$hits"
}

ports() {
	local without with few

	load rdma_rs_instant
	without=$(grace_periods plug 512)
	load rdma_cm_rs
	with=$(grace_periods plug 512)
	row ports/grace_periods 512 - "$with - $without" "1 / ($with - $without)" 1
	profile ports-8 plug 8
	few=$(owned ports-8 '^rdma_cm_rs:')
	profile ports-512 plug 512
	SPENT=$(owned ports-512 '^rdma_cm_rs:')
	row ports/each_against_8 512 "$few / 8" "$SPENT / 512" "$few / 8 / ($SPENT / 512)" 1
}

# beside COMMAND...: prints the microseconds that changes take while COMMAND is repeated.
beside() {
	local loop start add del

	add=$(addresses add "$LINK" 1 1001) del=$(addresses del "$LINK" 1 1001)
	while :; do "$@"; done >/dev/null &
	loop=$!
	pause 0.5
	start=${EPOCHREALTIME/./}
	churn "$add" "$del" "$add" "$del"
	echo $((${EPOCHREALTIME/./} - start))
	kill "$loop"
	wait "$loop" || true
}

listing() {
	local link burning reading

	load rdma_cm_rs
	# Each device has two entries for each address.
	add_dummy link
	addresses add "$link" 2000 2500 | ip -batch -
	load rdma_rs_provider count=30 slots=1024 netdev="$link"
	new_rxe
	settle
	ENTRIES=$(wc -l <"$DEBUGFS/rdma_cm_rs/gids")
	((ENTRIES > 30000)) || fail "there are only $ENTRIES entries"
	burning=$(beside :)
	reading=$(beside cat "$DEBUGFS/rdma_cm_rs/gids")
	row update/beside_a_reader 30000 "$burning / 1000" "$reading / 1000" "$burning / $reading" 0.83
}

# Prints the bytes that are allocated while the module loads. What is freed again counts too.
allocated() {
	local trace=/sys/kernel/tracing

	echo >$trace/trace
	echo 'comm == "modprobe"' >$trace/events/kmem/kmalloc/filter
	echo 1 >$trace/events/kmem/kmalloc/enable
	modprobe rdma_cm_rs
	echo 0 >$trace/events/kmem/kmalloc/enable
	echo 0 >$trace/events/kmem/kmalloc/filter
	rmmod rdma_cm_rs
	awk -F 'bytes_alloc=' '{ sum += $2 } END { print sum }' $trace/trace
}

memory() {
	local one more

	# Each device has a RoCE port of that size, and a small InfiniBand one.
	modprobe rdma_rs_provider count=1 slots=1024
	one=$(allocated)
	rmmod rdma_rs_provider
	load rdma_rs_provider count=11 slots=1024
	more=$(allocated)
	row memory/bytes_per_port 1024 - "($more - $one) / 10" "65536 * 10 / ($more - $one)" 1
	load rdma_cm_rs
	load rdma_rs_bench
	ask size rsprov0 1
	row memory/bytes_per_entry 1 - "$CORE" "256 / $CORE" 1
}
