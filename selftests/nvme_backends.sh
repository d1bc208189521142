#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each backend of the NVMe target core through nvmet_rdma_rs: its data, what it leaves
# unfilled, and a queue's end while it has a command. Only the sanitizer kernel sees a
# request that is freed too early. `each` in lib/nvme_hosts.sh says what LONG=1 adds.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme_hosts.sh
. "$SELFTESTS/lib/nvme_hosts.sh"

port='' controller='' disks=() address='' from='' kind='' variant=''
ZONE_BLOCKS=8192

# The namespaces of the subsystem `all`.
DISK=1 DIRECT=2 BUFFERED=3 ZONES=4 FREEZABLE=5

# The disks of the subsystem `all` belong to a controller of the loop transport, which `passthru`
# exports too. That transport runs each command on nvmet_wq, so all of them stop while it is full.
add_backends() {
	local plain files zoned other mounted

	add_disk plain discard=1 irqmode=2
	add_disk files irqmode=2
	add_disk zoned zoned=1 zone_size=4 irqmode=2
	add_namespaces inner "$plain" "$files" "$zoned"
	load nvme_loop
	add_port 0.0.0.0 addr_trtype=loop
	export_subsystem inner
	NAMESPACES=3 attach loop nqn="$NQN:inner" keep_alive_tmo=0 nr_io_queues=1

	add_file_system mounted "/dev/${disks[1]}"
	CACHED=$mounted/buffered
	dd if=/dev/zero of="$mounted/direct" bs=1M count=1 oflag=direct status=none
	dd if=/dev/zero of="$CACHED" bs=64k count=1 oflag=direct status=none
	add_disk other
	add_file_system FROZEN "$other"
	truncate -s 1M "$FROZEN/file"
	add_namespaces all "/dev/${disks[0]} resv_enable=1" "$mounted/direct" "$CACHED buffered_io=1" \
		"/dev/${disks[2]}" "$FROZEN/file"
	add_namespaces passthru
	# The kernel's host would otherwise take its namespaces for duplicates.
	configure "$NVMET/subsystems/$NQN:passthru/passthru" device_path="/dev/${controller##*/}" \
		clear_ids=1 enable=1
}

serve_all() {
	add_port "$address"
	export_subsystem all passthru
	start_hosts
}

# reserve HOST OPCODE CDW10 KEY OTHER_KEY: sends a reservation command.
reserve() {
	host "$1" io put 0 "$4"
	host "$1" io put 8 "$5"
	host "$1" io send 1 "$2" "$DISK" +16 "$3"
}

# register HOST: with the key HOST, in the place of any that it had.
register() {
	reserve "$1" "$REGISTER" $((1 | 8)) 0 0
	host "$1" io await 1 60
	reserve "$1" "$REGISTER" 0 0 "$1"
	expect_host "status 0" "$1" io await 1 60
}

reset_zones() {
	execute "$1" io "$ZONE_SEND" "$ZONES" 0 0 0 0 $((4 | 1 << 8))
}

zones() {
	local len seed block=$ZONE_BLOCKS

	reset_zones 1
	# Up to eight pages, the backend would use the bio in the request.
	for len in +512 +4096 512 4096 12800 32768 36864 65536; do
		seed=$RANDOM
		host 1 io pattern "$seed" "$len"
		transfer 1 "$APPEND" "$ZONES" "$len" "$ZONE_BLOCKS"
		host 1 io fill 0
		transfer 1 "$READ" "$ZONES" $((len)) "$block"
		expect_host 0 1 io check "$seed" "$len"
		block=$((block + len / 512))
	done
	# The second descriptor has the write pointer of the second zone.
	execute 1 io "$ZONE_RECEIVE" "$ZONES" 4096 0 0 1023 $((1 << 16))
	expect_host "$block" 1 io get $((128 + 24)) 8
}

# discards NSID BLOCK_SIZE: after a discard, and after Write Zeroes, the blocks read as zeros.
discards() {
	local blocks=$((65536 / $2)) how

	for how in discard zero; do
		round_trip 1 "$WRITE" "$1" 65536 0 "$2"
		if [ "$how" = discard ]; then
			send_discards 1 1 "$1" "$blocks"
		else
			host 1 io send 1 "$ZERO" "$1" 0 0 0 $((blocks - 1))
		fi
		expect_host "status 0" 1 io await 1 60
		transfer 1 "$READ" "$1" 65536 0 "$2"
		expect_host 0 1 io nonzero 0 65536
	done
}

reservations() {
	connect 2 all
	register 1
	# Write Exclusive, and at the end Unregister, which releases it.
	reserve 1 "$ACQUIRE" $((1 << 8)) 1 0
	expect_host "status 0" 1 io await 1 60
	host 2 io send 1 "$WRITE" "$DISK" +512
	expect_host "status 83" 2 io await 1 60
	round_trip 1 "$WRITE" "$DISK" +512
	reserve 1 "$REGISTER" 1 1 0
	expect_host "status 0" 1 io await 1 60
	round_trip 2 "$WRITE" "$DISK" +512
}

data() {
	local len

	serve_all
	connect 1 all
	connect 3 passthru
	for len in +4096 8192 262144; do
		round_trip 1 "$WRITE" "$DIRECT" "$len" 0 4096
		round_trip 3 "$WRITE" 1 "$len"
	done
	execute 1 io "$FLUSH" "$DIRECT" 0
	# Each completes from the backend's work item, and the next takes its place.
	for len in {1..20}; do
		execute 3 admin "$IDENTIFY" 0 4096 1
	done
	zones
	discards "$DISK" 512
	discards "$FREEZABLE" 4096
	reservations
}

# expect_zeros FROM TO OPCODE NSID LEN [CDW10...]: in that part of what a command sends to host 1.
expect_zeros() {
	host 1 io fill 0xff
	execute 1 io "${@:3}"
	expect_host 0 1 io nonzero "$1" "$2"
}

# A disk without memory fills nothing of a read, and a Reservation Report only what is asked for.
leftovers() {
	local hollow len second=$NVMET/subsystems/$NQN:main/namespaces/2

	add_disk hollow memory_backed=0
	add_namespaces main /dev/nullb0 "/dev/nullb0 resv_enable=1" "$hollow"
	serve "$address"
	start_hosts
	connect 1 main
	for len in 4096 65536; do
		round_trip 1 "$WRITE" 1 "$len"
		reads 1 "$len"
		expect_zeros 64 "$len" "$REPORT" 2 "$len" 15 1
		reads 2 "$len"
		expect_zeros 64 "$len" "$REPORT" 2 "$len" 15 1
		reads 1 "$len"
		expect_zeros 0 "$len" "$READ" 3 "$len" 0 0 $((len / 512 - 1))
		host 1 io pattern 1 "$len"
		transfer 1 "$WRITE" 3 "$len"
		expect_zeros 0 "$len" "$READ" 3 "$len" 0 0 $((len / 512 - 1))
	done
	# The second namespace gets another disk.
	reads 2 4096
	configure "$second" enable=0 device_path="$hollow" enable=1
	defer configure "$second" enable=0
	expect_zeros 0 4096 "$READ" 2 4096 0 0 7
}

# reads NSID LEN: leaves the namespace's bytes in every buffer that the next command could get.
reads() {
	local i

	for ((i = 0; i < 20; i++)); do
		transfer 1 "$READ" "$1" "$2"
	done
}

# With a long round trip, a write's data is still on its way when the other two commands arrive.
# nvmet-rdma would wait for ever. The qdisc comes and goes only while rxe has no CM message to send.
preempts_own_write() {
	tc qdisc add dev "${LINK[$kind]}" root netem
	defer tc qdisc delete dev "${LINK[$kind]}" root
	defer wait_until target_is_idle
	serve_all
	connect 1 all
	register 1
	tc qdisc change dev "${LINK[$kind]}" root netem delay 200ms
	host 1 io send 1 "$WRITE" "$DISK" 8192 0 0 15
	reserve 1 "$ACQUIRE" $((2 | 1 << 8)) 1 1
	reserve 1 "$REGISTER" 0 0 1
	expect_host "status 0" 1 io await 3 20
	round_trip 1 "$WRITE" "$DISK" 8192
}

# end_queues leave|unlink HOST...
end_queues() {
	local id

	[ "$1" = leave ] || rm "$port"/subsystems/*
	for id in "${@:2}"; do
		[ "$1" = leave ] || expect_host disconnected "$id" io await 1 60
		host "$id" io leave
	done
}

# slow_append leave|unlink: the backend uses the request after it has completed it.
slow_append() {
	local zoned

	add_slow_disk zoned 2
	add_namespaces main "$zoned"
	serve "$address"
	start_hosts
	connect 1 main
	host 1 io send 1 "$APPEND" 1 +4096 0 0 7
	host 1 io send 1 "$APPEND" 1 16384 0 0 31
	wait_until is_busy "$zoned"
	[ "$1" = leave ] || rm "$port"/subsystems/*
	host 1 io leave
}

# has_all HOST admin|io: the core has had every command, and has answered none. A queue starts them
# in order, and fails this one at once.
has_all() {
	host "$1" "$2" send 1 0x0f 0xfffe 0
	host "$1" "$2" await 1 60
	expect_match "$REPLY" '^status (1|b)$' "host $1"
	expect_host kept "$1" "$2" await 1 0
}

# in_every_backend leave|unlink
in_every_backend() {
	local id

	serve_all
	for id in 1 2 3; do
		connect "$id" all 32
	done
	connect 4 passthru
	register 2
	register 3
	reset_zones 1
	dd if="$CACHED" iflag=nocache count=0 status=none

	# One discard fills nvmet_wq. The limit is restored before the thaw, so that the discard ends
	# after that: until an item has, the workqueue starts no new one (see modules/wq_raised).
	freeze "$FROZEN"
	set_knob "$CORE_WORKERS" 1
	send_discards 1 1 "$FREEZABLE" 1
	has_all 1 io

	host 1 io send 1 "$READ" "$DISK" 4096 0 0 7
	host 1 io send 1 "$READ" "$DISK" 65536 0 0 127
	host 1 io send 1 "$WRITE" "$DISK" +4096 0 0 7
	host 1 io send 1 "$ZERO" "$DISK" 0 0 0 7
	send_discards 1 1 "$DISK" 8
	host 1 io send 1 "$READ" "$DIRECT" 65536 0 0 15
	host 1 io send 1 "$READ" "$BUFFERED" 8192 0 0 1
	host 1 io send 1 "$FLUSH" "$BUFFERED" 0
	host 1 io send 1 "$ZERO" "$FREEZABLE" 0
	host 1 io send 1 "$APPEND" "$ZONES" +4096 0 0 7
	host 1 io send 1 "$ZONE_SEND" "$ZONES" 0 "$ZONE_BLOCKS" 0 0 2
	host 1 io send 1 "$ZONE_RECEIVE" "$ZONES" 4096 0 0 1023 $((1 << 16))
	has_all 1 io
	host 1 admin send 1 "$ASYNC_EVENT" 0 0
	has_all 1 admin
	host 2 io send 1 "$READ" "$DISK" 512
	has_all 2 io
	# Preempt and Abort waits for that read. With nvmet-rdma nothing keeps the core from freeing
	# the other host's controller under it.
	[ "$variant" = theirs ] || reserve 3 "$ACQUIRE" $((2 | 1 << 8)) 3 2
	has_all 3 io
	host 4 io send 1 "$READ" 1 65536 0 0 127
	has_all 4 io
	host 4 admin send 1 "$IDENTIFY" 0 4096 1
	has_all 4 admin

	end_queues "$1" 1 2 3 4
	[ "$variant" = theirs ] || wait_until has_no_connection
}

has_no_connection() {
	! shows qp "\[$M\]"
}

passes_through() {
	add_port "$address"
	export_subsystem passthru
	NAMESPACES=3 attach "$address" nqn="$NQN:passthru" hostnqn="$NQN:other" hostid="${HOST_ID%1}2"
	verify "${disks[0]}" 4096:8 262144:2
}

authenticates() {
	local subsystem=$NVMET/subsystems/$NQN:main host=$NVMET/hosts/$HOST_NQN

	defer rmdir "$host"
	mkdir "$host"
	configure "$host" dhchap_key="$HOST_KEY" dhchap_ctrl_key="$TARGET_KEY"
	add_subsystem main
	configure "$subsystem" attr_allow_any_host=0
	defer rm "$subsystem/allowed_hosts/$HOST_NQN"
	ln -s "$host" "$subsystem/allowed_hosts"
	serve "$address"
	expect_fail attach "$address" 2>/dev/null
	mark_log
	attach "$address" dhchap_secret="$HOST_KEY" dhchap_ctrl_secret="$TARGET_KEY"
	expect_log "qid 0: authenticated with hash"
	verify "${disks[0]}" 8192:4
}

names_its_host() {
	serve_all
	connect 1 all
	host_address "$address"
	expect_eq "$(cat "$DEBUGFS/nvmet/$NQN:all"/ctrl*/host_traddr)" "$from"
}

add_cores
add_storage_fabric rxe dma
add_backends
each "ours shared! theirs" "zones, files, passthru, discards and reservations give the right data" data
each "ours! shared theirs" "a host gets no byte of an earlier command" leftovers
each "ours! shared" "reservation commands that overtake a write do not wait for each other" preempts_own_write
each "ours! theirs" "the host leaves during a Zone Append" slow_append leave
each "shared! theirs" "the port goes during a Zone Append" slow_append unlink
each "ours shared! theirs" "the hosts leave with a command in every backend" in_every_backend leave
each "ours! shared theirs" "the port goes with a command in every backend" in_every_backend unlink
each "ours theirs" "the kernel's host uses a passthru controller" passes_through
each "ours! theirs" "the kernel's host and the target authenticate each other" authenticates
# Debian's kernel has no such file.
[ ! -d "$DEBUGFS/nvmet" ] || each ours! "the core learns a controller's host address" names_its_host
run_tests
