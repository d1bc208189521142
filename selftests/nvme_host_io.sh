#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# nvme_rdma_rs moves verified data: every size, depth and kind of queue, and on adapters with
# real limits and habits. LONG=1 runs each test against both targets, with more I/O.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme_own_host.sh
. "$SELFTESTS/lib/nvme_own_host.sh"
# shellcheck source=selftests/lib/limits.sh
. "$SELFTESTS/lib/limits.sh"

controller='' disks=() address='' kind='' started=''

# The host's queue size and longest transfer in KiB on the adapter, where they are not 128 and LONGEST.
# That is what one bounce buffer takes, less a page.
PAGE_KIB=$(($(getconf PAGESIZE) / 1024))
LONGEST=$((256 - PAGE_KIB))
declare -A FITTED=([cxgb4_old]="128 $((31 * PAGE_KIB < LONGEST ? 31 * PAGE_KIB : LONGEST))" [tiny]="15 $LONGEST")

# vsync makes one call of many buffers, none of which starts a page.
ODD_BUFFERS=(--name=unaligned --bsrange=512-192k --iodepth=4 --size=1M --iomem_align=516 --stonewall
	     --name=vectors --ioengine=vsync --rw=write --bs=1536 --iodepth=48 --iodepth_batch=48
	     --size=144k --iomem_align=512 --stonewall)

verified() {
	serve "$address"
	join
	verify "${disks[0]}" "${JOBS[@]}"
	run_fio "${ODD_BUFFERS[@]}"
}

# Nothing but a poll takes a response from a poll queue.
polled() {
	serve "$address"
	mark_log
	join nr_io_queues=1 nr_write_queues=2 nr_poll_queues=1
	expect_log "mapped 2/1/1 default/read/poll queues"
	# One completion queue is unlike the other four. iproute2 has wrong names for the contexts.
	expect_eq "$(rdma -d resource show cq | grep -F "[$H]" | grep -o 'poll-ctx [A-Z_]*' | sort | uniq -c |
		     awk '{ print $1 }' | sort | xargs)" "1 4"
	run_fio --ioengine=io_uring --hipri --bsrange=512-64k --name=one --iodepth=1 --size=256k --stonewall \
		--name=many --iodepth=32 --size=2M --stonewall
	verify "${disks[0]}" 8192:8
}

# moves WANT dd-OPERAND...: the adapter's registrations and its segments of sends and receives.
moves() {
	local registrations

	quirks registrations "${DEVICE[dma]}"
	quirks requests "${DEVICE[dma]}"
	dd status=none count=1 "${@:2}"
	quirks registrations "${DEVICE[dma]}"
	registrations=$REPLY
	quirks requests "${DEVICE[dma]}"
	expect_eq "$registrations $REPLY" "$1" "${*:2}"
}

in_capsule() {
	local disk

	serve "$address" param_inline_data_size=4096
	join keep_alive_tmo=600
	disk=/dev/${disks[0]}
	wait_until is_scanned
	moves "0 3" if=/dev/zero of="$disk" oflag=direct bs=4096
	moves "1 2" if=/dev/zero of="$disk" oflag=direct bs=4608
	moves "1 2" if="$disk" of=/dev/null iflag=direct bs=512
	# These have their ranges in the capsule, or no data.
	dd status=none if=/dev/urandom of="/dev/${disks[1]}" oflag=direct bs=64k count=2
	blkdiscard -f -o 0 -l 64k "/dev/${disks[1]}" 2>/dev/null
	blkdiscard -f -z -o 64k -l 64k "/dev/${disks[1]}" 2>/dev/null
	cmp -n 128k /dev/zero "/dev/${disks[1]}"
}

# Whether both disks have been searched for partitions, which multipath leaves to a work item.
is_scanned() {
	local disk reads

	for disk in "${disks[@]}"; do
		read -r reads _ <"/sys/block/$disk/stat"
		((reads > 0)) && ! is_busy "$disk" || return
	done
	pause 0.5
}

file_system() {
	local sums

	serve "$address"
	join
	mkfs.ext4 -qF -E nodiscard "/dev/${disks[0]}" 32M
	mkdir -p /tmp/mounted
	mount "/dev/${disks[0]}" /tmp/mounted
	defer umount /tmp/mounted
	cp -r /src/docs /src/verbs /usr/bin/bash /tmp/mounted
	sums=$(find /tmp/mounted -type f -exec cksum {} + | sort)
	rm "$port/subsystems/$NQN:main"
	wait_until state_is connecting
	start sync -f /tmp/mounted
	pause 1
	expect_fail ended "$started"
	export_subsystem main
	succeeds "$started"
	umount /tmp/mounted
	echo 1 >/proc/sys/vm/drop_caches
	mount "/dev/${disks[0]}" /tmp/mounted
	expect_eq "$(find /tmp/mounted -type f -exec cksum {} + | sort)" "$sums"
}

fits() {
	imitate "${DEVICE[$kind]}" "$1"
	mark_log
	if [ "$1" = mthca ]; then
		expect_fail join 2>/dev/null
		expect_log "${DEVICE[$kind]} cannot register memory as a host needs"
		return
	fi
	join nr_io_queues=1
	[ "$kind" != dma ] || expect_eq "$(($(<"$controller/sqsize") + 1)) $(<"/sys/block/${disks[0]}/queue/max_hw_sectors_kb")" \
		"${FITTED[$1]:-128 $LONGEST}" "$1"
	[ "$1" != tiny ] || expect_log "the adapter reduces the queue size from 128 to 15"
	run_fio --name=deep --bs=4k --iodepth=128 --size=512k --stonewall \
		--name=long --bs=1M --size=1M --iomem_align=512 --stonewall
}

with_sets() {
	local name

	serve "$address"
	for name; do
		echo "# $name"
		scoped fits "$name"
		wait_until host_is_idle
	done
}

# as_hns HABIT...: rxe receives nothing from a link while it has another driver's id, so the target is on the same device.
as_hns() {
	local name address=${IP[dma]}

	pose dma hns
	habit "${DEVICE[dma]}" "$@"
	serve "$address"
	join
	verify "${disks[0]}" 4096:8 16384:8
	run_fio "${ODD_BUFFERS[@]}"
	for name; do
		expect_shown "${DEVICE[dma]}" "$name"
	done
}

port='' ROUNDS=1 JOBS=(512:1 4096:128 12288:64 131072:8 $((4 << 20)):1) SETS=(x722 cxgb4_old erdma mlx5 mthca tiny)
if is_long; then
	ROUNDS=2 SETS=("${!LIMITS[@]}")
	JOBS=({512,4096,12288,131072}:{1,16} {512,4096,65536}:128 $((1 << 20)):4 $((4 << 20)):{1,2})
elif is_shortest; then
	JOBS=(4096:16 8192:40 262144:1)
fi

add_cores
if is_shortest; then add_storage_fabric dma; else add_storage_fabric rxe siw dma moving; fi
add_subsystem main
against_both "rxe siw dma! moving" "fio verifies its data" verified
against_both "$(is_long && echo rxe siw) dma!" "it does so through write and poll queues" polled
against_both dma "small writes go in the capsule, and others take one registration" in_capsule
against_both "$(is_long && echo rxe siw) dma" "a mounted file system survives a reconnect" file_system
against_both dma "sizes are fitted to ${#SETS[@]} sets of limits" with_sets "${SETS[@]}"
! is_long || against_both siw "they are fitted to the limits of iWARP adapters" with_sets "${IWARP_LIMITS[@]}"
TARGET=nvmet_rdma_rs against_both dma "an adapter like hns, which allocates to map, serves" as_hns allocates_to_map repeats_keys
run_tests
