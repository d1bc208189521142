#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each allocation of a listen, a connect and an accept fails once: on rxe, and with LONG=1 on siw too.
#
# Much of that work runs on workqueues, out of the reach of fail-nth. So failslab
# counts the allocations of all tasks that have a module on their stack, and
# fails every INTERVALth; the consumer uses up all but N of them. That module is
# rdma_cm_rs and then the consumer, which holds the crate's generic code. One
# range of addresses for both would take in whatever was loaded between them.
#
# needs: CONFIG_FAILSLAB

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
. "$SELFTESTS/lib/careless.sh"

FAILSLAB=$DEBUGFS/failslab
INTERVAL=512

declare -A START END DEPTH=([rdma_cm_rs]=16 [rdma_rs_careless]=8)

# beneath MODULE: only allocations with its code on the stack count.
beneath() {
	echo "${START[$1]}" >"$FAILSLAB/require-start"
	echo "${END[$1]}" >"$FAILSLAB/require-end"
	echo "${DEPTH[$1]}" >"$FAILSLAB/stacktrace-depth"
}

aim() {
	local table symbols module cache

	table=$(grep -E ' [tT] .*\[(rdma_cm_rs|rdma_rs_careless)\]$' /proc/kallsyms | sort)
	for module in "${!DEPTH[@]}"; do
		mapfile -t symbols < <(grep -F "[$module]" <<<"$table")
		START[$module]=0x${symbols[0]%% *}
		END[$module]=0x${symbols[-1]:0:13}fff
	done
	set_knob "$FAILSLAB/require-start" 0
	set_knob "$FAILSLAB/require-end" 0
	set_knob "$FAILSLAB/stacktrace-depth" 1

	# kmemleak's record of each allocation would count as another.
	set_knob "$FAILSLAB/cache-filter" Y
	for cache in /sys/kernel/slab/kmalloc-[0-9]*; do
		set_knob "$cache/failslab" 1
	done
}

fired() {
	local times

	read -r times <"$FAILSLAB/times"
	((times == 0))
}

# The control file's own allocations may be the ones that fail.
attempt() {
	REPLY=
	ctl rdma_rs_careless "$@" >/dev/null 2>&1 || true
}

# Uses up allocations, so that the Nth from now on fails.
fail_nth() {
	beneath rdma_rs_careless
	echo 1 >"$FAILSLAB/times"
	attempt allocate $((INTERVAL - $1))
}

# walk_module DRIVER MODULE
walk_module() {
	local n failed=0 errors=0 outcome

	# Counting stops with each failure, so from here on the count is known.
	fail_nth 0
	fired || fail "failslab does not see the consumer"

	for ((n = 1; ; n++)); do
		((n < INTERVAL)) || fail "there are more than $INTERVAL allocations"
		fail_nth "$n"
		beneath "$2"
		attempt pair "$HOST:$((++PORT))"
		outcome=$REPLY
		fired || break
		failed=$((failed + 1))
		[ -z "$outcome" ] || errors=$((errors + 1))
		# The failure may have hit the message that tells the server of the close.
		careless release
		DEADLINE=20 wait_until counted live -eq 0
		# These are all alike: iw_cm and siw each preallocate a listener's backlog of 128.
		[[ $* != "siw rdma_rs_careless" ]] || ((n < 32 || n > 240)) || n=$((n + 15))
	done
	echo 0 >"$FAILSLAB/times"
	careless release
	echo "# $2: $failed allocations failed in turn; $errors of them ended the attempt"
	expect_eq "$outcome" "" "the attempt without a failure"
	((errors >= 15)) || fail "too few failures reached the consumer"
}

walk() {
	start "$1"
	injects_failures
	set_knob "$FAILSLAB/times" 0
	set_knob "$FAILSLAB/verbose" 0
	set_knob "$FAILSLAB/ignore-gfp-wait" N
	set_knob "$FAILSLAB/interval" "$INTERVAL"
	set_knob "$FAILSLAB/probability" 100
	walk_module "$1" rdma_cm_rs
	walk_module "$1" rdma_rs_careless
}

careless_setup
load rdma_rs_careless
aim
t "rxe: each allocation of a connection's life fails once, and nothing is left" walk rxe
! is_long || t "siw: each allocation of a connection's life fails once, and nothing is left" walk siw
run_tests
