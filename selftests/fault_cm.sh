#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each allocation of a listen, a connect and an accept fails once.
#
# Much of that work runs on workqueues, out of the reach of fail-nth. So failslab
# counts the allocations of all tasks that have rdma_cm_rs or the consumer on
# their stack, and fails every INTERVALth; the consumer uses up all but N of them.
#
# needs: CONFIG_FAILSLAB

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
. "$SELFTESTS/lib/careless.sh"

FAILSLAB=$DEBUGFS/failslab
# A siw listener alone makes 256: iw_cm and siw each preallocate a backlog of 128.
INTERVAL=512

# configure FILE VALUE: until the test ends. A relative FILE is one of failslab's.
configure() {
	local file=$1 old

	[[ $file == /* ]] || file=$FAILSLAB/$file
	read -r old <"$file"
	defer eval "echo $old >$file"
	echo "$2" >"$file"
}

arm() {
	echo 1 >"$FAILSLAB/times"
}

aim() {
	local table symbols cache

	table=$(grep -A1 -F -e ' __vmalloc_node_range_noprof' -e '[rdma_cm_rs]' -e '[rdma_rs_careless]' /proc/kallsyms)
	mapfile -t symbols < <(grep -E ' [tT] .*\[rdma_(cm_rs|rs_careless)\]$' <<<"$table" | sort)
	configure require-start "0x${symbols[0]%% *}"
	configure require-end "0x${symbols[-1]:0:13}fff"
	configure stacktrace-depth 16

	# vmalloc, which the drivers' queues use, would answer with a stack trace.
	mapfile -t -n 2 symbols <<<"$table"
	configure reject-start "0x${symbols[0]%% *}"
	configure reject-end "0x${symbols[1]%% *}"

	# kmemleak's record of each allocation would count as another.
	configure cache-filter Y
	for cache in /sys/kernel/slab/kmalloc-[0-9]*; do
		configure "$cache/failslab" 1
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

walk() {
	local n errors=0 outcome

	start "$1"
	configure times 0
	configure verbose 0
	configure ignore-gfp-wait N
	configure interval "$INTERVAL"
	configure probability 100

	# Counting stops with each failure, so from here on the count is known.
	arm
	attempt allocate "$INTERVAL"
	fired || fail "failslab does not see the consumer"

	for ((n = 1; ; n++)); do
		((n < INTERVAL)) || fail "there are more than $INTERVAL allocations"
		arm
		attempt allocate $((INTERVAL - n))
		attempt pair "$HOST:$((PORT + n))"
		outcome=$REPLY
		fired || break
		[ -z "$outcome" ] || errors=$((errors + 1))
		# The failure may have hit the message that tells the server of the close.
		careless release
		DEADLINE=20 wait_until counted live -eq 0
	done
	echo 0 >"$FAILSLAB/times"
	careless release
	echo "# $((n - 1)) allocations failed in turn; $errors of them ended the attempt"
	expect_eq "$outcome" "" "the attempt without a failure"
	((errors >= 15)) || fail "too few failures reached the consumer"
}

# There is one range of addresses, so the drivers should not lie between the two.
unload rdma_rxe
unload siw
load rdma_cm_rs
load rdma_rs_careless
aim
careless_setup
t "rxe: each allocation of a connection's life fails once, and nothing is left" walk rxe
t "siw: each allocation of a connection's life fails once, and nothing is left" walk siw
run_tests
