# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The parts own_host and latency: nvme-rdma and then nvme_rdma_rs, against nvmet-rdma.

# shellcheck source=selftests/lib/nvme_own_host.sh
. "$SELFTESTS/lib/nvme_own_host.sh"

HOST_MODULES=(nvme_rdma nvme_rdma_rs)
address='' disks=()

HOST_TRANSPORT='^(nvme_rdma|nvme_rdma_rs|rdma_cm_rs):'

# The meter's guest has no bounce buffers to count.
bounce_slots() {
	printf -v "$1" 0
}

# host_loads NAME
host_loads() {
	serve "$address"
	join keep_alive_tmo=600
	meter_loads "$1" --iomem=mmap:/tmp/buffers
}

# host_row SHARE KIND OWNERS GOAL
host_row() {
	local load name count theirs ours

	for load in "${LOADS[@]}"; do
		name=${load%:*} count=${load##*:}
		theirs=$(owned "nvme_rdma-$2-${load//:/-}" "$3")
		ours=$(owned "nvme_rdma_rs-$2-${load//:/-}" "$3")
		row "host/$1/${name//:/_}" 1 "$theirs / $count" "$ours / $count" "$theirs / $ours" "$4"
	done
}

own_host() {
	local kind module

	load rdma_rs_quirks prefix=quirky direct=1
	add_cores
	add_storage_fabric rxe dma
	add_subsystem main
	dd if=/dev/zero of=/dev/nullb0 bs=1M count=8 oflag=direct status=none
	# Both hosts get the same pages. They are allocated in random order, so that each is a segment.
	fio --output=/tmp/fio --name=/tmp/buffers --filename=/tmp/buffers --rw=randwrite --size=2M --fallocate=none
	for kind in dma rxe; do
		for module in "${HOST_MODULES[@]}"; do
			scoped between "$module" nvmet_rdma "$kind" host_loads "$module-$kind"
		done
	done
	host_row transport dma "$HOST_TRANSPORT" 0.83
	host_row guest_with_dma dma . -
	host_row guest rxe . 0.98
}

# Prints the longest wait of each load in microseconds: the median of three runs of two seconds.
longest_waits() {
	local pattern bytes

	serve "$address"
	join keep_alive_tmo=600
	for bytes in 4096 131072; do
		for pattern in randread randwrite; do
			for _ in 1 2 3; do
				fio --minimal --thread --filename="/dev/${disks[0]}" --direct=1 --ioengine=libaio --name=deep \
					--size=32M --norandommap --rw=$pattern --bs=$bytes --iodepth=120 --time_based --runtime=2 |
					awk -F ';' '{ print $39 + $80 }'
			done | sort -n | sed -n "2s/^/${pattern}_$bytes /p"
		done
	done
}

latency() {
	local kind name theirs ours

	add_cores
	add_storage_fabric rxe siw
	add_subsystem main
	for kind in rxe siw; do
		theirs=$(scoped between nvme_rdma nvmet_rdma $kind longest_waits)
		ours=$(scoped between nvme_rdma_rs nvmet_rdma $kind longest_waits)
		while read -r name theirs _ ours; do
			row "host/worst_ms/$kind/$name" 120 "$theirs / 1000" "$ours / 1000" "$theirs / $ours" 0.5
		done < <(paste <(echo "$theirs") <(echo "$ours"))
	done
}
