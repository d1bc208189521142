#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: !CONFIG_KASAN
# prepare: selftests/host/install.sh --prepare
#
# Installs the packages, and then a git clone, in a clean Debian 13 root that has
# only the packages' dependencies. It starts with Debian's 6.x and the oldest
# supported series, and is then updated to the kernel that the guest boots. The
# tests build on each other. For an arm64 kernel, the root has a cross compiler.

# shellcheck source=scripts/lib/build.sh
. "$(dirname "$0")/../../scripts/lib/build.sh"
# shellcheck source=selftests/lib.sh
. "$TOP/selftests/lib.sh"

make_clean_root() {
	bootstrap "$CACHE/$1" --skip=cleanup/apt/lists --customize-hook="chroot \"\$1\" sh -c '
		dpkg --add-architecture $ARCHITECTURE && apt-get update &&
		apt-get install -y --no-install-recommends ${packages[*]} &&
		mkdir /update && cd /update && apt-get install -y --no-install-recommends --download-only \
			-o Dir::Cache::archives=/update ${update[*]}'"
}

clean() {
	local user=()

	[ "$EUID" -eq 0 ] || user=(--unshare-user --uid 0 --gid 0)
	bwrap "${user[@]}" --unshare-pid --unshare-net --die-with-parent --bind "$root" / \
		--dev /dev --proc /proc --chdir /work --clearenv --setenv PATH /usr/sbin:/usr/bin -- "$@"
}

# quietly COMMAND...: leaves the output in $output, and shows it on failure.
quietly() {
	output=$("$@" 2>&1) || fail "$*: $output" "$(tail -n 30 "$root"/var/lib/dkms/*/*/build/make.log 2>/dev/null || true)"
}

# refuses REGEX COMMAND...
refuses() {
	! output=$(clean "${@:2}" 2>&1) || fail "succeeded: ${*:2}"
	expect_match "$output" "$1"
}

# has_transports RELEASE HOST TARGET: each is `ours` or `theirs`.
has_transports() {
	local module found=()

	for module in nvme-rdma nvmet-rdma; do
		case $(clean modinfo -k "$1" -F filename "$module") in
		*/updates/*) found+=(ours) ;;
		*/kernel/drivers/*) found+=(theirs) ;;
		esac
	done
	expect_eq "${found[*]}" "${*:2}" "the transports of $1"
}

package_installs() {
	quietly clean dpkg -i rdma-cm-rs-dkms.deb
	expect_match "$(clean dkms status)" "^rdma-cm-rs/[^,]*, ${first//+/.}, x86_64: installed$"
	expect_match "$output" "skipping: kernel ${old//+/.} was built without CONFIG_RUST"
	has_transports "$first" theirs theirs
}

transports_install() {
	quietly clean dpkg -i nvmet-rdma-rs-dkms.deb
	expect_match "$output" "kernel ${old//+/.} keeps its own nvmet-rdma: .*without CONFIG_RUST"
	has_transports "$first" theirs ours
	quietly clean dpkg -i nvme-rdma-rs-dkms.deb
	has_transports "$first" ours ours
	# The kernel's own stay where its package has put them.
	quietly clean sh -c "ls /lib/modules/$first/kernel/drivers/nvme/host/nvme-rdma.ko* \
		/lib/modules/$first/kernel/drivers/nvme/target/nvmet-rdma.ko*"
}

# The version stays the same from one commit to the next.
crate_upgrades() {
	quietly clean dpkg -i rdma-cm-rs-dkms.deb
	expect_match "$output" "Deleting [^ ]*/nvmet_rdma.ko.*Installing [^ ]*/rdma_cm_rs.ko.*Installing [^ ]*/nvmet_rdma.ko"
	has_transports "$first" ours ours
}

install_update() {
	quietly clean sh -c 'dpkg -i /update/*.deb'
}

boots_with_ours() {
	has_transports "$release" ours ours
	ONLY=none quietly "$TOP/scripts/vm" --share "$root" -- selftests/host/outside/replaced
}

kernel_updates() {
	install_update
	# For the clone, which would spend the same minutes in `make metadata`.
	clean cp -r "$modules/rdma_cm_rs/metadata" .
	boots_with_ours
}

transports_go() {
	local each

	quietly clean dpkg --purge nvmet-rdma-rs-dkms
	has_transports "$release" ours theirs
	quietly clean dpkg --purge nvme-rdma-rs-dkms
	for each in "$first" "$release"; do
		has_transports "$each" theirs theirs
	done
}

old_kernel_installs() {
	quietly clean /etc/kernel/postinst.d/dkms "$old"
	expect_match "$output" "skipping: kernel ${old//+/.} was built without CONFIG_RUST"
	expect_match "$output" "kernel ${old//+/.} keeps its own nvme-rdma.*keeps its own nvmet-rdma"
}

consumers_work() {
	local language

	rm -rf "$root/work/outside"
	cp -r "$TOP/selftests/host/outside" "$root/work/"
	for language in rust c; do
		quietly clean make -C "$modules/build" M="/work/outside/$language" W=e
	done
	ONLY=none quietly "$TOP/scripts/vm" --share "$root" -- selftests/host/outside/load
}

nothing_is_left() {
	expect_eq "$(cd "$root" && find etc usr var -name '*rdma[-_]cm[-_]rs*' -o -name '*rdma[-_]rs*' -o -name 'rdma-gid*')" "" "files left"
	expect_fail grep -q rdma_cm_rs "$root/usr$modules/modules.dep"
}

package_goes() {
	quietly clean dpkg --purge rdma-cm-rs-dkms
	nothing_is_left
	# Nothing below needs that kernel, which would be built for again.
	quietly clean dpkg --purge "linux-headers-$first"
}

make_explains() {
	git clone -q "file://$TOP" "$root/work/clone"
	refuses 'not a configured kernel.*KDIR=' make -C clone KDIR=/nowhere
	refuses 'without CONFIG_RUST.*KDIR=' make -C clone KDIR="/lib/modules/$old/build"
	refuses 'another Rust compiler.*apt-get install --allow-downgrades rustc=1[^ ]* rust-src=.*RUSTC=' \
		"${make[@]}" RUSTC=gcc
	refuses 'bindgen loses the members.*LIBCLANG_PATH=' "${make[@]}" BINDGEN=true
	refuses 'no Rust metadata.*make metadata' "${make[@]}"
	refuses 'run make first' "${make[@]}" install
}

# As if apt had brought the source of a newer kernel.
other_source_is_explained() {
	local status=$root/var/lib/dpkg/status

	cp "$status" "$root/work/status"
	defer mv "$root/work/status" "$status"
	sed -i "/^Package: $source\$/,/^\$/s/^Version: .*/Version: 9.9-1/" "$status"
	refuses "source of kernel .* is not installed.*apt-get install --allow-downgrades $source=${version//+/.}" \
		"${make[@]}" metadata
}

clone_stages() {
	clean cp -r metadata clone/
	quietly clean "${make[@]}" -j"$(nproc)"
	quietly clean "${make[@]}" install DESTDIR=/work/stage INSTALL_MOD_PATH=/usr
	quietly clean sh -c "cd stage/usr$modules && ls updates/rdma_cm_rs.ko* \
		rdma_cm_rs/consumer.mk rdma_cm_rs/Module.symvers rdma_cm_rs/*.rmeta rdma_cm_rs/include/*.h"
	nothing_is_left
	quietly clean "${make[@]}" uninstall DESTDIR=/work/stage INSTALL_MOD_PATH=/usr
	expect_eq "$(find "$root/work/stage" ! -type d)" "" "files left"
}

clone_installs() {
	refuses 'no drivers/nvme/target/nvmet.h.*linux-source-' "${make[@]}" nvmet KSRC=/etc
	quietly clean "${make[@]}" -j"$(nproc)" nvmet
	quietly clean "${make[@]}" -j"$(nproc)" nvme
	quietly clean "${make[@]}" install
	consumers_work
	ONLY=none quietly "$TOP/scripts/vm" --share "$root" -- modprobe -d /mnt -va nvmet_rdma_rs nvme_rdma_rs
	expect_match "$output" 'insmod /mnt/.*/updates/.*nvme_rdma_rs\.ko'
	expect_match "$output" 'insmod /mnt/.*/updates/.*nvmet_rdma_rs\.ko'
}

clone_replaces() {
	local core

	refuses 'without CONFIG_RUST' make -C clone KDIR="/lib/modules/$old/build" replace-nvmet-rdma
	refuses 'takes no DESTDIR' "${make[@]}" replace-nvmet-rdma DESTDIR=/work/stage
	has_transports "$release" theirs theirs
	for core in nvmet nvme; do
		quietly clean "${make[@]}" "replace-$core-rdma"
		expect_match "$output" "kernel ${first//+/.} keeps its own $core-rdma: its headers are not installed"
	done
	has_transports "$release" ours ours
	refuses 'is replaced.*make restore-' "${make[@]}" install
	refuses 'is replaced.*make restore-' "${make[@]}" uninstall
	refuses 'from a checkout.*make restore-' dpkg -i rdma-cm-rs-dkms.deb
}

# The kernel's packages come anew, while the checkout is away.
clone_outlasts_update() {
	mv "$root"/work/clone{,.away}
	defer mv "$root"/work/clone{.away,}
	quietly clean /etc/kernel/prerm.d/dkms "$release"
	# DKMS leaves the index of a kernel that is going.
	clean depmod "$release"
	has_transports "$release" theirs theirs
	install_update
	boots_with_ours
}

clone_restores() {
	quietly clean "${make[@]}" restore-nvme-rdma
	has_transports "$release" theirs ours
	quietly clean "${make[@]}" restore-nvmet-rdma
	has_transports "$release" theirs theirs
	expect_eq "$(clean dkms status)" "" "what DKMS has"
	consumers_work
}

clone_goes() {
	quietly clean "${make[@]}" uninstall
	nothing_is_left
}

export KERNEL
need_kernel
[[ $KERNEL_DIR == stock-* ]] || { KERNEL=stock; need_kernel; }
read -r release version <"$CACHE/$DEBIAN/release"
need_debian "$ARCHITECTURE" "${SERIES[-1]}"
read -r first first_version <"$CACHE/$DEBIAN/release"
modules=/lib/modules/$release
make=(make -C clone KDIR="$modules/build")

source=linux-source-$(series_of "$release")
read -ra packages < <(sed -n 's/linux-source-[^,]*,//; s/,//g; s/^Depends: //p' "$TOP/packaging/control")
packages+=("linux-source-${SERIES[-1]}=$first_version" linux-headers-amd64
	   linux-{headers,modules}-"$first:$ARCHITECTURE=$first_version")
update=("$source=$version" linux-{headers,modules}-"$release:$ARCHITECTURE=$version")
[ "$ARCHITECTURE" = amd64 ] || packages+=(crossbuild-essential-arm64 binutils-multiarch)
name=clean-$(digest <<<"${packages[*]} ${update[*]}")
stage "$name" 5 "Making a clean Debian 13 root (about 2 minutes)" make_clean_root
[ "${1:-}" != --prepare ] || exit 0
old=$(basename "$CACHE/$name"/usr/lib/modules/6.*)

root=$(mktemp -d "$CACHE/install.XXXXXX")
defer rm -rf "$root"
cp -al "$CACHE/$name/." "$root"
mkdir "$root/work"
for package in $("$TOP/scripts/make-deb" | xargs -d '\n' basename -a); do
	cp "$TOP/build/$package" "$root/work/${package%%_*}.deb"
done

t "the package builds for the kernel of Debian's backports, skips its 6.x with a reason, and replaces nothing" package_installs
t "one package each replaces the target and the host, and says which kernel keeps its own" transports_install
[ "$ARCHITECTURE" != amd64 ] || t "a new package of the crate has both built again" crate_upgrades
t "a kernel that is installed later boots with both, and serves a restored configuration" kernel_updates
t "installing a kernel that cannot take the module still succeeds" old_kernel_installs
t "the packaged module lists GIDs, and outside Rust and C consumers work" consumers_work
t "removing a transport's package brings the kernel's own module back" transports_go
t "removing the package leaves nothing behind" package_goes
t "make names the cause and the cure when a kernel does not suit" make_explains
t "the source of another kernel gets the apt command for the right one" other_source_is_explained
t "a clone installs under DESTDIR and INSTALL_MOD_PATH, and only there" clone_stages
t "a clone installs with the NVMe target, which loads, and outside consumers work" clone_installs
t "a clone replaces each transport with one command" clone_replaces
t "those are built again for a new kernel, without the clone" clone_outlasts_update
t "one command each restores the kernel's own, and what make install had installed" clone_restores
t "make uninstall leaves nothing behind" clone_goes
run_tests
