#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Scripts read the debugfs files by the columns that the manual shows. More may come at the end.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

# columns FILE COLUMN...
columns() {
	local words

	read -ra words < <(grep -v '^#' "$DEBUGFS/rdma_cm_rs/$1")
	expect_eq "${words[*]:0:$# - 1}" "${*:2}"
}

load rdma_cm_rs
t "debugfs: gids has its columns" columns gids DEV PORT INDEX GID TYPE NETDEV IP UP IFINDEX NETNS
t "debugfs: history has its columns" columns history TIME EVENT DEV PORT INDEX GID TYPE NETDEV IFINDEX NETNS NOTE
t "debugfs: pins has its columns" columns pins DEV PORT INDEX GID STATE AGE HOLDER
t "debugfs: stats has its columns" columns stats NAME CALLS FALLBACKS
run_tests
