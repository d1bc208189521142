# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The cost of a lookup: the parts lookups, flat, layers and scaling.

# Sets CORE and OURS to a command's two figures.
ask() {
	ctl rdma_rs_bench "$@" >/dev/null || fail "$*: $REPLY"
	read -r CORE OURS <<<"$REPLY"
}

# cost DEVICE INPUT OPERATION ENTRIES GOAL [SUFFIX]: on port 1.
cost() {
	ask cost "$1" 1 "$2" "$3"
	row "$3/${6:-$2}" "$4" "$CORE / 1000" "$OURS / 1000" "$CORE / $OURS" "$5"
}

# finds INPUT GOAL GOAL GOAL
finds() {
	cost "$RXE" "$1" rust_find_borrowed "$ENTRIES" "$2"
	cost "$RXE" "$1" rust_find_counted "$ENTRIES" "$3"
	cost "$RXE" "$1" c_find_by_port "$ENTRIES" "$4"
}

lookups() {
	local twin size

	load rdma_rs_bench
	new_rxe
	fill 4
	finds first 2.5 1.5 0.9
	finds miss 200 200 150
	cost "$RXE" last rust_netdev 4 2
	cost "$RXE" last rust_query 4 2
	cost "$RXE" last rust_get 4 1.2
	for twin in find query query_table netdev l2_fields is_zero \
		    copy_ah replace_ah move_ah move_grh reject_msg reject_data; do
		cost "$RXE" last "c_$twin" 4 0.87
	done
	cost "$RXE" last c_read_gids 4 1
	# These only forward to ib_core.
	for twin in get hold hw_context; do
		cost "$RXE" last "c_$twin" 4 -
	done
	finds last - - -
	fill 16
	finds last 9 5 3.2
	for size in 64 256; do
		fill $size
		finds last - - -
	done
	fill 1024
	finds last 400 250 150
	finds miss 200 200 150
}

# flatness LABEL GOAL: compares the mean over all entries with the first one measured.
flatness() {
	local operation

	for operation in rust_find_borrowed rust_find_counted c_find_by_port; do
		ask cost "$RXE" 1 all $operation
		: "${BASE[$operation]:=$OURS}"
		row "flat/$operation/$1" "$ENTRIES" "$CORE / 1000" "$OURS / 1000" \
		    "${BASE[$operation]} / $OURS" "$2"
	done
}

flat() {
	local -A BASE
	local i

	load rdma_rs_bench
	new_rxe
	fill 4
	flatness base -
	modprobe rdma_rs_provider count=39
	flatness 40_devices 0.98
	rmmod rdma_rs_provider
	fill 1024
	flatness full 0.77

	{
		addresses del "$LINK" 524 1024
		for ((i = 1; i <= 500; i++)); do
			echo "link add link $LINK name $LINK.$i type vlan id $i"
			echo "address add 192.0.2.1/32 dev $LINK.$i"
		done
	} | ip -batch -
	fill 1024
	flatness 500_netdevs 0.77
}

layers() {
	local link siw operation goal

	load rdma_rs_bench
	load rdma_rs_provider count=1
	add_dummy link
	add_siw siw "$link"
	for operation in rust_find_borrowed rust_query c_find_by_port c_query; do
		goal=-
		[[ $operation != *find* ]] || goal=1
		cost rsprov0 first $operation 1 $goal infiniband
		cost "$siw" first $operation 1 $goal iwarp
	done
}

# The best of five runs on each number of CPUs, since other load only slows them.
scaling() {
	local cpus core=(0 0 0) ours=(0 0 0)

	load rdma_rs_bench
	new_rxe
	fill 16
	for cpus in 1 2 1 2 1 2 1 2 1 2; do
		ask rate "$RXE" 1 $cpus rust_find_borrowed
		core[cpus]=$((CORE > core[cpus] ? CORE : core[cpus]))
		ours[cpus]=$((OURS > ours[cpus] ? OURS : ours[cpus]))
	done
	row scaling/two_cpus_over_one 16 "${core[2]} / ${core[1]}" "${ours[2]} / ${ours[1]}" \
	    "${ours[2]} / ${ours[1]}" -
}
