#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Bad hosts against nvmet_rdma_rs while a good one writes. LONG=1 adds the slow ones, and
# the same hosts against nvmet-rdma. docs/nvme-target.md has the reasons for the differences.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme.sh
. "$SELFTESTS/lib/nvme.sh"

# A case of nvme_bad_host.c, what we do, and what nvmet-rdma does if that differs.
CASES="
good           | status 0     |
good_inline    | status 0     |
good_admin_data| status 0     | disconnected
short_request  | rejected 5   | kept
format         | rejected 2   |
queue_id       | rejected 3   | kept
admin_too_deep | rejected 4   |
too_deep       | rejected 4   | kept
no_receives    | rejected 5   | kept
no_reads       | rejected 7   | kept
no_entries     | status 182   |
short_capsule  | disconnected |
sgl_type       | status 11    |
sgl_subtype    | status 2     |
inline_offset  | status 16    |
inline_wraps   | status 16    |
inline_read    | status 2     |
inline_missing | status f     | status 0
past_mdts      | status 2     | status 0
wrong_key      | disconnected |
read_wrong_key | disconnected | kept
flood          | disconnected | kept
no_keep_alive  | disconnected |"

# bad_host KIND CASE...
bad_host() {
	local from

	host_address "${IP[$1]}"
	nvme_bad_host "$from" "${IP[$1]}" "$NQN:main" "${@:2}"
}

# all_cases COLUMN
all_cases() {
	local name ours theirs names=() expected=''

	while IFS='|' read -r name ours theirs; do
		[ -n "$name" ] || continue
		[[ $1 == ours || $theirs != *[a-z]* ]] || ours=$theirs
		read -r name <<<"$name"
		read -r ours <<<"$ours"
		names+=("$name")
		expected+="$name $ours"$'\n'
	done <<<"$CASES"
	diff <(bad_host dma "${names[@]}" 2>&1) - <<<"${expected%$'\n'}" | sed 's/^/# /'
}

# These take over half a minute, so only the long form has them, beside the others.
# The silent I/O queue is of a host that has no controller.
start_slow_cases() {
	local address=${IP[dma]}

	ip address add "${address}3/24" dev "${NEAR[$1]}"
	defer ip address delete "${address}3/24" dev "${NEAR[$1]}"
	OUTPUT=/tmp/slow.1 start bad_host dma good_but_slow
	slow=("$started")
	OUTPUT=/tmp/slow.2 start bad_host dma silence
	slow+=("$started")
	OUTPUT=/tmp/slow.3 start nvme_bad_host "${address}3" "$address" - io_silence
	slow+=("$started")
}

# expect_slow_cases OUTCOME: that of the silent ones.
expect_slow_cases() {
	local pid

	for pid in "${slow[@]}"; do
		succeeds "$pid"
	done
	expect_eq "$(cat /tmp/slow.?)" "good_but_slow status 0"$'\n'"silence $1"$'\n'"io_silence $1"
}

# ours [PARAMETER...]
ours() {
	local slow=()

	target "$@"
	serve "${IP[dma]}"
	attach "${IP[dma]}"
	start_writer
	mark_log
	! is_long || [ $# -gt 0 ] || start_slow_cases dma
	all_cases ours
	expect_log "a capsule of 63 bytes.*more commands than its queue holds"
	stop_writer
	expect_fail log_has "nvme[0-9]+: .*([Rr]econnect|recovery)"
	((${#slow[@]})) || return 0
	expect_slow_cases disconnected
	expect_log "host ${IP[dma]}3: no Connect command within 30 seconds"
}

# Only iWARP delivers private data at its own length.
short_request() {
	load "$1"
	serve "${IP[siw]}"
	expect_eq "$(bad_host siw short_request format)" $'short_request rejected 1\nformat rejected 2'
}

# nvmet-rdma does not sync in-capsule data, so its device is a plain one.
theirs() {
	local -A IP=([dma]=${IP[rxe]})
	local slow

	load nvmet_rdma
	serve "${IP[dma]}"
	start_slow_cases rxe
	PATIENCE=3 all_cases theirs
	expect_slow_cases kept
}

add_cores
if is_shortest; then add_fabric dma; else add_fabric rxe siw dma; fi
add_subsystem main
t "each bad host gets its status or is disconnected, and a good one goes on" ours
if ! is_shortest; then
	t "so it is with shared receive queues" ours use_srq=1 srq_size=256
	t "siw: a short request is rejected" short_request nvmet_rdma_rs
fi
# The nvmet-rdma of 7.2 takes a short request, and inline_wraps crashes it.
if has_control && ! is_linux 7.2; then
	t "siw: nvmet-rdma rejects it too" short_request nvmet_rdma
	t "nvmet-rdma differs only where the manual says" theirs
fi
run_tests
