# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the tests of the command rdma-gid share. It runs under the command in AS, and `rxe` is the
# device whose slots count.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "${BASH_SOURCE[0]}")/gid.sh"

# shellcheck disable=SC2034 # The test scripts use it.
NOBODY=(setpriv --reuid 65534 --regid 65534 --clear-groups)
AS=() rxe='' out='' err='' slot=''

# gid STATUS ARGUMENT...: leaves what it prints in `out` and `err`.
gid() {
	local status=0

	out=$("${AS[@]}" rdma-gid "${@:2}" 2>/tmp/err) || status=$?
	err=$(</tmp/err)
	expect_eq "$status" "$1" "the status of rdma-gid ${*:2} ($err)"
	(($1 != 0)) || expect_eq "$err" ""
}

# ends STATUS REGEX ARGUMENT...: with one line that matches.
ends() {
	gid "$1" "${@:3}"
	expect_match "$err" "^rdma-gid: [^"$'\n'"]*$2[^"$'\n'"]*\$"
}

# unusable REGEX ARGUMENT...
unusable() {
	ends 1 "$1" --index "${@:2}"
	expect_eq "$out" ""
}

# index_is ADDRESS ARGUMENT...
index_is() {
	find_slot slot "$rxe" gid="$1"
	gid 0 --index "${@:2}"
	expect_eq "$out" "$slot" "${*:2}"
}

# json_is WANT FILTER: of the last output.
json_is() {
	expect_eq "$(jq -r "$2" <<<"$out")" "$1" "$2"
}
