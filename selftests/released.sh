#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What was written for the first release still works: its consumers, which
# modules/rdma_rs_released keeps as they were, and readers of debugfs.
#
# needs: !7.2
# sanitizers: no, it is about the API

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/cm.sh
. "$SELFTESTS/lib/cm.sh"
# shellcheck source=selftests/lib/programs.sh
. "$SELFTESTS/lib/programs.sh"

RUST=rdma_rs_released C=rdma_rs_released_c
declare -A PORT=([rxe]=7700 [siw]=7710) NUMBER=([rxe]=0xc0000201 [siw]=0xc6336401)

expect_log() {
	log_has "$1" || fail "no '$1' in: $(kernel_log)"
}

# run COMMAND...: leaves its output in REPLY.
run() {
	OUTPUT=/tmp/released start "$@"
	succeeds "$started"
	REPLY=$(</tmp/released)
}

lists_gids() {
	local device=${DEVICE[$1]} gid

	read -r gid <"/sys/class/infiniband/$device/ports/1/gids/0"
	mark_log
	load "$RUST"
	load "$C"
	expect_log "$RUST: $device starts with $gid"
	expect_log "$C: $device starts with $gid"
	expect_log "$device/1 slot 0: [^ ]* \([^)]*\) on ${LINK[$1]}"
	expect_log "$RUST: $device: the best source is "
	unload "$RUST"
	expect_log "$device: gone"
}

selects() {
	mark_log
	load "$C"
	expect_log "$C: ${DEVICE[rxe]} sends from 0000:0000:0000:0000:0000:ffff:c000:0202"
}

echoes() {
	mark_log
	load "$RUST" port="${PORT[$1]}" address="${NUMBER[$1]}"
	wait_until log_has "received 16 bytes: hello from Rust!"
	run rdma_client -s "${NET6[$1]}1" -p "${PORT[$1]}"
	expect_match "$REPLY" "rdma_client: end 0"
}

is_busy() {
	local port=$((PORT[$1] + 1))

	mark_log
	defer unload "$RUST"
	expect_fail modprobe "$RUST" port="$port" address="${NUMBER[$1]}" max_connections=0 2>/dev/null
	expect_log "${NET[$1]}1 port $port: rejected by the peer: \"busy\""
}

datagrams() {
	load "$RUST" port=7174
	run udaddy -s "${NET[rxe]}1" -c 2
	expect_match "$REPLY" "return status 0"
}

# rejects DRIVER STATUS [PADDED_LENGTH]
rejects() {
	local port=$((PORT[$1] + 2)) want=

	mark_log
	load "$C" port="$port"
	event want REJECTED "$2" closed "${@:3}"
	expect_eq "$(cm_peer connect "${NET[$1]}1" "$port" hello)" "$want"
	expect_log "request on ${DEVICE[$1]}: sgid [0-9a-f:]*[1-9a-f]"
}

# columns FILE COLUMN...: later releases may add more at the end.
columns() {
	local words

	read -ra words < <(grep -v '^#' "$DEBUGFS/rdma_cm_rs/$1")
	expect_eq "${words[*]:0:$# - 1}" "${*:2}"
}

load rdma_cm_rs
add_devices
wait_until grep -q "^${DEVICE[rxe]} .* ${NET6[rxe]}2 " "$DEBUGFS/rdma_cm_rs/gids"

for driver in "${ECHO_DRIVERS[@]}"; do
	t "$driver: the Rust and C consumers list GIDs" lists_gids "$driver"
	t "$driver: the tutorial's server echoes to the client and to rdma_client" over "$driver" echoes
	t "$driver: it rejects beyond its limit, and the client says why" is_busy "$driver"
done
t "rxe: the datagram server answers udaddy" datagrams
t "rxe: the C consumer selects a source" selects
t "rxe: the C consumer rejects with its data" rejects rxe 28 148
t "siw: the C consumer rejects with its data" rejects siw -104
t "debugfs: gids has its columns" columns gids DEV PORT INDEX GID TYPE NETDEV IP UP IFINDEX NETNS
t "debugfs: history has its columns" columns history TIME EVENT DEV PORT INDEX GID TYPE NETDEV IFINDEX NETNS NOTE
t "debugfs: pins has its columns" columns pins DEV PORT INDEX GID STATE AGE HOLDER
t "debugfs: stats has its columns" columns stats NAME CALLS FALLBACKS
run_tests
