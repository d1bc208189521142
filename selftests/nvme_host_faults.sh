#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# nvme_rdma_rs loses no write to a fault during I/O. LONG=1 runs each test against both targets,
# with fio beside the writer.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme_own_host.sh
. "$SELFTESTS/lib/nvme_own_host.sh"

port='' controller='' disks=() address='' kind='' from='' started=''
FAILSLAB=$DEBUGFS/failslab

port_removed() {
	remove_port "$port"
	wait_until state_is connecting
	serve "$address"
	defer detach "$controller"
}

# The removal must not wait for the controller, which outlasts it.
device_removed() {
	rdma link delete "${DEVICE[$kind]}"
	wait_until state_is connecting
	rdma link add "${DEVICE[$kind]}" type "${kind/dma/rxe}" netdev "${LINK[$kind]}"
}

# killed HABIT
killed() {
	habit "${DEVICE[dma]}" "$1"
	DEADLINE=60 wait_until state_is connecting
	wait_until holds_nothing "$H"
	cure "${DEVICE[dma]}" "$1"
}

adapter_detached() {
	killed detached
}

# No command is on its way, whose failure might be the first news.
says_why() {
	serve "$address"
	join nr_io_queues=1 keep_alive_tmo=120
	mark_log
	killed detached
	expect_log "the connection has ended: the adapter reports a fatal error"
}

adapter_failed() {
	killed internal_error
}

# Only a command's timeout can tell.
packets_lost() {
	mark_log
	scoped lose_packets
	expect_log "has timed out|a request has failed|the connection has ended"
}

# survives FAULT...
survives() {
	local fault

	set_knob /sys/module/nvme_core/parameters/io_timeout "$PATIENCE"
	serve "$address"
	join keep_alive_tmo="$PATIENCE"
	start_writer
	! is_long || start_fio
	for fault; do
		echo "# $fault"
		"$fault"
		DEADLINE=90 wait_until state_is live
		await_writes
	done
	! is_long || stop_fio
	stop_writer
}

# Sets `first` and `second` to controllers of one subsystem, through the device `kind` and through rxe.
two_paths() {
	serve "$address"
	join
	first=$controller first_port=$port
	host_address "${IP[rxe]}"
	serve "$from"
	kind=rxe address=$from join
	second=$controller second_port=$port
	echo round-robin | tee /sys/class/nvme-subsystem/*/iopolicy >/dev/null
	start_writer
	defer detach "$first"
}

fails_over() {
	local first second first_port second_port

	two_paths
	remove_port "$first_port"
	controller=$first wait_until state_is connecting
	await_writes
	serve "$address"
	controller=$first wait_until state_is live
	remove_port "$second_port"
	controller=$second wait_until state_is connecting
	await_writes
	stop_writer
	detach "$first"
}

# An open multipath disk holds no transport. Its I/O goes on through the loop transport.
unloaded() {
	local ours

	defer modprobe -r nvme-loop
	modprobe nvme-loop
	serve "$address"
	join
	ours=$controller
	add_port 0.0.0.0 addr_trtype=loop
	export_subsystem main
	attach loop
	echo round-robin | tee /sys/class/nvme-subsystem/*/iopolicy >/dev/null
	start_writer
	rmmod "$H"
	[ ! -e "$ours" ] || fail "the controller is still there"
	await_writes
	modprobe "$H"
	join
	stop_writer
}

# Every allocation fails that has the host on its stack, and so also the crate's on the way of an I/O.
starve() {
	local symbols cache

	mapfile -t symbols < <(grep -E " [tT] .*\[$H\]$" /proc/kallsyms | sort)
	set_knob "$FAILSLAB/require-start" "0x${symbols[0]%% *}"
	set_knob "$FAILSLAB/require-end" "0x${symbols[-1]:0:13}fff"
	set_knob "$FAILSLAB/verbose" 0
	set_knob "$FAILSLAB/ignore-gfp-wait" N
	set_knob "$FAILSLAB/times" 1000000
	# kmemleak gives up for good if it has no memory for its own records.
	set_knob "$FAILSLAB/cache-filter" Y
	for cache in /sys/kernel/slab/{kmalloc-[0-9]*,sgpool-*}; do
		set_knob "$cache/failslab" 1
	done
	set_knob "$FAILSLAB/probability" 100
}

without_memory() {
	injects_failures
	defer rm /tmp/data
	head -c 2M /dev/urandom >/tmp/data
	serve "$address"
	join
	starve
	dd status=none if=/tmp/data of="/dev/${disks[1]}" bs=64k conv=fsync
	echo 1 >/proc/sys/vm/drop_caches
	cmp -n 2M /tmp/data "/dev/${disks[1]}"
	# Those are for long lists, which then come from the kernel's reserve.
	(($(<"$FAILSLAB/times") < 1000000)) || fail "no allocation has failed"
	start_writer
	# Nor does the end of a connection need memory. The next one does, and is tried until there is some.
	mark_log
	port_removed
	wait_until log_has "cannot connect: .*ENOMEM"
	echo 0 >"$FAILSLAB/probability"
	stop_writer
}

# Prints how many pages reclaim has taken.
reclaimed() {
	awk '/^pgsteal_(kswapd|direct) / { sum += $2 } END { print sum }' /proc/vmstat
}

# Four times as much is written as the machine has memory left, so the writer lives on what its own
# writeback frees. The target's disk takes its memory beforehand.
under_pressure() {
	local left=32 before available

	serve "$address"
	join
	mkdir -p /tmp/full
	mount -t tmpfs -o size=100% none /tmp/full
	defer umount /tmp/full
	head -c $((4 * left))M /dev/urandom >/tmp/full/data
	dd status=none if=/dev/zero of=/dev/nullb0 bs=1M count=$((4 * left)) oflag=direct
	echo 3 >/proc/sys/vm/drop_caches
	available=$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)
	fallocate -l $((available - left * 1024))K /tmp/full/ballast
	before=$(reclaimed)
	start dd status=none if=/tmp/full/data of="/dev/${disks[0]}" bs=1M conv=fsync
	writer=$started await_writes
	reset
	DEADLINE=300 wait_until ended "$started"
	succeeds "$started"
	(($(reclaimed) > before)) || fail "memory has never been short"
	cmp -n $((4 * left))M /tmp/full/data "/dev/${disks[0]}"
}

PATIENCE=3
! slow_kernel || PATIENCE=8
FAULTS=(reset port_removed device_removed)

add_cores
if is_shortest; then add_storage_fabric rxe dma; else add_storage_fabric rxe siw dma; fi
add_subsystem main
against_both rxe! "no write is lost to: ${FAULTS[*]}" survives "${FAULTS[@]}"
# On siw, nvmet-rdma hangs if its port goes during I/O, also with nvme-rdma: see docs/kernel-faults.md.
TARGET=nvmet_rdma_rs against_both siw "no write is lost to: ${FAULTS[*]}" survives "${FAULTS[@]}"
! has_control || TARGET=nvmet_rdma against_both siw "no write is lost to: reset device_removed" survives reset device_removed
! is_long || TARGET=nvmet_rdma_rs against_both siw "I/O fails over between two paths, and back" fails_over
is_long || FAULTS=()
FAULTS+=(adapter_detached)
is_shortest || FAULTS+=(adapter_failed packets_lost)
against_both dma! "no write is lost to: ${FAULTS[*]}" survives "${FAULTS[@]}"
! is_long || against_both dma "the log names an adapter's fatal error" says_why
against_both dma "I/O fails over between two paths, and back" fails_over
against_both "$(is_long && echo rxe siw) dma!" "the module unloads during I/O" unloaded
[ ! -d "$FAILSLAB" ] || against_both dma! "writeback goes on while every allocation fails" without_memory
! has_control || as_before "rxe dma" "writeback goes on while memory is full, and across a reset" under_pressure
run_tests
