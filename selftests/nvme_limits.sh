#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# nvmet_rdma_rs on devices with the limits of real adapters, and param_pi_enable.
# `each` in lib/nvme_hosts.sh says what LONG=1 adds.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme_hosts.sh
. "$SELFTESTS/lib/nvme_hosts.sh"
# shellcheck source=selftests/lib/limits.sh
. "$SELFTESTS/lib/limits.sh"

port='' controller='' disks=() address='' kind='' variant=''

# Our in-capsule size, MDTS and queue depth on the adapter, where they are not the port's 16384, 8
# and 128. The adapter is no iWARP device, so a read has no more segments than max_sge_rd.
declare -A FITTED=(
	[x722]="8192 5 128" [cxgb4]="12288 7 128" [cxgb4_old]="12288 7 128" [erdma]="0 7 128"
	[qedr]="12288 8 128" [tiny]="4096 4 46"
)

# Sets `capsule`, `mdts` and `depth` to what host 1's controller reports.
identify() {
	execute 1 admin "$IDENTIFY" 0 4096 1
	host 1 admin get 1792 4
	capsule=$((REPLY * 16 - 64))
	host 1 admin get 536 4
	expect_eq $((REPLY >> 20 & 1)) $((capsule > 0)) "whether it takes data in a capsule"
	host 1 admin get 77 1
	mdts=$REPLY
	host 1 admin get 514 2
	depth=$REPLY
}

# moves_data SET: as much as the controller says that it takes, in each way.
moves_data() {
	local capsule mdts depth len

	imitate "${DEVICE[$kind]}" "$1"
	serve "$address" param_inline_data_size=16384
	start_hosts
	connect 1 main 0
	identify
	[[ $kind != dma ]] || expect_eq "$capsule $mdts $depth" "${FITTED[$1]:-16384 8 128}" "$1"
	connect 1 main "$depth"
	((capsule == 0)) || round_trip 1 "$WRITE" 1 "+$capsule"
	# A passthru controller reports an MDTS of its own, which can be above ours.
	for len in 512 4096 20480 "$LONGEST"; do
		round_trip 1 "$WRITE" 1 "$len"
	done
	# More transfers than there is room for.
	host 1 io send $((depth - 1)) "$WRITE" 1 8192 0 0 15
	expect_host "status 0" 1 io await $((depth - 1)) 60
	host 1 io reads "$depth" 1 512 8192 50
	host 1 io leave
	wait_until target_is_idle
}

# with_sets KIND SET...
with_sets() {
	local kind=$1 address=${IP[$1]} name

	on "$kind"
	for name in "${@:2}"; do
		echo "# $name"
		scoped moves_data "$name"
	done
}

# kernel_host KIND SET
kernel_host() {
	on "$1"
	imitate "${DEVICE[$1]}" "$2"
	serve "${IP[$1]}"
	attach "${IP[$1]}"
	verify "${disks[0]}" 4096:16 8192:40 $((1 << 20)):1
}

# The hosts of one port come through two devices, of which one takes no data in a capsule.
wildcard() {
	local capsule mdts depth address reduced

	imitate "${DEVICE[dma]}" erdma
	serve 0.0.0.0
	start_hosts
	mark_log
	for address in "${IP[rxe]}" "${IP[dma]}" "${IP[rxe]}" "${IP[dma]}"; do
		connect 1 main
		identify
		if [ "$address" = "${IP[dma]}" ]; then
			expect_eq "$capsule $mdts" "0 7"
			round_trip 1 "$WRITE" 1 4096
		else
			expect_eq "$capsule $mdts" "4096 8"
			round_trip 1 "$WRITE" 1 +4096
		fi
	done
	reduced=$(kernel_log | sed -n 's/.*port [0-9]*: \(.* reduces param_inline\)/\1/p')
	expect_eq "$reduced" "${DEVICE[dma]} reduces param_inline_data_size from 4096 to 0"
}

# Each takes what it has advertised from the receives that they share.
two_capsule_sizes() {
	local other id

	serve "$address" param_inline_data_size=512
	add_address 1
	serve "$other" param_inline_data_size=16384
	start_hosts
	for id in 1 2 3; do
		connect "$id" main
		connect "1$id" main 16 "$other"
	done
	for id in 1 2 3; do
		round_trip "$id" "$WRITE" 1 +512
		round_trip "1$id" "$WRITE" 1 +16384
	done
}

ignores_protection() {
	mark_log
	set_knob "$NVMET/subsystems/$NQN:main/attr_pi_enable" 1
	serve "$address" param_pi_enable=1
	start_hosts
	connect 1 main
	round_trip 1 "$WRITE" 1 +4096
	expect_log "param_pi_enable is ignored: ${DEVICE[$kind]}|T10-PI is not supported by device"
	expect_fail log_has "T10-PI is enabled"
}

refuses_protection() {
	set_limit "${DEVICE[dma]}" integrity 1
	add_port "${IP[dma]}" param_pi_enable=1
	mark_log
	expect_fail export_subsystem main 2>/dev/null
	expect_log "param_pi_enable is refused: .* ${DEVICE[dma]}"

	serve 0.0.0.0 param_pi_enable=1
	start_hosts
	address=${IP[rxe]} connect 1 main
	address=${IP[dma]} expect_fail try_connect 2 main
	expect_eq "$REPLY" "rejected 6"
	expect_row "$PORTS" "${port##*/} 0.0.0.0:4420 rejecting ${DEVICE[dma]}( -){5} param_pi_enable is refused"
	rm "$port"/subsystems/*
	expect_eq "$(<"$port/param_pi_enable")" 1 "the operator's setting"
}

LONGEST=$((1 << 20)) SETS=("${!LIMITS[@]}")
IWARP_SETS=("${IWARP_LIMITS[@]}")
is_long || IWARP_SETS=(cxgb4 erdma)
! is_shortest || SETS=(x722 mlx5 tiny)
! slow_kernel || LONGEST=$((132 << 10))

add_cores
if is_shortest; then add_storage_fabric dma; else add_storage_fabric rxe siw dma; fi
add_subsystem main
each "ours shared!" "verified data moves with ${#SETS[@]} sets of limits" with_sets dma "${SETS[@]}"
# Where a read has one segment and no region, nvmet-rdma's count of requests wraps. No adapter is so.
each theirs "verified data moves with the limits of RoCE adapters" with_sets rxe "${ROCE_LIMITS[@]}"
each "ours theirs" "verified data moves on siw with the limits of iWARP adapters" with_sets siw "${IWARP_SETS[@]}"
for name in x722 erdma; do
	each "ours theirs" "the kernel's host verifies its data with the limits of $name" kernel_host siw "$name"
done
each shared "the kernel's host verifies its data with the least limits" kernel_host dma tiny
each "ours shared" "a wildcard port fits each device, and logs that once" wildcard
each shared "ports with two sizes of capsule share a device" two_capsule_sizes
each "ours theirs" "param_pi_enable is ignored on a device without protection" ignores_protection
each ours "it is refused on a device with protection" refuses_protection
run_tests
