# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs a test of nvme_rdma_rs against either target. The device under test is the host's, so the
# ends of lib/nvme.sh change places: the target is always on plain rxe or siw.

# shellcheck source=selftests/lib/nvme_hosts.sh
. "$SELFTESTS/lib/nvme_hosts.sh"

# Each test loads its own.
H=''

# between HOST TARGET KIND COMMAND...: runs COMMAND with those modules, and the host on the device
# `kind`. The target's address is in `address`.
between() {
	local H=$1 M=$2 kind=$3 address

	host_address "${IP[$kind]}"
	address=$from
	on "$kind"
	target
	load "$H"
	defer wait_until host_is_idle
	"${@:4}"
}

# against_both "KIND[!]..." SENTENCE COMMAND...: registers a test on each kind. The short form takes
# the targets in turn, and that of the sanitizer kernel has only the kinds with `!`. That kernel has
# only our target, since lockdep finds a fault in nvmet-rdma: see docs/kernel-faults.md.
# TARGET names a single one.
against_both() {
	local kind target targets=(nvmet_rdma nvmet_rdma_rs)

	[ -z "${TARGET:-}" ] || targets=("$TARGET")
	! slow_kernel || targets=(nvmet_rdma_rs)
	for kind in $1; do
		[[ $kind == *! ]] || ! is_shortest || continue
		kind=${kind%!}
		for target in "${targets[@]}"; do
			is_long || [ "$target" = "${targets[_turn % ${#targets[@]}]}" ] || continue
			t "$kind, $target: $2" between nvme_rdma_rs "$target" "$kind" "${@:3}"
		done
		_turn=$((_turn + 1))
	done
}
_turn=0

# as_before "KIND[!]..." SENTENCE COMMAND...: the same, and the long form shows that nvme-rdma passes too.
as_before() {
	against_both "$@"
	! has_control || t "rxe, nvme-rdma: $2" between nvme_rdma nvmet_rdma rxe "${@:3}"
}

is_ours() {
	[ "$H" = nvme_rdma_rs ]
}

# join [OPTION...]: as attach, from the device `kind` to `address`.
join() {
	attach "${IP[$kind]}" traddr="$address" host_traddr="${IP[$kind]}" "$@"
}

host_is_idle() {
	holds_nothing nvme_rdma_rs && ! shows cm_id '\[nvme_rdma_rs\]'
}

# run_fio JOB_OPTION...: writes, reads and compares on the first namespace.
run_fio() {
	fio --output=/tmp/fio --thread --filename="/dev/${disks[0]}" --direct=1 --ioengine=libaio --rw=randwrite \
		--verify=pattern --verify_pattern="0x$RANDOM%o" --verify_fatal=1 --verify_state_save=0 "$@" ||
		fail "$(grep err= /tmp/fio)"
}
