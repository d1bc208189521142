#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an operator sees of both NVMe transports: debugfs, the log and the parameters in sysfs.
# nvme_target.sh and nvme_host_faults.sh have the log of a dead adapter, and nvme_host_options.sh
# the host's waits.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme_hosts.sh
. "$SELFTESTS/lib/nvme_hosts.sh"

H=nvme_rdma_rs
COUNTS=(COMMANDS BYTES ERRORS)
PARAMETERS=/sys/module/$M/parameters
port='' controller='' disks=() from='' address=${IP[rxe]}

ports_show() {
	local page

	page=$(getconf PAGESIZE)
	target
	serve "$address" param_max_queue_size=64 param_mdts=5
	expect_row "$PORTS" "${port##*/} $address:4420 listening ${DEVICE[rxe]} $page 64 131072 32 0 -"
	remove_port "$port"
	serve 0.0.0.0 param_inline_data_size=0
	expect_row "$PORTS" "${port##*/} 0.0.0.0:4420 listening \* 0 128 1048576 32 0 -"
	attach "$address" nr_io_queues=1
	expect_row "$PORTS" "${port##*/} 0.0.0.0:4420 listening ${DEVICE[rxe]} 0 128 1048576 32 0 -"
	expect_eq "$(wc -l <"$PORTS")" 3 "lines"
	detach "$controller"
	wait_until eval "! shows_row $PORTS '.* ${DEVICE[rxe]} .*'"
}

# have_grown "COMMANDS BYTES ERRORS": by so much since `before`, at both ends.
have_grown() {
	local file now

	for file in "$QUEUES" "$HOST_QUEUES"; do
		read -ra now < <(sums "$file" "${COUNTS[@]}")
		expect_eq "$((now[0] - before[0])) $((now[1] - before[1])) $((now[2] - before[2]))" "$1" "$file"
	done
}

queues_show() {
	local name=$'nqn.2014-08.org.example:a b\e[2J\r\t\\\xff' before number
	local nqns='nqn.2014-08.org.example:a\\x20b\\x1b\[2J\\x0d\\x09\\x5c\\xff '$NQN:main

	target
	serve "$address"
	host_address "$address"
	attach "$address" hostnqn="$name" nr_io_queues=1 queue_size=48
	number=$(<"$controller/cntlid")
	expect_row "$QUEUES" "${port##*/} $from live 0 32 ${DEVICE[rxe]}( [0-9]+){4} $number $nqns"
	expect_row "$QUEUES" "${port##*/} $from live 1 48 ${DEVICE[rxe]}( [0-9]+){4} $number $nqns"
	expect_row "$HOST_QUEUES" "${controller##*/} 1 $address:4420 live [^ ]+ $number 48( [0-9]+){4} $nqns"

	# The core's own scan of a disk for partitions holds this one up, or is spared by it.
	blockdev --rereadpt "${disks[@]/#//dev/}"
	read -ra before < <(sums "$QUEUES" "${COUNTS[@]}")
	dd if=/dev/zero of="/dev/${disks[0]}" bs=4096 count=3 oflag=direct status=none
	dd if="/dev/${disks[0]}" of=/dev/null bs=65536 count=2 iflag=direct status=none
	have_grown "5 $((3 * 4096 + 2 * 65536)) 0"
	expect_fail nvme write-uncor "/dev/${disks[0]}" &>/dev/null
	have_grown "6 $((3 * 4096 + 2 * 65536)) 1"

	remove_port "$port"
	wait_until shows_row "$HOST_QUEUES" "${controller##*/} 0 $address:4420 waiting( -){7} $nqns"
}

# More writes than the queue has transfers, from a host that has sent them all before it serves a read.
waits_are_counted() {
	target
	serve "$address"
	start_hosts
	connect 0 main 128
	expect_eq "$(sums "$QUEUES" WAITS)" 0
	host 0 io send 120 "$WRITE" 1 262144 0 0 511
	expect_host "status 0" 0 io await 120 60
	(($(sums "$QUEUES" WAITS) > 0)) || fail "none has waited: $(<"$QUEUES")"
}

rejects_are_logged() {
	local flood=() i

	target
	serve "$address"
	host_address "$address"
	for ((i = 0; i < 70; i++)); do
		flood+=(format)
	done
	mark_log
	nvme_bad_host "$from" "$address" "$NQN:main" too_deep no_reads "${flood[@]}" short_capsule >/dev/null
	expect_log "port ${port##*/}: rejecting host $from: invalid send queue size.*invalid number of inbound reads"
	# That the limit may have begun anew meanwhile is allowed for.
	(($(kernel_log | grep -c "rejecting host") <= 64)) || fail "no line was left out"
	expect_log "ending queue 1 of host $from: a capsule of 63 bytes"
	expect_log "ending queue 0 of host $from: another queue of its controller has failed"
}

# ends KIND REGEX COMMAND...: the log and the history give that reason, or the log none if it is empty.
ends() {
	on "$1"
	target
	serve "${IP[$1]}"
	attach "${IP[$1]}" nr_io_queues=1 reconnect_delay=60
	host_address "${IP[$1]}"
	mark_log
	"${@:3}"
	wait_until holds_nothing "$M"
	[ -n "$2" ] || { expect_fail log_has "ending queue"; return; }
	expect_log "port ${port##*/}: ending queue 1 of host $from: $2"
	expect_match "$(<"$DEBUGFS/rdma_cm_rs/connection_history")" "$2"
}

leave() {
	detach "$controller"
}

disable_port() {
	remove_port "$port"
}

unlink_subsystem() {
	add_subsystem second
	export_subsystem second
	rm "$port/subsystems/$NQN:main"
	defer remove_port "$port"
}

remove_device() {
	defer rdma link add "${DEVICE[rxe]}" type rxe netdev "${LINK[rxe]}"
	rdma link delete "${DEVICE[rxe]}"
}

# The kernel's host would hear of the failover too, and might leave first.
bond_is_logged() {
	local bond second device address=198.18.0.1

	target
	add_bond bond second 198.18.0.{1,2}/24
	add_rxe device "$bond"
	wait_until has_gid " 198.18.0.2 "
	serve "$address"
	start_hosts
	connect 0 main
	mark_log
	ip link set "$bond" type bond active_slave "$second"
	wait_until log_has "ending queue 1 of host 198.18.0.2: [a-z', ]*its bond has failed over"
}

# A queue's completion queue is made for its own port's srq_size, so it must not share a deeper one.
srq_size_changes() {
	local before

	target use_srq=1 srq_size=512
	expect_eq "$(cat "$PARAMETERS"/{use_srq,srq_size} "/sys/module/$H/parameters/register_always" | xargs)" "Y 512 Y"
	serve "$address"
	attach "$address" nr_io_queues=1
	expect_fail eval "echo 255 >$PARAMETERS/srq_size" 2>/dev/null
	echo 256 >"$PARAMETERS/srq_size"
	serve "${IP6[rxe]}"
	expect_row "$PORTS" "[0-9]+ $address:4420 .* 512 -"
	expect_row "$PORTS" "${port##*/} .* 256 -"
	before=$(rdma resource show srq | grep -c "\[$M]")
	attach "${IP6[rxe]}" nr_io_queues=1
	(($(rdma resource show srq | grep -c "\[$M]") > before)) || fail "it has no shared receive queue of its own"
}

open_across_unload() {
	local ports queues

	load "$M"
	exec {ports}<"$PORTS" {queues}<"$QUEUES"
	read -ru "$ports"
	rmmod "$M"
	expect_fail read -ru "$queues" 2>/dev/null
	exec {ports}<&- {queues}<&-
}

add_cores
if is_long; then add_storage_fabric rxe siw; else add_storage_fabric rxe; fi
add_subsystem main
t "both ends list each queue, count exactly, and escape a host's NQN" queues_show
t "each reject is logged with its reason, and a flood of them hides no end" rejects_are_logged
t "srq_size can be written, and holds for later ports" srq_size_changes
t "a table may stay open while the module unloads" open_across_unload
if ! is_shortest; then
	t "a port shows its device and its sizes, and a wildcard port each device that hosts use" ports_show
	t "the target counts what waits for room" waits_are_counted
	t "rxe: a host that leaves is not logged" ends rxe "" leave
	t "a disabled port's connections are logged" ends rxe "(the port is disabled|the core has deleted)" disable_port
fi
if is_long; then
	t "siw: a host that leaves is not logged" ends siw "" leave
	t "so are those of an unlinked subsystem" ends rxe "the core has deleted its controller" unlink_subsystem
	t "so are those of a removed device" ends rxe "device removed" remove_device
	t "so are those of a bond that fails over" bond_is_logged
fi
run_tests
