#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# nvmet_rdma_rs with the kernel's own host: its settings, verified I/O, and faults
# during I/O. LONG=1 runs every test on every kind of device, with more I/O.
# CYCLES is the number of connects.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme.sh
. "$SELFTESTS/lib/nvme.sh"

port='' controller='' disks=() from=''

# verified KIND [PARAMETER...]
verified() {
	on "$1"
	target "${@:2}"
	serve "${IP[$1]}"
	attach "${IP[$1]}"
	[ $# = 1 ] || shows srq "\[$M\]" || fail "there is no shared receive queue"
	verify "${disks[0]}" "${JOBS[@]}"
	is_shortest || verify "${disks[1]}" 4096:16 $((1 << 20)):2
}

# inline_size SETTING BYTES
inline_size() {
	target
	serve "${IP[dma]}" param_inline_data_size="$1"
	attach "${IP[dma]}"
	expect_eq "$(<"$port/param_inline_data_size") $(identified ioccsz)" "$2 $((4 + $2 / 16))"
	verify "${disks[0]}" 512:4 4096:4 16384:4
}

# queue_size SETTING DEPTH
queue_size() {
	target
	serve "${IP[rxe]}" param_max_queue_size="$1"
	attach "${IP[rxe]}" queue_size=1024
	expect_eq "$(<"$controller/sqsize") $(identified mdts)" "$(($2 - 1)) 8"
	verify "${disks[0]}" 8192:"$2"
}

# The host has no RDMA read or write to invalidate for itself.
invalidates() {
	local events=/sys/kernel/tracing/events/kprobes

	target
	serve "${IP[rxe]}"
	attach "${IP[rxe]}"
	defer eval 'echo >/sys/kernel/tracing/kprobe_events'
	printf 'p:%s nvme_rdma:nvme_rdma_%s_done\n' local inv_rkey responses recv >/sys/kernel/tracing/kprobe_events
	set_knob "$events/enable" 1
	verify "${disks[0]}" 65536:4
	expect_match "$(</sys/kernel/tracing/kprobe_profile)" 'local +0 .*responses +[1-9]'
}

discover() {
	host_address "$1"
	[[ $1 != *:* ]] || from=$1
	nvme discover -t rdma -a "$1" -s 4420 -w "$from" -q "$HOST_NQN" -I "$HOST_ID" |
		awk '$1 == "subnqn:" { name = $2 } $1 == "traddr:" && name !~ /discovery/ { print name, $2 }' | sort | xargs
}

discovery() {
	target
	add_subsystem second
	serve 0.0.0.0
	export_subsystem second
	serve ::
	expect_eq "$(discover "${IP[rxe]}")" "$NQN:main ${IP[rxe]} $NQN:second ${IP[rxe]}"
	expect_eq "$(discover "${IP[dma]}")" "$NQN:main ${IP[dma]} $NQN:second ${IP[dma]}"
	expect_eq "$(discover "${IP6[rxe]}")" "$NQN:main ${IP6[rxe]}"
}

# Two hosts use two subsystems through two ports, one of which knows only its own host.
crowd() {
	local first allowed=$NVMET/subsystems/$NQN:second/allowed_hosts other=$NQN:other
	local other_id=hostid=${HOST_ID%1}2

	target
	add_subsystem second
	echo 0 >"${allowed%/*}/attr_allow_any_host"
	defer rmdir "$NVMET/hosts/$other"
	mkdir "$NVMET/hosts/$other"
	defer rm "$allowed/$other"
	ln -s "$NVMET/hosts/$other" "$allowed"
	serve "${IP[dma]}"
	attach "${IP[dma]}"
	start_writer
	first=("${disks[@]}")

	add_port "${IP6[rxe]}"
	export_subsystem second
	expect_fail attach "${IP6[rxe]}" nqn="$NQN:second" 2>/dev/null
	attach "${IP6[rxe]}" nqn="$NQN:second" hostnqn="$other" "$other_id"
	verify "${disks[1]}" 4096:8 131072:4
	disks=("${first[@]}")
	stop_writer
}

file_system() {
	local sums

	on "$1"
	target
	serve "${IP[$1]}"
	attach "${IP[$1]}"
	mkfs.ext4 -qF -E nodiscard "/dev/${disks[0]}" 32M
	mkdir -p /tmp/mounted
	mount "/dev/${disks[0]}" /tmp/mounted
	cp -r /src/docs /src/verbs /usr/bin/bash /tmp/mounted
	sums=$(find /tmp/mounted -type f -exec cksum {} + | sort)
	umount /tmp/mounted
	detach "$controller"
	attach "${IP[$1]}"
	mount "/dev/${disks[0]}" /tmp/mounted
	defer umount /tmp/mounted
	expect_eq "$(find /tmp/mounted -type f -exec cksum {} + | sort)" "$sums"
}

# The link stays down until the host has given up. siw's TCP is on the loopback device, so only
# the ports' state changes there. An rxe device whose link refuses a CM message never sends
# another, so its packets are lost instead.
link_down() {
	if [ "$1" = siw ]; then
		ip link set "${LINK[siw]}" down
		wait_until grep -q DOWN "/sys/class/infiniband/${DEVICE[siw]}/ports/1/state"
		ip link set "${LINK[siw]}" up
	else
		scoped lose_packets
	fi
}

port_removed() {
	remove_port "$port"
	wait_until state_is connecting
	serve "${IP[$1]}"
}

controller_deleted() {
	add_subsystem second
	export_subsystem second
	defer rm -f "$port/subsystems/$NQN:second"
	rm "$port/subsystems/$NQN:main"
	wait_until state_is connecting
	export_subsystem main
}

device_removed() {
	rdma link delete "${DEVICE[$1]}"
	DEADLINE=60 wait_until state_is connecting
	rdma link add "${DEVICE[$1]}" type "${1/dma/rxe}" netdev "${LINK[$1]}"
}

adapter_killed() {
	mark_log
	habit "${DEVICE[dma]}" detached
	DEADLINE=60 wait_until state_is connecting
	expect_log "ending queue 0 of host [0-9.]+: the adapter reports a fatal error"
	wait_until holds_nothing "$M"
	cure "${DEVICE[dma]}" detached
}

# survives KIND "FAULT..." [PARAMETER...]: each comes during I/O, and the host reconnects.
survives() {
	local fault

	on "$1"
	target "${@:3}"
	serve "${IP[$1]}"
	attach "${IP[$1]}" keep_alive_tmo="$KEEP_ALIVE"
	start_writer
	! is_long || start_fio
	for fault in $2; do
		echo "# $fault"
		"$fault" "$1"
		DEADLINE=90 wait_until state_is live
		await_writes
	done
	! is_long || stop_fio
	stop_writer
}

# A bond's failover changes the hardware address under the listener.
address_change() {
	local second bond device

	target
	add_bond bond second 198.18.0.{1,2}/24
	add_rxe device "$bond"
	wait_until has_gid " 198.18.0.2 "
	serve 198.18.0.1
	mark_log
	ip link set "$bond" type bond active_slave "$second"
	wait_until log_has "has gone or moved.*listening on 198.18.0.1:4420"
	attach 198.18.0.1
}

cycles() {
	local i

	on "$1"
	target
	serve "${IP[$1]}"
	for ((i = 0; i < CYCLES; i++)); do
		attach "${IP[$1]}" queue_size=16
		detach "$controller"
	done
}

# refused REGEX ADDRESS [ATTRIBUTE=VALUE...]
refused() {
	add_port "${@:2}"
	mark_log
	expect_fail export_subsystem main 2>/dev/null
	expect_log "$1"
}

bad_ports() {
	target
	refused "198.18.9.9:4420: no netdev has the address" 198.18.9.9
	refused "give no IP address" 192.0.2.x
	refused "give no IP address" "${IP[rxe]}" addr_trsvcid=70000
	serve "${IP[rxe]}"
	refused "cannot listen on ${IP[rxe]}:4420: another listener has the port" "${IP[rxe]}"
	expect_fail rmmod "$M" 2>/dev/null
}

bad_loads() {
	mark_log
	expect_fail modprobe "$M" srq_size=255 2>/dev/null
	expect_log "srq_size must be at least 256"
	modprobe "$M"
	modprobe nvmet-rdma
	expect_log "is the RDMA transport, so nvmet_rdma stays unloaded"
	rmmod "$M"
	load nvmet_rdma
	expect_fail modprobe "$M" 2>/dev/null
	expect_log "unload nvmet_rdma first"
	expect_eq "$(modinfo -F alias "$M")" ""
}

ROUNDS=1 KEEP_ALIVE=2 KINDS=(rxe siw dma) SRQ=(use_srq=1 srq_size=256)
JOBS=(512:1 4096:128 12288:64 131072:8 $((4 << 20)):1)
! slow_kernel || KEEP_ALIVE=5
if is_long; then
	: "${CYCLES:=200}"
	ROUNDS=2
	JOBS=({512,4096,12288,131072}:{1,16} {512,4096,65536}:128 $((1 << 20)):4 $((4 << 20)):{1,2})
elif is_shortest; then
	KINDS=(dma) JOBS=(4096:16 8192:40 262144:1)
fi
: "${CYCLES:=5}"

add_cores
add_fabric "${KINDS[@]}"
add_subsystem main
if ! is_shortest; then
	t "a wildcard port reports the address that the host used" discovery
	t "two hosts use two subsystems through two ports, over IPv4 and IPv6" crowd
	t "a port has no in-capsule data" inline_size 0 0
	t "a port has the most in-capsule data" inline_size 99999 16384
	t "a port has shallow queues" queue_size 16 16
	t "a port has the deepest queues" queue_size 1000 256
	t "a port that cannot work is refused, and the log says why" bad_ports
	t "a port listens again after an address change" address_change
fi
if ! slow_kernel; then
	t "responses invalidate the host's keys" invalidates
	t "it does not load beside nvmet-rdma, or with a bad parameter" bad_loads
fi
for kind in "${KINDS[@]}"; do
	faults="reset port_removed controller_deleted device_removed"
	[ "$kind" != dma ] || faults+=" adapter_killed"
	if is_long || [ "$kind" = rxe ]; then faults+=" link_down"; fi

	# In the short forms, nvme_host_io.sh has this target on siw and under the sanitizers.
	if is_long || { [ "$kind" != siw ] && ! slow_kernel; }; then
		t "$kind: fio verifies its data" verified "$kind"
	fi
	if is_long || { [ "$kind" = dma ] && ! slow_kernel; }; then
		t "$kind: fio verifies its data through shared receive queues" verified "$kind" "${SRQ[@]}"
	fi
	if is_long || [[ $kind != dma ]]; then
		t "$kind: no write is lost to: $faults" survives "$kind" "$faults"
	fi
	if is_long || [[ $kind == dma ]]; then
		t "$kind: with shared receive queues, none is lost to: $faults" survives "$kind" "$faults" "${SRQ[@]}"
		is_shortest || t "$kind: a file system survives a reconnect" file_system "$kind"
		is_shortest || t "$kind: $CYCLES connects leave nothing behind" cycles "$kind"
	fi
done
run_tests
