#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The kernel may run the crate's work functions and C callbacks after a consumer
# has unloaded. So none may be compiled into a consumer, as happens to generic
# and inline code.

# shellcheck source=scripts/lib/build.sh
. "$(dirname "$0")/../../scripts/lib/build.sh"
# shellcheck source=selftests/lib.sh
. "$TOP/selftests/lib.sh"

# A work function of one of the crate's types, and a function or inherent method of a callback's name.
WORK='^<([a-z_:]+::(Arc|Pin|Box)<)*rdma_cm_rs::.* as kernel::workqueue::[A-Za-z]*WorkItem(Pointer)?(<.*>)?>::run'
CALLBACK='^(rdma_cm_rs[a-z_:]*|<rdma_cm_rs::([^ ]|, )*>)::(upcall|done|event|notify|report|run)($|::<|\.)'

# callbacks MODULE: prints those that it defines.
callbacks() {
	in_root nm -C --defined-only "$1" | sed -n 's/^[0-9a-f]* [tTW] //p' | grep -E "$WORK|$CALLBACK" || [ $? = 1 ]
}

recognised() {
	local found

	found=$(callbacks "$BUILD/rdma_cm_rs.ko")
	grep -qE "$WORK" <<<"$found" || fail "no work function in: $found"
	grep -qE "$CALLBACK" <<<"$found" || fail "no callback in: $found"
}

no_copies() {
	local module found copies='' consumers=0

	for module in "${MODULES[@]:1}"; do
		[[ $(in_root nm -u "$module") == *" _R"*rdma_cm_rs* ]] || continue
		consumers=$((consumers + 1))
		found=$(callbacks "$module")
		copies+=${found:+$'\n'${module##*/}:$'\n'$found}
	done
	((consumers > 0)) || fail "no Rust consumer was built"
	[ -z "$copies" ] || fail "these would run after their module has gone:$copies"
}

need_kernel
open_build "$FLAVOUR"
build_all
t "the crate's own work functions and C callbacks are recognised" recognised
t "no consumer has a copy of one" no_copies
run_tests
