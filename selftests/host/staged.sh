#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: !CONFIG_KASAN
#
# What can be checked of an installation without building the module again.
# install.sh does the whole of it in a clean root.

# shellcheck source=scripts/lib/package.sh
. "$(dirname "$0")/../../scripts/lib/package.sh"
# shellcheck source=selftests/lib.sh
. "$TOP/selftests/lib.sh"

# staged TARGET: makes it in the guest's build, for a system whose root is $stage.
staged() {
	in_root make -s -C "$BUILD" "${KBUILD[@]}" CONFIG_MODULE_SIG_ALL= INSTALL_MOD_PATH="/src/$stage" "$1"
}

package_is_whole() {
	local packaged sources

	packaged=$(dpkg-deb -c "$package" | sed -n 's|.* \./usr/src/[^/]*/||p')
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

transports_are_installed() {
	local core

	for core in nvme nvmet; do
		expect_match "$(grep "/${core}_rdma_rs\.ko" "$TOP/$modules/modules.dep")" ": .*rdma_cm_rs\.ko"
	done
}

replacements_serve() {
	local core

	kbuild -s M="/src/$BUILD/ulp/replacements" CORES="nvme nvmet"
	for core in nvme nvmet; do
		stage_transport "$core" "$TOP/$stage/replaced" /etc/modprobe.d
	done
	ADOPTED=$BUILD/ulp/replacements ONLY=none "$TOP/scripts/vm" --share "$TOP/$stage/replaced" -- \
		selftests/host/outside/replaced
}

# Kbuild is asked what it would pass to the compiler, for this source and for that with one more line.
symbols_follow_source() {
	local copy=$stage/work/copy digests=() line

	stage_crate "$TOP/$copy"
	for line in '' '//'; do
		printf %s "$line" >>"$TOP/$copy/cm/id/state.rs"
		# shellcheck disable=SC2016 # make expands it.
		digests+=("$(in_root make -s -f "$copy/Kbuild" src="$copy" --eval 'digest: ; @echo $(crate-digest)' digest)")
	done
	expect_match "$(<"$TOP/$BUILD/crate/.rdma_cm_rs.o.cmd")" "-Cmetadata=${digests[0]:-none} "
	[ "${digests[0]}" != "${digests[1]}" ] || fail "the digest has not changed"
}

command_is_installed() {
	expect_match "$("$TOP/$stage/usr/local/bin/rdma-gid" --help)" '^Usage: rdma-gid'
	expect_match "$(<"$TOP/$stage/usr/local/share/man/man8/rdma-gid.8")" 'TH RDMA-GID 8'
	expect_match "$(dpkg-deb -c "$package")" 'rwxr-xr-x[^:]*:.. ./usr/bin/rdma-gid.*man8/rdma-gid.8.gz'
}

# headers nvme|nvmet KSRC: prints what that target of make finds there.
headers() {
	in_root env KSRC="$2" "/src/$BUILD/scripts/nvme-headers" "/cache/$KERNEL_DIR/obj" "$1" 2>&1 || true
}

transports_find_their_headers() {
	local source core

	source=$(kernel_source)
	defer rm -rf "$TOP/$BUILD/build"
	in_root tar -cf "$stage/work/linux.tar" -C "${source%/*}" "${source##*/}/drivers/nvme"
	for core in nvme nvmet; do
		expect_eq "$(headers "$core" "")" "$source/drivers/nvme"
		expect_match "$(headers "$core" "/src/$stage/work/linux.tar")" "^/src/$BUILD/build/nvme-"
		expect_match "$(headers "$core" /usr)" "has no drivers/nvme/.*\.h.*package linux-source-"
	done
	expect_eq "$(env -C "$TOP/$BUILD/build" sh -c 'echo */*/*' | sed 's|nvme-[^/]*/||g')" \
		"host/fabrics.h host/nvme.h target/nvmet.h"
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
build_consumers ulp ONLY= || die "the NVMe transports did not build."
close_build
package=$("$TOP/scripts/make-deb" crate)
stage=$(cd "$TOP" && mktemp -d build/staged.XXXXXX)
defer rm -rf "$TOP/$stage"
modules=$stage/lib/modules/$(kernel_release)
mkdir -p "$TOP/$modules" "$TOP/$stage/work"
touch "$TOP/$modules"/modules.{dep,order,builtin,builtin.modinfo}

t "the package has every file of the crate" package_is_whole
t "outside Rust and C consumers work on what make install leaves" consumers_work
t "make install takes both NVMe transports along" transports_are_installed
t "under the C modules' names, they load as those do and serve a restored configuration" replacements_serve
t "the crate's symbols carry a digest of its source, wherever that is" symbols_follow_source
t "make install and the package have rdma-gid and its manual" command_is_installed
t "make nvme and make nvmet find their headers in a tree or a tarball, or name the package" transports_find_their_headers
t "make uninstall leaves nothing behind" nothing_is_left
run_tests
