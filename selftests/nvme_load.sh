#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# nvmet_rdma_rs under many hosts and stalled backends: who waits for whom, and the order of
# responses. LONG=1 adds its memory, and what `each` in lib/nvme_hosts.sh says.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme_hosts.sh
. "$SELFTESTS/lib/nvme_hosts.sh"

port='' address='' from='' variant=''

writes_of() {
	read -r _ _ _ _ REPLY _ <"/sys/block/${1#/dev/}/stat"
}

# Hosts 1 to 5 fill nvmet_wq with discards to a frozen file system. Host 6 has a healthy disk through
# another port, in a subsystem with room for one controller. Host 7 shows that the workqueue is full.
full_workqueue() {
	local disk mounted other id writes

	add_disk disk
	add_file_system mounted "$disk"
	truncate -s 1M "$mounted/file"
	add_namespaces frozen "$mounted/file"
	add_subsystem main
	add_subsystem spare
	configure "$NVMET/subsystems/$NQN:main" attr_cntlid_min=777 attr_cntlid_max=777
	add_port "$address" param_max_queue_size=256
	export_subsystem frozen
	add_address 1
	serve "$other"
	export_subsystem spare
	# The sanitizers make each of a thousand workers dear.
	! slow_kernel || set_knob "$CORE_WORKERS" 16
	start_hosts
	connect 6 main 16 "$other"
	connect 7 spare 16 "$other"
	freeze "$mounted"
	for id in {1..5}; do
		connect "$id" frozen 256
		send_discards "$id" "$DISCARDS" 1 1
		host "$id" io send 1 "$READ" 99 0
		expect_host "status b" "$id" io await 1 60
	done
	# A file's flush goes there too.
	host 7 io send 1 "$FLUSH" 2 0
	expect_host kept 7 io await 1 2

	round_trip 6 "$WRITE" 1 8192
	if [ "$variant" != theirs ]; then
		host 6 io leave
		wait_until try_connect 6 main 16 "$other"
	fi
	rm "$port/subsystems/$NQN:main"
	writes_of nullb0
	writes=$REPLY
	host 6 io send 1 "$WRITE" 1 +4096 0 0 7
	expect_host disconnected 6 io await 1 10
	expect_host kept 7 io await 1 0
	thaw
	expect_host "status 0" 7 io await 1 60
	writes_of nullb0
	expect_eq "$REPLY" "$writes" "the writes of the fenced host's disk"
}

# A disk that has no tag left holds up whoever submits to it. nvmet-rdma does so from the handler
# of a completion queue that hosts share.
full_disk() {
	local disk block

	add_slow_disk disk 3 hw_queue_depth=1 submit_queues=1 no_sched=1
	add_namespaces main "$disk" /dev/nullb0
	serve "$address"
	start_hosts
	connect 1 main
	connect 2 main
	for block in 0 100 200; do
		host 1 io send 1 "$READ" 1 512 "$block"
	done
	wait_until is_busy "$disk"
	pause 0.5
	transfer 2 "$READ" 2 8192
	# The third read gets its tag when the second is done.
	if [ "$variant" = theirs ]; then
		expect_host "status 0" 1 io await 1 0
	else
		expect_host kept 1 io await 2 0
	fi
}

# in_order DISK DEPTH SMALL LARGE
in_order() {
	add_namespaces main "$1"
	serve "$address"
	start_hosts
	connect 1 main "$2"
	host 1 io reads "$READS" 1 "$3" "$4" 50
	expect_eq "${REPLY% *}" 0 "responses out of order"
}

# This disk completes in the task that submits. nvmet-rdma keeps the order only then.
in_order_at_once() {
	local disk

	add_disk disk irqmode=0
	in_order "$disk" "$@"
}

# The requests come faster than the adapter makes queue pairs. They come from two devices, as ib_mad
# lets one have only 128 unanswered. The bounce buffers are too few for data in so many capsules.
storm() {
	local paths=() kind

	habit "${DEVICE[dma]}" slow_commands
	add_subsystem main
	serve 0.0.0.0 param_inline_data_size=0
	ulimit -n 4096
	start_hosts
	for kind in rxe dma; do
		host_address "${IP[$kind]}"
		paths+=("$from" "${IP[$kind]}")
	done
	expect_host 0 storm "$STORM" "${paths[@]}"
	expect_shown "${DEVICE[dma]}" slow_commands
}

# It has a header, the discovery subsystem, `main` and the referrals.
long_log() {
	local id len=$((1025 * 1024))

	add_subsystem main
	serve "$address"
	defer rmdir "$port"/referrals/{1..1022}
	mkdir "$port"/referrals/{1..1022}
	for id in {1..1022}; do
		configure "$port/referrals/$id" addr_portid="$id" enable=1
	done
	start_hosts
	connect 1 nqn.2014-08.org.nvmexpress.discovery 0
	host 1 admin fill 0xff
	execute 1 admin "$GET_LOG" 0 "$len" $((0x70 | (len / 4 - 1) % 65536 << 16)) $((len / 4 - 1 >> 16))
	expect_host 1024 1 admin get 8 8
	for id in 1 1021 1022; do
		expect_host "$id" 1 admin get $(((id + 2) * 1024 + 4)) 2
	done
}

# Prints the most KiB that a full queue of small reads, with a few large ones, takes.
mixed_load() {
	local disk before

	add_slow_disk disk 2 memory_backed=0 hw_queue_depth=1024
	add_namespaces main "$disk"
	serve "$address" param_max_queue_size=256
	start_hosts
	host memory
	before=$REPLY
	connect 1 main 256
	host 1 io reads 1280 1 8192 "$LARGE" 7
	echo $((${REPLY#* } - before))
}

# Prints the KiB of a small controller on each of 16 ports that share their device's receives.
many_ports() {
	local id before other

	unload "$M"
	modprobe "$M" use_srq=1
	add_subsystem main
	start_hosts
	host memory
	before=$REPLY
	for ((id = 1; id <= PORTS; id++)); do
		add_address "$id"
		serve "$other"
		connect "$id" main 8 "$other"
	done
	host memory
	echo $((REPLY - before))
}

# at_most_twice FUNCTION: of what it prints for nvmet-rdma.
at_most_twice() {
	local ours theirs

	theirs=$(scoped against theirs "$1")
	ours=$(scoped against ours "$1")
	echo "# $ours KiB, and $theirs KiB with nvmet-rdma"
	((ours > 0 && ours <= 2 * theirs)) || fail "that is more than twice as much"
}

DISCARDS=250 READS=1500 STORM=$((32 * 17)) LARGE=$((1 << 20)) PORTS=16
! slow_kernel || DISCARDS=60 READS=300 STORM=$((12 * 17)) LARGE=$((1 << 19)) PORTS=6

add_cores
add_storage_fabric rxe dma
each "ours shared! theirs" "a full nvmet_wq holds up neither a healthy host nor its fencing" full_workqueue
each "ours $(is_long && echo shared)" "a disk without a free tag holds up no other host" full_disk
each theirs "there it holds up another host, as the manual says" full_disk
each "ours shared theirs" "responses of mixed sizes keep the order of their SQHD" in_order_at_once 16 512 8192
each "ours theirs" "so do those that wait for room" in_order_at_once 128 512 16384
each ours! "and those that complete on several CPUs" in_order /dev/nullb0 128 512 16384
each "ours theirs" "no request of a reconnect storm is rejected" storm
each "ours shared theirs" "a discovery log above 1 MiB is served in one command" long_log
if is_long; then
	t "a mixed load takes at most twice the memory of nvmet-rdma" at_most_twice mixed_load
	t "so do many ports with shared receive queues" at_most_twice many_ports
fi
run_tests
