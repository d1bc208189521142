# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What a consumer can leave behind.

# Prints every id and pin, and the verbs objects of the test modules.
leftovers() {
	local line

	rdma -b - <<<$'resource show cm_id\nresource show qp\nresource show cq\nresource show pd' |
		while read -r line; do
			[[ $line != *cm-idn* && $line != *rdma_rs_* ]] || echo "$line"
		done || echo "rdma resource failed"
	{
		read -r line
		while read -r line; do
			[[ $line == '#'* ]] || echo "$line"
		done
	} <"$DEBUGFS/rdma_cm_rs/pins"
}

no_leftovers() {
	local lines

	mapfile -t lines < <(leftovers)
	PROGRESS=${#lines[@]}
	((PROGRESS == 0))
}

# Waits until there are none, or lists them and returns a failure.
expect_no_leftovers() {
	(wait_until no_leftovers) && return 0
	leftovers | sed -n '1,20s/^/# left: /p' >&2
	return 1
}
