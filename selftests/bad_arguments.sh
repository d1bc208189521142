#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Every C entry point against its twin in the kernel: bad ports, indexes, types,
# lengths and states, each NULL that the kernel allows, and devices that the
# cache has not added yet or has removed already.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

PORT=7600

twins() {
	ctl rdma_rs_twins "$@"
}

# The checks since the last call were many, and all held.
expect_all_held() {
	twins report >/dev/null
	[[ $REPLY =~ ^[0-9]{3,}" held, 0 failed"$ ]] ||
		fail "$1: $REPLY"$'\n'"$(dmesg | grep rdma_rs_twins: | tail)"
}

settle() {
	echo 1 >"$DEBUGFS/rdma_rs_settle"
}

# software DRIVER ADDRESS STATUS
software() {
	local link device

	add_dummy link "$2/24" 2001:db8::1/64
	settle
	add_rdma "$1" device "$link"
	[ "$1" != siw ] || separate_segments "$link" "$2"
	expect_all_held "before the cache added the device"
	twins gids "$device"
	expect_all_held "a live device"
	twins ids "$2"
	expect_all_held "idle ids"

	expect_match "$(bad_peer "$2" "$PORT" send 00)" "^REJECTED $3 7477696e73(00)*\$"
	ip link set "$link" down
	settle
	twins gids "$device"
	expect_all_held "a request, and a link that is down"

	del_rdma "$device"
	expect_all_held "after the cache removed the device"
}

provider() {
	local link

	add_dummy link 203.0.113.1/24
	settle
	load rdma_rs_provider count=1 netdev="$link"
	expect_all_held "before the cache added the device"
	twins gids rsprov0
	expect_all_held "a live device"

	# ib_core tells no client of this change.
	echo gid rsprov0 2 fe80::22 >"$DEBUGFS/rdma_rs_provider"
	echo event rsprov0 1 reregister >"$DEBUGFS/rdma_rs_provider"
	twins gids rsprov0
	expect_all_held "after a silent change"

	unload rdma_rs_provider
	expect_all_held "after the cache removed the device"
}

# Clients get a device in the order of their registration, and lose it in reverse.
unload rdma_cm_rs
defer unload rdma_cm_rs
load rdma_rs_twins
modprobe rdma_cm_rs
load rdma_rs_settle
twins attach
twins listen "$PORT"

t "every call answers as documented on rxe" software rxe 192.0.2.1 28
t "every call answers as documented on siw" software siw 198.51.100.1 -104
t "the GID calls answer as ib_core's on InfiniBand and RoCE v1 ports" provider
run_tests
