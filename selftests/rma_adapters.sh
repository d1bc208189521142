#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# modules: rdma_rs_rma rdma_rs_quirks
#
# Remote memory access stays safe, and works, with the habits of real drivers and
# of real DMA. The cases are in modules/rdma_rs_rma.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/rma.sh
. "$SELFTESTS/lib/rma.sh"
# shellcheck source=selftests/lib/limits.sh
. "$SELFTESTS/lib/limits.sh"

# posing KIND DRIVER COMMAND...
posing() {
	pose "$1" "$2"
	"${@:3}"
}

# As hns, which complains of a local invalidation.
invalidates_as_hns() {
	pose dma hns
	habit "${DEVICE[dma]}" no_local_invalidation
	run_case dma "$1"
}

early_sends() {
	habit "${DEVICE[dma]}" sends_before_rts
	run_case dma too_early
}

# Of four sends that invalidate, two name the key of a read.
fences() {
	habit "${DEVICE[dma]}" overtakes_reads
	run_case dma fenced
	quirks hits "${DEVICE[dma]}" overtakes_reads
	expect_eq "$REPLY" 2
}

# registered KIND CASE COUNT: as on mlx5, a read of many segments may go through regions.
# COUNT is the least that the case then registers, with its exposures.
registered() {
	set_limit "${DEVICE[$1]}" max_sgl_rd 1
	quirks registrations "${DEVICE[$1]}"
	run_case "$1" "$2"
	quirks registrations "${DEVICE[$1]}"
	((REPLY >= $3)) || fail "$REPLY regions were registered"
}

# As irdma on a kernel with pages of 16 KiB, it lacks the kernel's size.
small_pages() {
	set_limit "${DEVICE[dma]}" page_size_cap $((PAGE / 4 | 2 << 20))
	registered dma sizes 12
}

# spied KIND CASE COUNT=REGEX...: what the device was given.
spied() {
	local pair

	quirks spy "${DEVICE[$1]}"
	defer quirks spy
	run_case "$1" "$2"
	quirks spied
	for pair in "${@:3}"; do
		expect_match " $REPLY " " $pair "
	done
}

# backlog KIND. Each grace period counts twice, and others may ask for a few.
backlog() {
	local before

	quirks expedited
	before=$REPLY
	mark_log
	run_case "$1" oldest_first
	quirks expedited
	((REPLY - before < 60)) || fail "it took $(((REPLY - before) / 2)) grace periods"
	! log_has "waiting for" || fail "the log is: $(kernel_log)"
}

is_let_go() {
	quirks spied
	[[ $REPLY == *" holders=0" ]]
}

# siw writes to the device five seconds after a TCP peer that says nothing has connected.
lingers() {
	local start

	quirks spy "${DEVICE[siw]}"
	defer quirks spy
	start=$SECONDS
	run_case siw read_alone
	rdma link delete "${DEVICE[siw]}"
	wait_until is_let_go
	((SECONDS - start >= 6)) || fail "it was freed after $((SECONDS - start)) s"
}

PAGE=$(getconf PAGESIZE)
KINDS=(rxe siw dma moving)
# The sanitizer kernel has no DMA operations but its own.
slow_kernel || KINDS+=(merging)
add_kinds "${KINDS[@]}"
load rdma_rs_rma

t "a request without bytes names none, to a driver that looks" despite reads_first_sge empty
t "a late write fails although its key has come round" run_case dma wrapped
t "a region's successor has another key, and an address that cannot be foreseen" despite repeats_keys replaced
t "hns is never asked for a local invalidation" invalidates_as_hns atomic
t "hns does not sleep in an exposure under a spinlock" posing dma hns despite allocates_to_map atomic
t "hns's write with an immediate is not taken for a message" despite imm_opcode write_immediate
t "ocrdma, whose regions cannot have another address, gets no pool" posing dma ocrdma run_case dma no_pool
t "regions have a page size that the device has" small_pages
t "nothing is sent before the connection, by a driver that would take it" early_sends
t "siw: nor there, and a list that was copied stays as it was" run_case siw too_early
t "a send that invalidates is fenced behind the reads of that key, and only then" fences
t "siw: it is refused until that read is over" run_case siw fenced
for kind in "${KINDS[@]}"; do
	t "$kind: any list is read into and written to" run_case "$kind" filled
	t "$kind: any list is exposed, up to its last byte" run_case "$kind" exposed
done
t "dma: bytes that may share a cache line are not given to the device" despite incoherent filled
t "dma: lists with gaps are read where long ones are registered" registered dma filled 8
t "dma: registered reads name several buffers of the peer's" registered dma several 5
t "moving: prepared pages are synced wherever their bounce buffers are" run_case moving any_context
t "dma: a read that is longer than a region takes two" registered dma long_read 3
t "moving: lists of pages work, whose first and last a bounce buffer moves" registered moving sizes 12
slow_kernel || t "merging: a segment is cut where a region is full" registered merging long_read 3
t "siw: a peer learns nothing of memory that it may only write" run_case siw write_only
t "siw: a read tells the peer no kernel address" spied siw read_alone kernel_addresses=0
t "siw: in a shared domain a read goes into a copy" spied siw read_in_company originals=0
if [[ $(</proc/version) == *PREEMPT_RT* ]]; then
	t "siw: not for a softirq queue, which a workqueue polls here" spied siw read_in_softirq originals=1
else
	t "siw: so it does if it ends in a softirq" spied siw read_in_softirq originals=0
fi
if ! is_linux 7.2; then
	t "siw: otherwise it does not" spied siw read_alone originals=1
	t "siw: but waits a grace period if a queue pair has come meanwhile" run_case siw company_comes
fi
t "rxe: an empty write follows each request of several packets" spied rxe long trailers=3
t "another iWARP driver gets immediates and the SQD state" posing siw erdma spied siw not_siw immediates=1
for kind in rxe siw; do
	t "$kind: 120 exposures end oldest first, with few grace periods and no report" backlog "$kind"
done
t "siw: a removed device's memory stays while a listener's peers can point to it" lingers
t "nothing is left" wait_until holds_nothing rdma_rs_rma
run_tests
