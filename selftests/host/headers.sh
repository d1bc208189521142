#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: !CONFIG_KASAN
#
# Builds a clone against headers as others than Debian lay them out.

# shellcheck source=scripts/lib/build.sh
. "$(dirname "$0")/../../scripts/lib/build.sh"
# shellcheck source=selftests/lib.sh
. "$TOP/selftests/lib.sh"

# lay_out NAME: makes $dir/headers as `make bindeb-pkg` does, and the sources in $dir/clone.
lay_out() {
	dir=$work/$1
	mkdir -p "$TOP/$dir/clone"
	list_sources | env -C "$TOP" xargs -d '\n' cp --parents -t "$dir/clone"
	in_root env -C "$obj" srctree="$(kernel_source)" SRCARCH=x86 CC=gcc HOSTCC=gcc \
		"$(kernel_source)/scripts/package/install-extmod-build" "/src/$dir/headers"
	make=(in_root make -s -j"$(nproc)" -C "$dir/clone" KDIR="/src/$dir/headers")
}

# refuses REGEX COMMAND...
refuses() {
	local output

	! output=$("${@:2}" 2>&1) || fail "succeeded: ${*:2}"
	expect_match "$output" "$1"
}

# What was built must load, and serve consumers that are built against the same headers.
builds_and_works() {
	local language modules

	modules=$dir/lib/modules/$(kernel_release)
	"${make[@]}"
	mkdir -p "$TOP/$modules" "$TOP/$dir/work"
	touch "$TOP/$modules"/modules.{dep,order,builtin,builtin.modinfo}
	"${make[@]}" install CONFIG_MODULE_SIG_ALL= INSTALL_MOD_PATH="/src/$dir"
	cp -r "$TOP/selftests/host/outside" "$TOP/$dir/work/"
	for language in rust c; do
		in_root make -s -C "$dir/headers" M="/src/$dir/work/outside/$language" \
			RDMA_CM_RS="/src/$modules/rdma_cm_rs"
	done
	ONLY=none "$TOP/scripts/vm" --share "$TOP/$dir" -- sh -c 'modprobe rdma_cm && selftests/host/outside/load'
}

arch_builds() {
	lay_out arch
	in_root cp "$obj/.config" "$dir/headers/"
	in_root sh -c "install -m644 -Dt $dir/headers/rust $obj/rust/*.rmeta $obj/rust/*.so"
	builds_and_works
}

bindeb_builds() {
	lay_out bindeb
	refuses 'no Rust metadata.*make metadata' "${make[@]}"
	refuses "not one of Debian's.*KSRC=" "${make[@]}" metadata
	"${make[@]}" metadata KSRC="$(kernel_source)"
	builds_and_works
}

others_are_refused() {
	lay_out others
	sed -i 's/^CONFIG_X86_64=/CONFIG_RISCV=/' "$TOP/$dir/headers/include/config/auto.conf"
	refuses 'neither x86-64 nor arm64' in_root scripts/make-metadata --check "$dir/headers"
	sed -i 's/"[0-9.]*/"7.30.1/' "$TOP/$dir/headers/include/generated/utsrelease.h"
	refuses 'is not Linux 7.3 or .*ANY_KERNEL=1' in_root scripts/make-metadata --check "$dir/headers"
}

export KERNEL=stock
need_kernel
obj=/cache/$KERNEL_DIR/obj
mkdir -p "$TOP/build"
work=$(cd "$TOP" && mktemp -d build/headers.XXXXXX)
defer rm -rf "$TOP/$work"

t "headers with Rust metadata but no generated Rust files, as Arch's, are enough" arch_builds
t "headers without Rust metadata or .config, as those of bindeb-pkg, need only the source" bindeb_builds
t "the check that DKMS makes refuses another architecture or series" others_are_refused
run_tests
