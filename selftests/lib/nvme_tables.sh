# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Reads the NVMe transports' tables in debugfs.

# shellcheck disable=SC2034 # The test scripts use these.
declare PORTS=$DEBUGFS/nvmet_rdma_rs/ports QUEUES=$DEBUGFS/nvmet_rdma_rs/queues \
	HOST_QUEUES=$DEBUGFS/nvme_rdma_rs/queues

# shows_row FILE REGEX: whether a whole row matches.
shows_row() {
	local row

	while IFS= read -r row; do
		[[ ! $row =~ ^$2$ ]] || return 0
	done <"$1"
	return 1
}

expect_row() {
	shows_row "$@" || fail "no '$2' in: $(<"$1")"
}

# sums FILE COLUMN...: prints the sum of each over the I/O queues.
sums() {
	awk -v names="${*:2}" '
		NR == 1 { for (i = 1; i <= NF; i++) at[$i] = i; count = split(names, name) }
		NR > 1 && $at["QID"] > 0 { for (i = 1; i <= count; i++) sum[i] += $at[name[i]] }
		END { for (i = 1; i <= count; i++) printf "%d%s", sum[i], i < count ? " " : "\n" }' "$1"
}
