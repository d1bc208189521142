#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# `make adopt` and `make unadopt`, as a user runs them. ADOPTED keeps them away
# from what the user of this checkout has adopted.
#
# needs: !CONFIG_KASAN

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/../lib.sh"

cd "$(dirname "$0")/../.."
unset MAKEFLAGS MODULES DESTDIR KDIR
mkdir -p build
ADOPTED=$(mktemp -d build/adopted.XXXXXX)
SCRATCH=$(mktemp -d)
export ADOPTED ONLY=none
defer rm -rf "$ADOPTED" "$SCRATCH"

# run MAKE_ARGUMENT...: sets OUTPUT.
run() {
	OUTPUT=$(make -s "$@" 2>&1) || fail "$OUTPUT"
}

# refused REGEX MAKE_ARGUMENT...
refused() {
	! OUTPUT=$(make -s "${@:2}" 2>&1) || fail "make ${*:2} succeeded"
	expect_match "$OUTPUT" "$1"
	expect_fail compgen -G "$ADOPTED/*"
}

# own_module NAME EXPRESSION: a module that loads only if EXPRESSION is true.
own_module() {
	mkdir "$SCRATCH/$1"
	echo "obj-m := $1.o" >"$SCRATCH/$1/Kbuild"
	cat >"$SCRATCH/$1/$1.c" <<-EOF
	#define pr_fmt(fmt) "own: " fmt
	#include <linux/module.h>
	#include <rdma/ib_cache.h>
	static int __init start(void) { return $2 ? 0 : -EINVAL; }
	module_init(start);
	MODULE_DESCRIPTION("A user's module");
	MODULE_LICENSE("GPL");
	EOF
}

# Prints the modules that use rdma_cm_rs in a guest that has loaded the named ones.
holders() {
	scripts/vm -- sh -c "modprobe -a rdma_cm_rs $* && echo /sys/module/rdma_cm_rs/holders/*" |
		sed 's,/[^ ]*/,,g'
}

guest() {
	own_module mine 'rdma_is_zero_gid(&zgid)'
	run adopt MODULES="rdma-ucm nvme_rdma $SCRATCH/mine"
	expect_eq "$(cd "$SCRATCH/mine" && echo *)" "Kbuild mine.c" "the user's directory"
	run unadopt MODULES=nvme_rdma
	expect_eq "$(holders rdma_ucm nvme-rdma mine)" "mine rdma_ucm"
	run unadopt
	expect_eq "$(holders rdma_ucm nvme-rdma)" '*'
	run unadopt
	expect_match "$OUTPUT" "No module is adopted"
}

# Debian's own siw and rdma_cm fail these tests, or stop the guest.
patched() {
	local file

	run adopt MODULES="siw rdma-cm"
	for file in patches/{siw,rdma_cm}/*.patch; do
		expect_match "$OUTPUT" "(Applied|already has) $file"
	done
	OUTPUT=$(MATCH='health checks|wrong length|route query' ONLY=cma_removal \
		scripts/vm -- sh -c 'modprobe rdma_cm_rs && selftests/patches.sh' 2>&1) || fail "$OUTPUT"
	expect_match "$OUTPUT" $'\nok 3 '
	run unadopt
}

# licence_patch NAME FROM TO: a patch for rdma_ucm that changes its licence.
licence_patch() {
	mkdir -p "$SCRATCH/patches/rdma_ucm"
	cat >"$SCRATCH/patches/rdma_ucm/$1.patch" <<-EOF
	--- a/drivers/infiniband/core/ucma.c
	+++ b/drivers/infiniband/core/ucma.c
	@@ -60 +60 @@
	-MODULE_LICENSE("$2");
	+MODULE_LICENSE("$3");
	EOF
}

# The second run would find the last patch in the source, had the first changed that.
other_sources() {
	local adopt=(adopt MODULES=rdma_ucm PATCHES="$SCRATCH/patches")

	licence_patch 1 "GPL v2" "Dual BSD/GPL"
	licence_patch 2 "Dual BSD/GPL" "Dual MIT/GPL"
	run "${adopt[@]}"
	expect_match "$OUTPUT" "already has [^ ]*/1.patch.*Applied [^ ]*/2.patch"
	grep -qa "license=Dual MIT/GPL" "$ADOPTED/rdma_ucm.ko"
	grep -qa rdma_rs_reject "$ADOPTED/rdma_ucm.ko"
	run unadopt
	licence_patch 3 Proprietary GPL
	refused "Applied [^ ]*/2.patch.*/3.patch does not apply" "${adopt[@]}"
}

destdir() {
	local file

	run adopt MODULES=rdma_ucm DESTDIR="$SCRATCH/root"
	file=$(find "$SCRATCH/root" -type f)
	expect_match "$file" '/lib/modules/[^/]+/updates/rdma_cm_rs-adopted/rdma_ucm\.ko$'
	grep -qa rdma_rs_reject "$file"
	expect_fail compgen -G "$ADOPTED/*"
	run unadopt DESTDIR="$SCRATCH/root"
	expect_eq "$(find "$SCRATCH/root" -type f)" ""
}

refusals() {
	own_module plain true
	refused "ib_cm cannot be adopted: rdma_cm_rs depends on it" adopt MODULES="rdma_ucm ib_cm"
	refused "rdma_cm cannot be adopted: rdma_cm_rs depends on it" adopt MODULES=rdma_cm PATCHES=none
	refused "siw cannot be adopted: it uses none of the calls" adopt MODULES=siw PATCHES=none
	refused "neither a directory nor 'none'" adopt MODULES=siw PATCHES="$SCRATCH/missing"
	refused "plain cannot be adopted: it uses none of the calls" adopt MODULES="$SCRATCH/plain"
	refused "has no module named rdma_nothing" adopt MODULES=rdma_nothing
	refused "is not a directory with a Kbuild" adopt MODULES=./missing
	refused "name the modules" adopt
	refused "takes an explicit DESTDIR" adopt MODULES=rdma_ucm KDIR="$SCRATCH"
	refused "no module named rdma_ucm is adopted" unadopt MODULES=rdma_ucm
}

complete_header() {
	local mapped tested

	mapped=$(sed -n 's/^#define rdma_\([a-z0-9_]*\)\t*rdma_rs_\1$/\1/p' include/rdma_cm_rs_compat.h | sort)
	tested=$(grep -oP '\bX\(\K\w{2,}' selftests/modules/rdma_rs_twins/twins.h | sort)
	expect_eq "$mapped" "$tested"
}

t "modprobe in the guest prefers adopted modules, until they are unadopted" guest
t "siw and rdma_cm are rebuilt with their patches" patched
t "a patch that the source has is passed over, and one that does not fit is refused" other_sources
t "DESTDIR takes the modules instead of the guest" destdir
t "what cannot be adopted is refused with the reason" refusals
t "the header maps each call to the twin that is compared with it" complete_header
run_tests
