#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Random calls of the safe API, from tasks and from callbacks, while devices go
# and the caller unloads. It is meant for the sanitizer kernel, whose reports
# fail the run. SEED repeats the dice, but not who throws them:
#
#   scripts/vm --kernel debug -- env SEED=7 LOADS=50 selftests/random_calls.sh

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
. "$SELFTESTS/lib/leftovers.sh"

! slow_kernel || : "${LOADS:=1}"
: "${SEED:=1}" "${LOADS:=2}"

# The module knows these addresses.
HOSTS=(192.0.2.1 198.51.100.1 203.0.113.1)
DRIVERS=(rxe siw rxe)
LINKS=() DEVICES=()

add_device() {
	local device

	add_rdma "${DRIVERS[$1]}" device "${LINKS[$1]}"
	DEVICES[$1]=$device
}

replace_device() {
	del_rdma "${DEVICES[$1]}"
	add_device "$1"
}

random() {
	must rdma_rs_random "$@"
}

nothing_missing() {
	random missing
	PROGRESS=${#REPLY}
	[ -z "$REPLY" ]
}

# one_load NUMBER
one_load() {
	local task tasks=() i

	load rdma_rs_random
	random start $((SEED * 1000 + $1))
	for task in 1 2; do
		random run &
		tasks+=($!)
	done
	# A miss is reported with the counts.
	(($1)) || (DEADLINE=90 wait_until nothing_missing) || true
	for i in "${!HOSTS[@]}"; do
		replace_device "$i"
	done

	# An open control file keeps the module. Its callbacks go on calling.
	random stop
	for task in "${tasks[@]}"; do
		wait "$task"
	done
	unload rdma_rs_random
}

# Prints the counts of all loads, and fails if one is zero.
report() {
	kernel_log | awk '
		$1 == "rdma_rs_random:" && $2 == "count" {
			if (!($3 in made))
				names[++kinds] = $3
			made[$3] += $4
			succeeded[$3] += $5
		}
		END {
			printf "# %-20s %7s %9s\n", "kind", "made", "succeeded"
			for (i = 1; i <= kinds; i++) {
				printf "# %-20s %7d %9d\n", names[i], made[names[i]], succeeded[names[i]]
				missing += !made[names[i]]
			}
			exit !kinds || missing
		}'
}

random_calls() {
	local i

	echo "# seed $SEED"
	for i in "${!HOSTS[@]}"; do
		add_device "$i"
	done
	mark_log
	for ((i = 0; i < LOADS; i++)); do
		one_load "$i"
		expect_no_leftovers
	done
	report || fail "a kind of call was never made"
	expect_eq "$(kernel_log | grep -c 'ended with 0 buffers out and 0 garbled')" "$LOADS" \
		"loads that got back every handler and buffer, with the right bytes"
}

load rdma_cm_rs
for host in "${HOSTS[@]}"; do
	add_dummy link "$host/24"
	LINKS+=("$link")
done

t "random calls while devices go and the caller unloads leave nothing behind" random_calls
run_tests
