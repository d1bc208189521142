# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The parts nvme and queues: the kernel's host on rxe, against nvmet-rdma and then nvmet_rdma_rs.

# shellcheck source=selftests/lib/nvme.sh
. "$SELFTESTS/lib/nvme.sh"

TARGETS=(nvmet_rdma nvmet_rdma_rs)
port='' controller='' disks=()

# PATTERN:BYTES:DEPTH:I/OS
LOADS=(rand{read,write}:4096:{1,32}:2048 rand{read,write}:131072:8:256)

# How many times ours the instructions of nvmet-rdma's transport are to be.
declare -A GOALS=([randread:4096]=2 [randwrite:4096]=0.67 [randread:131072]=5.2 [randwrite:131072]=5.2)

# nvmet-rdma has the core allocate its buffers.
TRANSPORT='^(nvmet_rdma|nvmet_rdma_rs|rdma_cm_rs):|^nvmet:nvmet_req_(alloc|free)_sgls'

# The link carries the largest packets of RoCE, as a storage network does.
add_storage_link() {
	local link

	load rdma_cm_rs
	add_dummy link 192.0.2.{1,2}/24
	ip link set "$link" mtu 9000
	add_rxe RXE "$link"
	settle
}

# meter_loads NAME [FIO_OPTION...]: leaves a profile of each on the first disk. The options are for the
# long transfers. fio switches the meter, so its start is not counted.
meter_loads() {
	local load pattern bytes depth count jobs=()

	share_symbols
	echo "echo 2 >$SWITCH" >/tmp/on
	echo "echo 0 >$SWITCH; mv $METER/result $METER/\$1" >/tmp/off
	for load in "${LOADS[@]}"; do
		IFS=: read -r pattern bytes depth count <<<"$load"
		jobs+=(--name="$load" --stonewall --rw="$pattern" --bs="$bytes" --iodepth="$depth"
		       --io_size=$((bytes * count)) --exec_prerun="sh /tmp/on"
		       --exec_postrun="sh /tmp/off $1-${load//:/-}")
		((bytes == 4096)) || jobs+=("${@:2}")
	done
	env -C /tmp fio --output=fio --thread --filename="/dev/${disks[0]}" --direct=1 --ioengine=libaio \
		--size=8M --norandommap --gtod_reduce=1 "${jobs[@]}"
}

# run_loads TARGET
run_loads() {
	load "$1"
	serve 192.0.2.1
	attach 192.0.2.1
	meter_loads "$1"
}

nvme() {
	local target load name count each theirs ours share goal

	add_storage_link
	H=nvme_rdma add_cores
	add_subsystem main
	dd if=/dev/zero of=/dev/nullb0 bs=1M count=8 oflag=direct status=none
	for target in "${TARGETS[@]}"; do
		scoped run_loads "$target"
	done
	for load in "${LOADS[@]}"; do
		name=${load%:*} count=${load##*:} each=${load//:/-}
		for share in guest transport; do
			goal=(. 1)
			[ $share = guest ] || goal=("$TRANSPORT" "${GOALS[${name%:*}]}")
			theirs=$(owned "nvmet_rdma-$each" "${goal[0]}")
			ours=$(owned "nvmet_rdma_rs-$each" "${goal[0]}")
			row "nvme/$share/${name//:/_}" 1 "$theirs / $count" "$ours / $count" "$theirs / $ours" "${goal[1]}"
		done
	done
}

# controllers TARGET: prints the bytes that each of 16 takes, on both ends, once its queue has been full.
controllers() {
	local i before files=''

	load "$1"
	add_port 192.0.2.1
	for i in {1..16}; do
		export_subsystem "s$i"
	done
	before=$(free_bytes)
	for i in {1..16}; do
		attach 192.0.2.1 nqn="$NQN:s$i" queue_size=128
		files+=${files:+:}/dev/${disks[0]}
	done
	fio --output=/tmp/fio --thread --filename="$files" --file_service_type=sequential --direct=1 \
		--ioengine=libaio --iodepth=128 --name=fill --rw=read --bs=4k --filesize=1M --size=16M
	pause 2
	echo $(((before - $(free_bytes)) / 16))
}

queues() {
	local i theirs ours

	add_storage_link
	# The disk is slow enough to have every command at once.
	H=nvme_rdma add_cores completion_nsec=50000000 hw_queue_depth=256
	for i in {1..16}; do
		add_subsystem "s$i"
	done
	theirs=$(scoped controllers nvmet_rdma)
	ours=$(scoped controllers nvmet_rdma_rs)
	row nvme/kib_of_a_controller 128 "$theirs / 1024" "$ours / 1024" "$theirs / $ours" 1
}
