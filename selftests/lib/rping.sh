# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The rping samples against rdma-core's unmodified rping. It follows lib/rma.sh.

# shellcheck source=selftests/lib/programs.sh
. "$SELFTESTS/lib/programs.sh"

# rping's least size leaves no room for its own text, so its first is 26.
SIZES=(23 4097 65535)
! slow_kernel || SIZES=(65535)

# serves KIND ADDRESS
serves() {
	local size output

	[ "$1" != siw ] || add_latency
	load rping_server_rs
	for size in "${SIZES[@]}"; do
		output=$(timeout 60 rping -c -V -v -C 3 -S "$size" -a "$2" 2>&1) || fail "size $size: ${output:0:500}"
		expect_match "${output:0:200000}" "ping data: rdma-ping-2: " "size $size"
		[[ $output != *mismatch* ]] || fail "size $size: other bytes came back"
	done
	wait_until holds_nothing rping_server_rs
}

# ping_with PARAMETER...: loads rping_client_rs, and unloads it if that succeeds.
ping_with() {
	modprobe rping_client_rs "$@" 2>/dev/null && rmmod rping_client_rs
}

# start_rping ADDRESS SIZE
start_rping() {
	OUTPUT=/tmp/rping start rping -s -v -S "$2" -a "$1"
	wait_until shows cm_id "LISTEN.*:7174"
}

# pings KIND ADDRESS
pings() {
	local size lines

	[ "$1" != siw ] || add_latency
	for size in "${SIZES[@]}"; do
		start_rping "$2" "$size"
		mark_log
		ping_with address="$2" count=3 size="$size" || fail "size $size: $(kernel_log)"
		succeeds "$started"
		mapfile -t lines < <(grep 'ping data' /tmp/rping)
		expect_eq "${#lines[@]} ${#lines[2]} ${lines[2]:0:21}" "3 $((size + 17)) server ping data: CDE"
	done
	wait_until holds_nothing rping_client_rs
}
