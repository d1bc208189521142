# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The rping samples against rdma-core's unmodified rping. It follows lib/rma.sh.

# shellcheck source=selftests/lib/programs.sh
. "$SELFTESTS/lib/programs.sh"

SIZES=(23 4097 65535)
! slow_kernel || SIZES=(65535)

# beside KIND COMMAND...: runs a program, which for the adapter is in the namespace NETNS.
beside() {
	[ "$1" != dma ] || exec ip netns exec "$NETNS" "${@:2}"
	exec "${@:2}"
}

# serves KIND ADDRESS
serves() {
	local size output

	[ "$1" != siw ] || add_latency
	load rping_server_rs
	for size in "${SIZES[@]}"; do
		output=$(beside "$1" timeout 60 rping -c -V -v -C 3 -S "$size" -a "$2" 2>&1) || fail "size $size: ${output:0:500}"
		expect_match "$output" "ping data: rdma-ping-2: " "size $size"
		[[ $output != *mismatch* ]] || fail "size $size: other bytes came back"
	done
	wait_until holds_nothing rping_server_rs
}

# ping_with PARAMETER...: loads rping_client_rs, and unloads it if that succeeds.
ping_with() {
	modprobe rping_client_rs "$@" 2>/dev/null && rmmod rping_client_rs
}

is_listening() {
	[[ $(beside "$1" rdma resource show cm_id) =~ LISTEN.*:7174 ]]
}

# pings KIND ADDRESS
pings() {
	local size lines

	[ "$1" != siw ] || add_latency
	for size in "${SIZES[@]}"; do
		OUTPUT=/tmp/rping start beside "$1" stdbuf -oL rping -s -v -S "$size" -a "$2"
		wait_until is_listening "$1"
		mark_log
		ping_with address="$2" count=3 size="$size" || fail "size $size: $(kernel_log)"
		succeeds "$started"
		mapfile -t lines < <(grep 'ping data' /tmp/rping)
		expect_eq "${#lines[@]} ${#lines[2]} ${lines[2]:0:21}" "3 $((size + 17)) server ping data: CDE"
	done
	wait_until holds_nothing rping_client_rs
}
