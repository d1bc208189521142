#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an operator asks of nvme_rdma_rs: discovery, addresses, the options of `nvme connect`,
# the words of a failure, and loading. LONG=1 runs the same against both targets, and with
# nvme-rdma. CYCLES is the number of connects.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme_own_host.sh
. "$SELFTESTS/lib/nvme_own_host.sh"

port='' controller='' disks=() address='' kind=''

# cli COMMAND ARGUMENT...: of nvme-cli, as our host.
cli() {
	nvme "$1" -t rdma -q "$HOST_NQN" -I "$HOST_ID" "${@:2}"
}

# Sets `controller` to the only one.
find_controller() {
	local all=(/sys/class/nvme/nvme*)

	[[ ${#all[@]} == 1 && -e ${all[0]} ]] || fail "the controllers are: ${all[*]}"
	controller=${all[0]}
	defer detach "$controller"
}

# Prints the subsystems of a discovery log.
subsystems() {
	awk '$1 == "subnqn:" && $2 !~ /discovery/ { print $2 }' | sort | xargs
}

discovery() {
	local events=/sys/kernel/tracing/events/nvme/nvme_async_event/enable

	serve "$address"
	expect_eq "$(cli discover -a "$address" -s 4420 -w "${IP[$kind]}" | subsystems)" "$NQN:main"
	wait_until host_is_idle
	cli discover -a "$address" -s 4420 -w "${IP[$kind]}" --persistent >/dev/null
	find_controller
	add_subsystem second
	echo >/sys/kernel/tracing/trace
	set_knob "$events" 1
	# Each change is an event, and the second needs the command to have been sent again.
	export_subsystem second
	wait_until has_events 1
	expect_eq "$(cli discover -d "${controller##*/}" -a "$address" -s 4420 -w "${IP[$kind]}" | subsystems)" \
		"$NQN:main $NQN:second"
	rm "$port/subsystems/$NQN:second"
	wait_until has_events 2
}

has_events() {
	(($(grep -c 'NVME_AEN=0x70f002' /sys/kernel/tracing/trace) >= $1))
}

# connects PORT_ADDRESS ARGUMENT...: with those of `nvme connect`, which names no port.
connects() {
	serve "$1"
	cli connect -n "$NQN:main" "${@:2}" >/dev/null
	find_controller
	wait_until has_disks
	expect_match "$(<"$controller/address")" trsvcid=4420
	verify "${disks[0]}" 8192:2
}

addresses() {
	local far=${LINK[$kind]}

	scoped connects "${IP[$kind]}" -a "${IP[$kind]}"
	scoped connects "${IP6[$kind]}" -a "${IP6[$kind]}"
	defer ip address delete fe80::5/64 dev "$far"
	ip address add fe80::5/64 dev "$far" nodad
	wait_until has_gid fe80:0000:0000:0000:0000:0000:0000:0005
	scoped connects "fe80::5%$far" -a "fe80::5%$far"
}

options() {
	local first

	serve "$address" param_max_queue_size=256
	join nr_io_queues=1 queue_size=32 keep_alive_tmo=7 disable_sqflow
	expect_eq "$(cat "$controller"/{queue_count,sqsize,kato} | xargs)" "2 31 7"
	first=$controller
	expect_match "$(join 2>&1 || true)" "already in progress"
	join duplicate_connect queue_size=1024
	[ "$controller" != "$first" ] || fail "there is one controller"
	expect_eq "$(<"$controller/sqsize")" 255
	verify "${disks[0]}" 4096:256
	expect_match "$(join duplicate_connect hdr_digest 2>&1 || true)" "Invalid argument"
}

service_type() {
	serve "$address"
	defer eval 'echo >/sys/kernel/tracing/kprobe_events'
	# shellcheck disable=SC2016 # That is the probe's syntax.
	echo 'p:tos rdma_cm:rdma_set_service_type tos=$arg2:u8' >/sys/kernel/tracing/kprobe_events
	echo >/sys/kernel/tracing/trace
	set_knob /sys/kernel/tracing/events/kprobes/enable 1
	join nr_io_queues=1 tos=96
	expect_eq "$(grep -c tos=96 /sys/kernel/tracing/trace)" 2
}

gives_up() {
	serve "$address"
	join ctrl_loss_tmo=3 fast_io_fail_tmo=1
	remove_port "$port"
	wait_until state_is connecting
	expect_fail dd status=none if="/dev/${disks[0]}" of=/dev/null iflag=direct count=1 2>/dev/null
	state_is connecting || fail "the read did not fail before the controller was given up"
	wait_until test ! -e "$controller"
}

# The target has fewer and shallower queues after a reconnect, and then as many as before.
target_changes() {
	local subsystem=$NVMET/subsystems/$NQN:main count depth

	serve "$address"
	join nr_io_queues=2
	for count in 1:16 2:128; do
		depth=${count#*:} count=${count%:*}
		remove_port "$port"
		wait_until state_is connecting
		set_knob "$subsystem/attr_qid_max" "$count"
		serve "$address" param_max_queue_size="$depth"
		defer detach "$controller"
		wait_until state_is live
		expect_eq "$(cat "$controller"/{queue_count,sqsize} | xargs)" "$((count + 1)) $((depth - 1))"
		mark_log
		verify "${disks[0]}" 8192:100
		expect_fail log_has "$H: nvme"
		expect_eq "$(($(sums "$HOST_QUEUES" WAITS) > 0))" $((depth < 100)) "whether requests have waited"
	done
}

authenticates() {
	local host=$NVMET/hosts/$HOST_NQN subsystem=$NVMET/subsystems/$NQN:main

	defer rmdir "$host"
	mkdir "$host"
	set_knob "$subsystem/attr_allow_any_host" 0
	serve "$address"
	refused "the Connect command has failed: this host is not allowed"
	configure "$host" dhchap_key="$HOST_KEY" dhchap_ctrl_key="$TARGET_KEY"
	defer rm "$subsystem/allowed_hosts/$HOST_NQN"
	ln -s "$host" "$subsystem/allowed_hosts"
	refused "the Connect command has failed: the secret is wrong or missing"
	join dhchap_secret="$HOST_KEY" dhchap_ctrl_secret="$TARGET_KEY"
	mark_log
	echo 1 >"$controller/reset_controller"
	expect_log "qid 0: authenticated with hash"
	verify "${disks[0]}" 8192:4
}

# refused WORDS [OPTION...]: the connect fails, and both the log and the history have the words.
refused() {
	mark_log
	expect_fail join "${@:2}" 2>/dev/null
	is_ours || return 0
	expect_log "nvme_rdma_rs: nvme[0-9]+: queue 0 to [^"$'\n'"]*$1"
	expect_match "$(grep " $H " "$DEBUGFS/rdma_cm_rs/connection_history" | tail -n 1)" "$1"
	wait_until host_is_idle
}

failures() {
	refused "no listener"
	refused "no route to the peer" traddr=2001:db8:99::9 host_traddr="${IP6[$kind]}"
	refused "no usable source address" host_traddr=198.18.9.9
	serve "$address"
	refused "the Connect command has failed: no such subsystem" nqn="$NQN:other"
	mark_log
	expect_fail join traddr=192.0.2.x 2>/dev/null
	expect_fail join trsvcid=70000 2>/dev/null
	expect_log '"192.0.2.x" with port "4420" is no IP address.* with port "70000" is no IP address'
}

one_transport() {
	serve "$address"
	mark_log
	join
	modprobe nvme-rdma
	[ ! -e /sys/module/nvme_rdma ] || fail "nvme-rdma has loaded"
	expect_log "is the RDMA transport, so nvme_rdma stays unloaded"
	shows cm_id '\[nvme_rdma_rs\]' || fail "the controller is not ours"
	# That ends the controller.
	rmmod "$H"
	[ ! -e "$controller" ] || fail "the controller is still there"
	load nvme_rdma
	expect_fail modprobe "$H" 2>/dev/null
	expect_log "unload nvme_rdma first"
	expect_eq "$(modinfo -F alias "$H")" ""
}

# The core would call the module's code when the file is closed.
unloads_last() {
	local fabrics

	serve "$address"
	exec {fabrics}<>/dev/nvme-fabrics
	echo -n "nqn=$NQN:main,transport=rdma,traddr=$address,host_traddr=${IP[$kind]}" >&"$fabrics"
	find_controller
	start rmmod "$H" {fabrics}>&-
	wait_until test ! -e "$controller"
	pause 0.5
	! ended "$started" || fail "the module has gone before its controller was freed"
	exec {fabrics}>&-
	succeeds "$started"
}

cycles() {
	local i

	serve "$address"
	for ((i = 0; i < CYCLES; i++)); do
		join queue_size=16
		detach "$controller"
	done
}

started=''
! is_long || : "${CYCLES:=200}"
: "${CYCLES:=5}"

add_cores
if is_shortest; then add_storage_fabric rxe; else add_storage_fabric rxe siw dma; fi
add_subsystem main
as_before "rxe!" "discovery works, and a persistent controller hears of each change" discovery
as_before rxe "it connects over IPv4, IPv6 and a scoped address, to the usual port" addresses
as_before rxe "the options have their meaning" options
slow_kernel || as_before rxe "tos is set for each queue" service_type
as_before rxe "fast_io_fail_tmo fails I/O, and ctrl_loss_tmo ends the controller" gives_up
against_both rxe "it follows a target whose queues change at a reconnect" target_changes
as_before rxe "DH-HMAC-CHAP authenticates each connect" authenticates
against_both "rxe! siw" "a failed connect says why, in the log and the history" failures
against_both rxe "it never serves beside nvme-rdma" one_transport
against_both "rxe!" "unloading waits until the core has freed each controller" unloads_last
against_both "$(is_long && echo rxe siw) dma" "$CYCLES connects leave nothing behind" cycles
run_tests
