#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each allocation of a pool, a shared queue, a buffer and a transfer fails once.
#
# needs: CONFIG_FAILSLAB

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/rma.sh
. "$SELFTESTS/lib/rma.sh"

M=rdma_rs_rma
FAILSLAB=$DEBUGFS/failslab

# Only what is allocated with the consumer on the stack fails, and not kmemleak's record of it.
aim() {
	local symbols cache

	mapfile -t symbols < <(grep -E " [tT] .*\[$M\]$" /proc/kallsyms | sort)
	set_knob "$FAILSLAB/require-start" "0x${symbols[0]%% *}"
	set_knob "$FAILSLAB/require-end" "0x${symbols[-1]:0:13}fff"
	# siw leaks a region's page list if an allocation in there fails.
	mapfile -t symbols < <(grep -E ' [tT] .*\[siw\]$' /proc/kallsyms | sort | grep -A1 -w siw_mr_add_mem)
	set_knob "$FAILSLAB/reject-start" "0x${symbols[0]%% *}"
	set_knob "$FAILSLAB/reject-end" "0x${symbols[1]%% *}"
	set_knob "$FAILSLAB/verbose" 0
	set_knob "$FAILSLAB/ignore-gfp-wait" N
	set_knob "$FAILSLAB/cache-filter" Y
	for cache in /sys/kernel/slab/kmalloc-[0-9]*; do
		set_knob "$cache/failslab" 1
	done
	set_knob "$DEBUGFS/fail_page_alloc/min-order" 99
}

walk() {
	local n left errors=0

	defer rma release
	rma hold "$1" "${IP[$1]}" idle
	for ((n = 1; ; n++)); do
		# The control file's own allocations may be the ones that fail.
		echo "$n" >/proc/self/fail-nth
		ctl "$M" use >/dev/null 2>&1 || errors=$((errors + 1))
		read -r left </proc/self/fail-nth
		echo 0 >/proc/self/fail-nth
		expect_match "$REPLY" '^(ENOMEM|)$' "allocation $n"
		((left == 0)) || break
	done
	echo "# $((n - 1)) allocations failed in turn; $errors of them ended the attempt"
	((errors >= 40)) || fail "too few failures reached the consumer"
	rma use
}

add_kinds siw dma
load "$M"
injects_failures
aim
t "siw: each allocation fails once, and every buffer comes back" walk siw
t "dma: each allocation fails once, and every buffer comes back" walk dma
t "nothing is left" wait_until holds_nothing "$M"
run_tests
