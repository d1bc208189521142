#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# modules: rdma_gids_rs rdma_rs_gate
#
# What must work on a kernel without debugfs, tracing or IPv6.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

GID=0000:0000:0000:0000:0000:ffff:c000:0201

sysfs_has_gid() {
	grep -qsx "$GID" "/sys/class/infiniband/$device/ports/1/gids/1"
}

consumer_finds() {
	mark_log
	load rdma_gids_rs
	expect_match "$(kernel_log)" "$device/1 slot 1: [^ ]*(192\.0\.2\.1|c000:0?201) .* on $link"
}

command_finds() {
	expect_eq "$(rdma-gid --index 192.0.2.9)" 1
	expect_eq "$(rdma-gid --index)" 1
	expect_fail rdma-gid --index 2001:db8::9 2>/dev/null
}

listener_rejects() {
	mark_log
	load rdma_rs_gate port=7471
	expect_match "$(cm_peer connect 192.0.2.1 7471 hello)" 'REJECTED status=28 len=148 data=636c6f736564'
	expect_match "$(kernel_log)" "sgid $GID dgid $GID"
}

link='' device=''
load rdma_cm_rs
add_dummy link 192.0.2.1/24
add_rxe device "$link"
wait_until sysfs_has_gid

t "a Rust consumer finds a GID and its netdev" consumer_finds
t "rdma-gid finds the source for a peer, and none without a route" command_finds
t "a C listener reads a request's GIDs and rejects it" listener_rejects
run_tests
