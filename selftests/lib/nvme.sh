# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# An NVMe target and the kernel's own host. Each kind of device (rxe, siw, and dma
# for the adapter) has a veth pair with the host's device on one end and the
# target's on the other, so that one can fail without the other.

# shellcheck source=selftests/lib/rma.sh
. "$SELFTESTS/lib/rma.sh"
# shellcheck source=selftests/lib/programs.sh
. "$SELFTESTS/lib/programs.sh"
# shellcheck source=selftests/lib/nvme_tables.sh
. "$SELFTESTS/lib/nvme_tables.sh"

declare -A NEAR
# The transports of the target and of the host.
M=nvmet_rdma_rs H=nvme_rdma
NVMET=/sys/kernel/config/nvmet
NQN=nqn.2014-08.org.example
HOST_NQN=$NQN:host
HOST_ID=0b2b1a52-0000-4000-8000-000000000001

# For DH-HMAC-CHAP: 32 times "h" and 32 times "c", each with its checksum.
# shellcheck disable=SC2034 # The test scripts use these.
declare HOST_KEY=DHHC-1:00:aGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGicgrbe: \
	TARGET_KEY=DHHC-1:00:Y2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2O1g8Y8:

# Whether this is the short form of the sanitizer kernel.
is_shortest() {
	! is_long && slow_kernel
}

# Whether tests also run against nvmet-rdma.
has_control() {
	is_long && ! slow_kernel
}

# Sets `from` to the host's address beside the target's ADDRESS.
host_address() {
	from=${1%1}2
}

# keep_order LINK...: has one CPU receive. veth reorders packets on PREEMPT_RT, and rxe then fails reads.
keep_order() {
	local link

	for link; do
		echo 1 | tee "/sys/class/net/$link"/queues/rx-*/rps_cpus >/dev/null
	done
}

# add_fabric KIND...
add_fabric() {
	local kind near far device

	load rdma_cm_rs
	load rdma_rs_quirks prefix=quirky
	set_knob /proc/sys/net/ipv4/conf/all/accept_local 1
	set_knob /proc/sys/net/ipv4/conf/all/arp_ignore 1
	# Proving its IPv6 address unique would take each link up to two seconds.
	set_knob /proc/sys/net/ipv6/conf/default/accept_dad 0
	for kind; do
		add_veth far near "${IP[$kind]}/24 ${IP6[$kind]}/64" "${IP[$kind]%1}2/24"
		[[ $kind == siw || $(</proc/version) != *PREEMPT_RT* ]] || keep_order "$near" "$far"
		# shellcheck disable=SC2034 # The test scripts use it.
		NEAR[$kind]=$near
		# ib_core can miss a neighbour that answers at once, and then waits for its timeout.
		ip -batch - <<-EOF
			neighbour replace ${IP[$kind]} lladdr $(<"/sys/class/net/$far/address") dev $near
			neighbour replace ${IP[$kind]%1}2 lladdr $(<"/sys/class/net/$near/address") dev $far
		EOF
		if [ "$kind" = siw ]; then add_siw device "$near"; else add_rxe device "$near"; fi
		add_kind "$kind" "$far"
	done
}

# add_cores [PARAMETER...]: loads the cores, the host's transport H if that is set, and a disk whose
# requests complete in a hard interrupt. The parameters are the disk's.
# shellcheck disable=SC2120 # Most callers give none.
add_cores() {
	defer modprobe -r nvme-fabrics nvmet null_blk
	modprobe -a nvmet nvme-fabrics
	[ -z "$H" ] || load "$H"
	modprobe null_blk memory_backed=1 gb=1 irqmode=2 completion_nsec=10000 "$@"
	[ -d "$NVMET" ] || mount -t configfs none /sys/kernel/config
}

# on KIND: see lib/siw.sh.
on() {
	[ "$1" != siw ] || add_latency
}

# configure DIRECTORY [ATTRIBUTE=VALUE...]: writes them in that order.
configure() {
	local setting

	for setting in "${@:2}"; do
		echo "${setting#*=}" >"$1/${setting%%=*}"
	done
}

# add_disk VARIABLE [ATTRIBUTE=VALUE...]: sets VARIABLE to the path of another null_blk disk.
add_disk() {
	local _name

	unique _name null
	defer rmdir "/sys/kernel/config/nullb/$_name"
	mkdir "/sys/kernel/config/nullb/$_name"
	configure "/sys/kernel/config/nullb/$_name" size=64 memory_backed=1 "${@:2}" power=1
	printf -v "$1" %s "/dev/$_name"
}

# add_namespaces NAME ["PATH [ATTRIBUTE=VALUE...]"...]: a subsystem with those, that any host may use.
add_namespaces() {
	local dir=$NVMET/subsystems/$NQN:$1 dirs=() id words

	shift
	for ((id = 1; id <= $#; id++)); do
		dirs+=("$dir/namespaces/$id")
	done
	defer rmdir "${dirs[@]}" "$dir"
	mkdir "$dir" "${dirs[@]}"
	configure "$dir" attr_allow_any_host=1
	for ((id = 1; id <= $#; id++)); do
		read -ra words <<<"${!id}"
		configure "${dirs[id - 1]}" device_path="${words[0]}" "${words[@]:1}" enable=1
	done
}

# add_subsystem NAME: its first namespace is the disk, and its second a file.
add_subsystem() {
	defer rm "/tmp/$1"
	truncate -s 64M "/tmp/$1"
	add_namespaces "$1" /dev/nullb0 "/tmp/$1 buffered_io=1"
}

# target [PARAMETER...]: loads the transport M until the test ends, when it must hold nothing.
# shellcheck disable=SC2120 # Some scripts give none.
target() {
	local slots

	bounce_slots slots
	defer wait_until bounce_slots_are "$slots"
	load "$M" "$@"
	defer no_complaints
	defer wait_until target_is_idle
}

# add_port ADDRESS [ATTRIBUTE=VALUE...]: sets `port` to the directory of one that exports nothing yet.
add_port() {
	local family=ipv4

	port=$NVMET/ports/$((++_ports + BASHPID % 600 * 100))
	[[ $1 != *:* ]] || family=ipv6
	defer remove_port "$port"
	mkdir "$port"
	configure "$port" addr_{trtype=rdma,adrfam=$family,traddr="$1",trsvcid=4420} "${@:2}"
}
_ports=0

remove_port() {
	[ ! -d "$1" ] || { rm -f "$1"/subsystems/* && rmdir "$1"; }
}

# export_subsystem NAME...: through `port`.
export_subsystem() {
	ln -s -t "$port/subsystems" "${@/#/$NVMET/subsystems/$NQN:}"
}

# serve ADDRESS [ATTRIBUTE=VALUE...]: exports the subsystem `main`.
serve() {
	add_port "$@"
	export_subsystem main
}

has_disks() {
	local path id name

	disks=()
	for path in "$controller"/nvme*n*; do
		read -r id 2>/dev/null <"$path/nsid" || continue
		name=${path##*/}
		disks[id - 1]=${name/c[0-9]*n/n}
	done
	[[ ${#disks[@]} == "${NAMESPACES:-2}" ]] || return
	for name in "${disks[@]}"; do
		[ -b "/dev/$name" ] || return
	done
}

# attach ADDRESS|loop [OPTION...]: connects the host until the test ends. Sets `controller` to its
# directory in sysfs, and `disks` to the names of its namespaces, of which it has NAMESPACES or two.
attach() {
	local from fabrics options="nqn=$NQN:main,hostnqn=$HOST_NQN,hostid=$HOST_ID" answer

	host_address "$1"
	case $1 in
	loop) options+=",transport=loop" ;;
	*) options+=",transport=rdma,traddr=$1,trsvcid=4420,reconnect_delay=1,ctrl_loss_tmo=-1" ;;&
	*.*) options+=",host_traddr=$from" ;;
	esac
	printf -v options '%s,' "$options" "${@:2}"
	exec {fabrics}<>/dev/nvme-fabrics
	echo -n "${options%,}" >&"$fabrics" || return
	read -r answer <&"$fabrics"
	exec {fabrics}>&-
	answer=${answer%,*}
	controller=/sys/class/nvme/nvme${answer#*=}
	defer detach "$controller"
	wait_until has_disks
}

detach() {
	[ ! -e "$1" ] || echo 1 >"$1/delete_controller"
}

# state_is REGEX: of `controller`.
state_is() {
	local state

	read -r state <"$controller/state"
	[[ $state =~ $1 ]]
}

# verify DISK SIZE:DEPTH...: fio writes, reads and compares with each.
verify() {
	local job size jobs=()

	for job in "${@:2}"; do
		size=${job%:*}
		jobs+=(--name="$job" --bs="$size" --iodepth="${job#*:}" --stonewall
		       --size=$((size * (${job#*:} + 3) * ${ROUNDS:-1})) --verify_pattern="0x$RANDOM%o")
	done
	fio --output=/tmp/fio --thread --filename="/dev/$1" --direct=1 --ioengine=libaio --rw=randwrite \
		--verify=pattern --verify_fatal=1 --verify_state_save=0 "${jobs[@]}" || fail "$(grep err= /tmp/fio)"
}

# identified FIELD: prints that of `controller`.
identified() {
	nvme id-ctrl "/dev/${controller##*/}" | sed -n "s/^$1 *: //p"
}

# count_writes VARIABLE: those that the first namespace's disk has done.
count_writes() {
	read -r _ _ _ _ "$1" _ <"/sys/block/${disks[0]}/stat"
}

has_written() {
	local now

	! ended "$writer" || fail "the writer has failed: $(cat /tmp/writer /tmp/fio 2>/dev/null)"
	count_writes now
	# shellcheck disable=SC2034 # wait_until reads it.
	PROGRESS=$now
	((now > $1 + 60))
}

# Waits until the writer has been round all its extents once more.
await_writes() {
	local before

	count_writes before
	wait_until has_written "$before"
}

start_writer() {
	OUTPUT=/tmp/writer start nvme_writer "/dev/${disks[0]}"
	writer=$started
	# Its I/O cannot end while a controller is trying to reconnect.
	defer detach "$controller"
	await_writes
}

# Fails if any write that was acknowledged is lost.
stop_writer() {
	await_writes
	kill "$writer"
	wait "$writer" || fail "$(</tmp/writer)"
}

# Writes and verifies the second namespace, in sizes from 4 to 256 KiB, until stop_fio.
start_fio() {
	rm -f /tmp/fio.stop
	OUTPUT=/tmp/fio start fio --name=faults --thread --filename="/dev/${disks[1]}" --direct=1 \
		--ioengine=libaio --rw=randwrite --bsrange=4k-256k --iodepth=8 --size=1M --loops=1000000 \
		--verify=crc32c --verify_fatal=1 --verify_state_save=0 --trigger-file=/tmp/fio.stop
	fio=$started
	defer detach "$controller"
	await_fio
}

# Waits until it has written and read some more.
await_fio() {
	local disks=("${disks[1]}") writer=$fio

	DEADLINE=120 await_writes
}

stop_fio() {
	await_fio
	: >/tmp/fio.stop
	succeeds "$fio" || fail "$(</tmp/fio)"
	expect_match "$(</tmp/fio)" 'err= 0.*read: IOPS.*write: IOPS'
}

reset() {
	echo 1 >"$controller/reset_controller"
}

# Both ends are this host, so each now drops what the other sends, and no sender can tell.
lose_packets() {
	set_knob /proc/sys/net/ipv4/conf/all/accept_local 0
	DEADLINE=60 wait_until state_is connecting
}

# Whether the target has no object of any kind, and no id that is not a listener.
target_is_idle() {
	holds_nothing nvmet_rdma_rs && ! shows cm_id "state [^L][^"$'\n'"]*\[nvmet_rdma_rs\]"
}
