# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Ways to talk to rdma_rs_quirks, the adapter that behaves like hardware, and to
# rdma_rs_hardware, the consumer that accounts for its buffers. Their commands
# are listed in commands.c and rdma_rs_hardware.rs.

# shellcheck disable=SC2034 # The test scripts use these.
CONTEXTS=(softirq workqueue unbound direct)
STATES=(reset init datagram resolved pending accepted idle disconnecting sending busy)

# quirks WORD...: a command of the adapter that must succeed. The reply is in REPLY.
quirks() {
	must rdma_rs_quirks "$@"
}

# hardware WORD...: likewise for the consumer.
hardware() {
	must rdma_rs_hardware "$@"
}

# add_adapter VARIABLE LINK [moving|merging]: as add_rxe, with that kind of DMA. Load
# rdma_rs_quirks with no prefix or with "quirky".
add_adapter() {
	[ -e /sys/module/rdma_rxe ] || modprobe rdma_rxe
	unique "$1" "quirky${3:-}"
	defer del_rdma "${!1}"
	rdma link add "${!1}" type rxe netdev "$2"
}

# habit DEVICE HABIT...: switches habits on until the test ends, and counts their hits from zero.
habit() {
	local name

	for name in "${@:2}"; do
		defer cure "$1" "$name"
		quirks hits "$1" "$name"
		quirks on "$1" "$name"
	done
}

# cure DEVICE HABIT...
cure() {
	local name

	[ -e "/sys/class/infiniband/$1" ] || return 0
	for name in "${@:2}"; do
		quirks off "$1" "$name"
	done
}

# expect_shown DEVICE HABIT: the test did meet the habit.
expect_shown() {
	quirks hits "$1" "$2"
	((REPLY > 0)) || fail "$2 never showed"
}

# Fails if a real driver would have warned, crashed or corrupted memory since the last call.
no_complaints() {
	quirks complaints
	((REPLY > 0)) || return 0
	echo "# the adapter has $REPLY complaints:" >&2
	dmesg -t | grep complaint: | tail -n "$REPLY" | sort | uniq -c | sed 's/^/# /' >&2
	return 1
}

# bounce_slots VARIABLE: how many slots of 2 KiB are mapped for DMA.
bounce_slots() {
	read -r "$1" <"$DEBUGFS/swiotlb/io_tlb_used"
}

bounce_slots_are() {
	local _slots

	bounce_slots _slots
	PROGRESS=$_slots
	((_slots == $1))
}

# reports KEY=REGEX...: whether the consumer's counts are these.
reports() {
	local pair

	hardware report
	PROGRESS=${REPLY%% owed=*}
	for pair; do
		[[ " $REPLY " =~ \ $pair\  ]] || return 1
	done
}

# await_report KEY=REGEX...
await_report() {
	(wait_until reports "$@") || { hardware report; fail "the counts are $REPLY"; }
}

# Every id and queue pair goes, each within 10 seconds of the last, and each buffer has come back once.
expect_closed() {
	DEADLINE=10 await_report ids=0 qps=0
	reports owed=0 faults=0 || fail "the counts are $REPLY"
}

# through_dma SCRIPT: runs a suite's tests, less siw's, with the adapter for each rxe device.
through_dma() {
	local slots

	load rdma_rs_quirks
	bounce_slots slots
	mark_log
	MATCH=${MATCH:-^([^s]|s[^i])} "$SELFTESTS/$1"
	log_has ": does DMA now" || fail "no device was an adapter"
	no_complaints
	wait_until bounce_slots_are "$slots"
}
