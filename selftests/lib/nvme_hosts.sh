# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs one test against both NVMe targets, and steers the hosts of nvme_host.c.

# shellcheck source=selftests/lib/nvme.sh
. "$SELFTESTS/lib/nvme.sh"

# shellcheck disable=SC2034 # The test scripts use these.
declare -r FLUSH=0x00 WRITE=0x01 READ=0x02 ZERO=0x08 DISCARD=0x09 GET_LOG=0x02 IDENTIFY=0x06 \
	ASYNC_EVENT=0x0c REGISTER=0x0d REPORT=0x0e ACQUIRE=0x11 ZONE_SEND=0x79 ZONE_RECEIVE=0x7a APPEND=0x7d

# against ours|shared|theirs COMMAND...: runs COMMAND with that target, which is in `variant`, on
# the device `kind` at `address`. `shared` is ours with shared receive queues on the adapter.
# nvmet-rdma stays on plain rxe, as it syncs too little for the adapter's bounce buffers.
against() {
	local variant=$1 kind=rxe address parameters=()

	case $variant in
	shared) kind=dma parameters=(use_srq=1 srq_size=256) ;;
	theirs) local M=nvmet_rdma ;;
	esac
	address=${IP[$kind]}
	target "${parameters[@]}"
	"${@:2}"
}

# each "VARIANT[!]..." SENTENCE COMMAND...: registers a test against each. The short form of the
# sanitizer kernel has only those with `!`. nvmet-rdma is the control in the long form, as no change
# of ours alters what it does, and only without the sanitizers, which would find its own faults.
each() {
	local variant
	local -A names=([ours]=nvmet_rdma_rs [shared]="nvmet_rdma_rs with use_srq" [theirs]=nvmet-rdma)

	for variant in $1; do
		[[ $variant == *! ]] || ! is_shortest || continue
		[ "$variant" != theirs ] || has_control || continue
		t "${names[${variant%!}]}: $2" against "${variant%!}" "${@:3}"
	done
}

# add_storage_fabric KIND...: as add_fabric, with the largest packets of RoCE, which are quicker.
add_storage_fabric() {
	add_fabric "$@"
	printf 'link set %s mtu 9000\n' "${LINK[@]}" "${NEAR[@]}" | ip -batch -
}

# add_address N: sets `other` to one more address of the target's device.
add_address() {
	other=${address%1}$((100 + $1))
	defer ip address delete "$other/24" dev "${LINK[$kind]}"
	ip -batch - <<-EOF
		address add $other/24 dev ${LINK[$kind]}
		neighbour replace $other lladdr $(<"/sys/class/net/${LINK[$kind]}/address") dev ${NEAR[$kind]}
	EOF
	wait_until has_gid " $other "
}

# Starts nvme_host until the test ends, when its hosts leave.
start_hosts() {
	coproc HOSTS { exec nvme_host 2>&1; }
	# shellcheck disable=SC2153 # coproc sets it.
	defer dismiss "$HOSTS_PID"
	exec {_to_hosts}>&"${HOSTS[1]}" {_from_hosts}<&"${HOSTS[0]}"
}

# host WORD...: gives it a line. The answer is in REPLY.
host() {
	echo "$*" >&"$_to_hosts"
	read -ru "$_from_hosts" || fail "nvme_host has ended"
	[[ $REPLY != nvme_host:* ]] || fail "$*: $REPLY"
}

# expect_host ANSWER WORD...
expect_host() {
	host "${@:2}"
	expect_eq "$REPLY" "$1" "${*:2}"
}

# try_connect HOST SUBSYSTEM [DEPTH [PORT_ADDRESS]]
try_connect() {
	local from nqn=$2

	host_address "$address"
	[[ $nqn == nqn.* ]] || nqn=$NQN:$nqn
	host connect "$1" "$from" "${4:-$address}" "$nqn" "${3:-16}"
	[ "$REPLY" = "status 0" ]
}

connect() {
	try_connect "$@" || fail "host $1 cannot connect to $2: $REPLY"
}

# execute HOST admin|io OPCODE NSID LEN [CDW10...]: one command, which must succeed.
execute() {
	host "$1" "$2" send 1 "${@:3}"
	host "$1" "$2" await 1 60
	expect_eq "$REPLY" "status 0" "$*"
}

# transfer HOST OPCODE NSID [+]LEN [BLOCK [BLOCK_SIZE]]: a read, a write or an append.
transfer() {
	execute "$1" io "$2" "$3" "$4" "${5:-0}" 0 $(($4 / ${6:-512} - 1))
}

# round_trip HOST OPCODE NSID [+]LEN [BLOCK [BLOCK_SIZE]]: what OPCODE writes is read back.
round_trip() {
	local seed=$RANDOM

	host "$1" io pattern "$seed" "$4"
	transfer "$@"
	host "$1" io fill 0
	transfer "$1" "$READ" "$3" $(($4)) "${@:5}"
	expect_host 0 "$1" io check "$seed" "$4"
}

# send_discards HOST COUNT NSID BLOCKS: of the first blocks, with the range in the capsule.
send_discards() {
	host "$1" io put 0 $(($4 << 32))
	host "$1" io put 8 0
	host "$1" io send "$2" "$DISCARD" "$3" +16 0 4
}

# add_slow_disk VARIABLE SECONDS [ATTRIBUTE=VALUE...]: it is zoned, and so not scanned for partitions.
add_slow_disk() {
	add_disk "$1" zoned=1 zone_size=4 irqmode=2 completion_nsec="$2"000000000 "${@:3}"
}

# add_file_system VARIABLE DISK: mounts a new ext4 on the directory VARIABLE.
add_file_system() {
	unique "$1" /tmp/mount
	mkfs.ext4 -qF -b 4096 -O ^has_journal -E nodiscard,lazy_itable_init=0 -N 64 "$2" 16M
	mkdir "${!1}"
	mount -o noatime "$2" "${!1}"
	defer umount "${!1}"
}

# freeze DIRECTORY: until `thaw`, or the end of the test.
freeze() {
	fsfreeze --freeze "$1"
	_frozen=$1
	defer thaw
}

thaw() {
	[ -z "$_frozen" ] || fsfreeze --unfreeze "$_frozen"
	_frozen=''
}

# How many items the core's workqueue, nvmet_wq, runs at once.
# shellcheck disable=SC2034 # The test scripts use it.
CORE_WORKERS=/sys/bus/workqueue/devices/nvmet-wq/max_active

# is_busy DISK: whether it has a request in flight.
is_busy() {
	local reads writes

	read -r reads writes <"/sys/block/${1#/dev/}/inflight"
	((reads + writes > 0))
}
