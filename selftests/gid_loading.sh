#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The cache as it comes and goes.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

link='' device='' rows='' churn=''

load rdma_rs_settle
load rdma_rs_provider
modprobe -a rdma_rxe 8021q

# slots_after_each_step VARIABLE: runs a fixed sequence, and notes ib_core's table after each step.
slots_after_each_step() {
	local step all='' steps=(
		"address add 192.0.2.1/24 dev n0;address add 198.51.100.1/24 dev n0;address add 2001:db8::1/64 dev n0"
		"link set n0 address 02:00:00:00:00:02"
		"address del 192.0.2.1/24 dev n0;address add 203.0.113.1/24 dev n0"
		"link add link n0 name n1 type vlan id 5;link set n1 addrgenmode none;link set n1 up;address add 192.0.2.5/24 dev n1"
		"address del 198.51.100.1/24 dev n0;address add 198.51.100.1/24 dev n0;link set n0 down;link set n0 up"
		"link delete n1;address add 192.0.2.6/24 dev n0"
	)

	for step in "${steps[@]}"; do
		change "${step//;/$'\n'}"
		sysfs_rows rows rxe_n 1 8
		all+=$rows
		sysfs_rows rows prov_n 2 16
		all+=$rows$'\n'
	done
	printf -v "$1" %s "$all"
}

neutrality() {
	local without='' with='' reset=(
		"link set n0 down" "address flush dev n0" "link set n0 address 02:00:00:00:00:01" "link set n0 up"
	)

	[ ! -e /sys/module/rdma_cm_rs ] || fail "rdma_cm_rs is loaded already"
	defer del_link n0
	change "link add n0 type dummy" "link set n0 addrgenmode none" "${reset[@]}"
	defer del_rdma rxe_n
	rdma link add rxe_n type rxe netdev n0
	defer del_provider prov_n
	provider add prov_n n0

	slots_after_each_step without
	change "${reset[@]}"
	load rdma_cm_rs
	slots_after_each_step with
	expect_match "$without" "rxe_n 1 0 fe80:0000:0000:0000:0000:00ff:fe00:0002"
	expect_eq "$with" "$without"
	expect_sysfs rxe_n 1
}

clean_unloads() {
	local i cycles=6 siw=''

	! is_long || cycles=20
	! slow_kernel || cycles=2
	add_dummy link 192.0.2.1/24
	add_rxe device "$link"
	add_siw siw "$link"
	defer unload rdma_cm_rs
	for ((i = 0; i < cycles; i++)); do
		modprobe rdma_cm_rs
		expect_sysfs "$device" 1 4
		expect_sysfs "$siw" 1
		rmmod rdma_cm_rs
		[ ! -e "$CACHE_FILES" ] || fail "debugfs outlived the module"
	done
}

unload_with_work_pending() {
	local cycles=12

	! slow_kernel || cycles=3
	add_dummy link 198.18.0.{1..30}/32
	add_provider device "$link"
	modprobe rdma_cm
	# Expedited waits overtake callbacks, which then nothing but rcu_barrier() waits for.
	set_knob /sys/kernel/rcu_expedited 1
	gid_unload "$(modinfo -n rdma_cm_rs)" "$link" "$cycles"
	settle
	load rdma_cm_rs
	expect_sysfs "$device" 2 128
}

# Changes addresses and MACs on a link until it is told to stop.
start_changes() {
	local i=0

	while [ ! -e "/tmp/stop$1" ]; do
		printf '%s\n' "address replace 192.0.2.$((++i % 5 + 1))/32 dev $1" \
			"link set $1 address 02:00:00:00:00:1$((i % 10))" \
			"address replace 198.51.100.1/32 dev $1" "address del 198.51.100.1/32 dev $1"
		pause 0.05
	done | ip -batch - &
	churn=$!
	defer stop_changes "$1"
}

stop_changes() {
	[ -n "$churn" ] || return 0
	: >"/tmp/stop$1"
	wait "$churn"
	churn=''
	rm "/tmp/stop$1"
	settle
}

added_during_changes() {
	local i rounds=6

	! slow_kernel || rounds=2
	add_dummy link
	add_provider device "$link"
	defer unload rdma_cm_rs
	for ((i = 0; i < rounds; i++)); do
		start_changes "$link"
		modprobe rdma_cm_rs
		add_provider "late$i" "$link"
		stop_changes "$link"
		expect_sysfs "$device" 2 128
		rows=late$i
		expect_sysfs "${!rows}" 2 128
		rmmod rdma_cm_rs
	done
}

# Pure logic.
slow_kernel || t "a sequence of changes fills the same slots with and without the module" neutrality
t "the module loads and unloads cleanly, time after time" clean_unloads
t "the module unloads straight after many deletions, and with its files open" unload_with_work_pending
t "tables are right after a device or the module was added during changes" added_during_changes
run_tests
