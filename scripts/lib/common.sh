# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# Messages and the cache, for every script that runs on the host.

set -euo pipefail

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/rdma_cm_rs
# The supported kernels, newest first.
SERIES=(7.3 7.2)

say() {
	printf '==> %s\n' "$*" >&2
}

# die LINE...: the first line names the cause, the others the cure.
die() {
	printf 'error: %s\n' "$1" >&2
	shift
	[ $# -eq 0 ] || printf '       %s\n' "$@" >&2
	exit 1
}

# release_of KDIR: prints what `uname -r` would for that kernel.
release_of() {
	sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' "$1/include/generated/utsrelease.h"
}

# series_of RELEASE: prints 7.3 for 7.3.8+deb13-amd64.
series_of() {
	grep -oE '^[0-9]+\.[0-9]+' <<<"$1"
}

# Prints a short digest of standard input.
digest() {
	sha256sum | cut -c1-12
}

# lock FILE WHAT: holds FILE until unlock, or until the calling (sub)shell ends.
lock() {
	exec {LOCK}>>"$1"
	flock -n "$LOCK" && return
	say "Waiting for another run to finish with $2"
	flock "$LOCK"
}

unlock() {
	flock -u "$LOCK"
}

# need_space GIB WHAT
need_space() {
	local free

	free=$(df -Pk "$CACHE" | awk 'NR == 2 { print int($4 / 1048576) }')
	[ "$free" -ge "$1" ] ||
		die "$2 needs $1 GiB, and $CACHE has $free GiB free." \
		    "Free some space, or point XDG_CACHE_HOME at a larger disk."
}

# logged LOG COMMAND...: runs COMMAND into LOG, and shows the end of LOG if it
# fails. A long step reports its progress every half minute.
logged() {
	local log=$1 start=$SECONDS shell=$BASHPID ticker status
	shift

	(
		ticks=0
		while sleep 1 && kill -0 "$shell" 2>/dev/null; do
			((++ticks % 30)) || printf '    %4d s  %.70s\n' \
				$((SECONDS - start)) "$(tail -n 1 "$log")" >&2
		done
	) >/dev/null &
	ticker=$!

	# A subshell in a condition would ignore errexit.
	set +e
	(set -e; "$@") >"$log" 2>&1 </dev/null
	status=$?
	set -e

	kill "$ticker" 2>/dev/null || true
	if [ "$status" -ne 0 ]; then
		tail -n 40 "$log" >&2
		if grep -qE 'Failed to fetch|Could not (resolve|connect)|Temporary failure resolving' "$log"; then
			die "Debian's packages could not be downloaded." \
			    "Check the network and http_proxy, or name a mirror with MIRROR=URL."
		fi
		die "that step failed. Its log is $log"
	fi
}

# stage NAME GIB WHAT COMMAND...: has "COMMAND... NAME" fill the cache directory NAME,
# unless that was done before. NAME carries a digest of the inputs. The marker
# is written last, so an interrupted stage starts afresh.
stage() {
	local name=$1 dir=$CACHE/$1

	[ ! -e "$dir/.done" ] || return 0
	(
		lock "$dir.lock" "$name"
		[ ! -e "$dir/.done" ] || exit 0
		rm -rf "$dir"
		need_space "$2" "$3"
		say "$3"
		mkdir "$dir"
		logged "$dir.log" "${@:4}" "$name"
		touch "$dir/.done"
	)
}
