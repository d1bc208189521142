#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: !CONFIG_KASAN
#
# What can be checked of an installation without building the module again.
# install.sh does the whole of it in a clean root.

# shellcheck source=scripts/lib/build.sh
. "$(dirname "$0")/../../scripts/lib/build.sh"
# shellcheck source=selftests/lib.sh
. "$TOP/selftests/lib.sh"

# staged TARGET: makes it in the guest's build, for a system whose root is $stage.
staged() {
	in_root make -s -C "$BUILD" "${KBUILD[@]}" CONFIG_MODULE_SIG_ALL= INSTALL_MOD_PATH="/src/$stage" "$1"
}

package_is_whole() {
	local packaged sources

	packaged=$(dpkg-deb -c "$("$TOP/scripts/make-deb")" | sed -n 's|.* \./usr/src/[^/]*/||p')
	sources=$(sed -nE 's/^(source_.* := |  )([^/ ][^ ]*\.rs)( \\)?$/\2/p' "$TOP/$BUILD/crate/.rdma_cm_rs.o.cmd")
	expect_match "$sources" 'verbs\.rs' "what the compiler read"
	expect_eq "$(comm -23 <(sort <<<"$sources") <(sort <<<"$packaged"))" "" "files that the package lacks"
}

consumers_work() {
	local language

	staged install
	cp -r "$TOP/selftests/host/outside" "$TOP/$stage/work/"
	for language in rust c; do
		kbuild -s W=e M="/src/$stage/work/outside/$language" RDMA_CM_RS="/src/$modules/rdma_cm_rs"
	done
	ONLY=none "$TOP/scripts/vm" --share "$TOP/$stage" -- \
		sh -c 'modprobe rdma_cm && selftests/host/outside/load'
}

target_is_installed() {
	expect_match "$(<"$TOP/$modules/modules.dep")" "nvmet_rdma_rs\.ko[^:]*: .*rdma_cm_rs\.ko"
}

command_is_installed() {
	expect_match "$("$TOP/$stage/usr/local/bin/rdma-gid" --help)" '^Usage: rdma-gid'
	expect_match "$(<"$TOP/$stage/usr/local/share/man/man8/rdma-gid.8")" 'TH RDMA-GID 8'
	expect_match "$(dpkg-deb -c "$("$TOP/scripts/make-deb")")" 'rwxr-xr-x[^:]*:.. ./usr/bin/rdma-gid.*man8/rdma-gid.8.gz'
}

# headers KSRC: prints what `make nvmet` finds there.
headers() {
	in_root env KSRC="$1" "/src/$BUILD/scripts/nvmet-headers" "/cache/$KERNEL_DIR/obj" 2>&1 || true
}

target_finds_its_header() {
	local source

	source=$(kernel_source)
	defer rm -rf "$TOP/$BUILD/build"
	expect_eq "$(headers "")" "$source/drivers/nvme/target"
	in_root tar -cf "$stage/work/linux.tar" -C "${source%/*}" "${source##*/}/drivers/nvme"
	expect_match "$(headers "/src/$stage/work/linux.tar")" "^/src/$BUILD/build/nvmet-"
	expect_match "$(headers /usr)" "has no drivers/nvme/target/nvmet.h.*package linux-source-"
}

nothing_is_left() {
	[ -e "$TOP/$modules/rdma_cm_rs" ] || fail "nothing is installed"
	staged uninstall
	expect_eq "$(find "$TOP/$modules" "$TOP/$stage/usr" -name '*rdma*_rs*' -o -name 'rdma-gid*')" "" "files left"
	expect_fail grep -q rdma_cm_rs "$TOP/$modules/modules.dep"
}

need_kernel
open_build "$FLAVOUR"
build_module || die "rdma_cm_rs did not build."
build_consumers ulp ONLY= || die "the NVMe target did not build."
close_build
stage=$(cd "$TOP" && mktemp -d build/staged.XXXXXX)
defer rm -rf "$TOP/$stage"
modules=$stage/lib/modules/$(kernel_release)
mkdir -p "$TOP/$modules" "$TOP/$stage/work"
touch "$TOP/$modules"/modules.{dep,order,builtin,builtin.modinfo}

t "the package has every file of the crate" package_is_whole
t "outside Rust and C consumers work on what make install leaves" consumers_work
t "make install takes the NVMe target along" target_is_installed
t "make install and the package have rdma-gid and its manual" command_is_installed
t "make nvmet finds its header in a tree or a tarball, or names the package" target_finds_its_header
t "make uninstall leaves nothing behind" nothing_is_left
run_tests
