# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# The kernels that the guest boots. Each is a cache directory that holds:
#
#   vmlinuz      the image
#   obj          what `make -C` builds modules against
#   modules      its /lib/modules/RELEASE, with rxe and siw

# private_apt DIR PROGRAM ARGUMENT...: runs one of apt's programs in the root,
# with its lists and downloads in the cache directory DIR.
private_apt() {
	local dir=/cache/$1 program=$2
	shift 2

	in_root env -C "$dir" "$program" -o Dir::State::lists="$dir/lists" \
		-o Dir::Cache="$dir/archives" "$@"
}

# Prints "RELEASE VERSION" of the newest kernel of the series that has all its
# packages: backports drops old ones, and lists some packages before others.
newest_release() {
	local release version package

	while read -r release; do
		version=$(private_apt "$1" apt-cache madison "linux-headers-$release" </dev/null |
			awk 'NR == 1 { print $3 }')
		for package in "linux-source-$KERNEL_SERIES" linux-{base,modules,binary-unsigned}-"$release"; do
			private_apt "$1" apt-cache madison "$package" </dev/null |
				grep -F "| $version |" >/dev/null || continue 2
		done
		echo "$release $version"
		return
	done < <(private_apt "$1" apt-cache pkgnames linux-headers- |
		sed -nE "s/^linux-headers-($KERNEL_SERIES(\.[0-9]+)?\+deb[0-9]+-amd64)$/\1/p" | sort -rV)
	die "trixie-backports has no complete Linux $KERNEL_SERIES.x." \
	    "Name a snapshot that has one with MIRROR=URL, or use KERNEL=/path/to/build."
}

fetch_debian() {
	local dir=$CACHE/$1 release version deb

	mkdir -p "$dir"/{lists,archives}/partial "$dir"/{source,debs}
	private_apt "$1" apt-get update --error-on=any
	newest_release "$1" >"$dir/release"
	read -r release version <"$dir/release"
	private_apt "$1" apt-get download "linux-source-$KERNEL_SERIES=$version" \
		linux-{base,headers,modules,binary-unsigned}-"$release=$version"
	for deb in "$dir"/*.deb; do
		in_root dpkg-deb -x "/cache/$1/${deb##*/}" "/cache/$1/debs"
	done
	echo "Unpacking the source"
	in_root tar -x -I 'xz -T0' --no-same-owner --strip-components=1 -C "/cache/$1/source" \
		-f "/cache/$1/debs/usr/src/linux-source-$KERNEL_SERIES.tar.xz"
	rm -r "$dir"/*.deb "$dir"/{lists,archives} "$dir"/debs/usr/src/*.tar.xz
}

# Sets DEBIAN to the name of Debian's kernel and its source in the cache.
need_debian() {
	DEBIAN=debian-$KERNEL_SERIES
	stage "$DEBIAN" 3 "Fetching Debian's Linux $KERNEL_SERIES (about 1 minute)" fetch_debian
}

# Debian ships neither Rust metadata nor siw, so both are built here.
make_stock() {
	local dir=$CACHE/$1 release headers

	read -r release _ <"$CACHE/$DEBIAN/release"
	headers=$CACHE/$DEBIAN/debs/usr/src/linux-headers-$release
	mkdir "$dir"/{obj,siw}
	cp "$headers/.config" "$dir/obj/"
	in_root make -C "/cache/$DEBIAN/source" O="/cache/$1/obj" -j"$(nproc)" \
		KERNELRELEASE="$release" olddefconfig modules_prepare
	cp "$headers/Module.symvers" "$dir/obj/"
	in_root make -C "/cache/$1/obj" -j"$(nproc)" CONFIG_RDMA_SIW=m \
		M="/cache/$DEBIAN/source/drivers/infiniband/sw/siw" MO="/cache/$1/siw"

	cp -al "$CACHE/$DEBIAN/debs/usr/lib/modules/$release" "$dir/modules"
	mv "$dir/modules/vmlinuz.unsigned" "$dir/vmlinuz"
	in_root strip -g -o "/cache/$1/modules/kernel/siw.ko" "/cache/$1/siw/siw.ko"
}

# install_kernel NAME: takes the image and the modules from a finished build.
install_kernel() {
	local dir=$CACHE/$1 module

	cp "$2/arch/x86/boot/bzImage" "$dir/vmlinuz"
	mkdir "$dir/modules"
	cp "$2"/modules.{order,builtin,builtin.modinfo} "$dir/modules/"
	while read -r module; do
		install -D -m644 "$2/${module%.o}.ko" "$dir/modules/kernel/${module%.o}.ko"
	done <"$2/modules.order"
}

# change_drivers NAME: has the build see the sanitizer kernel's own siw and rxe.
#
# siw read-locks a socket's sk_callback_lock with softirqs on. When any TCP listener then
# closes with a peer still waiting, lockdep reports an inversion and checks nothing more.
# So it turns softirqs off there. It also keeps its endpoints in a list of the device's that
# nothing reads, and an endpoint with a silent TCP peer outlives the device. So the list goes.
#
# Each slot of a GID table has three files in sysfs. Those of rxe's 1,024 take seconds to
# add and remove under the sanitizers, so it has just enough to pass slot 255.
change_drivers() {
	local copy=$CACHE/$1/sw drivers=$DEBIAN/source/drivers/infiniband/sw

	cp -r "$CACHE/$drivers" "$copy"
	sed -i -E 's/(read_(un)?lock)(\(&sk->sk_callback_lock\))/\1_bh\3/' "$copy"/siw/*.c
	sed -i -E '/&sdev->lock|&cep->devq/d' "$copy/siw/siw_cm.c"
	sed -i -E 's/(RXE_PORT_GID_TBL_LEN\s+= )1024/\1272/' "$copy/rxe/rxe_param.h"
	ROOT_BINDS+=(--ro-bind "$copy" "/cache/$drivers")
}

# Prints Kbuild's KASAN_SANITIZE, which leaves out the code that only runs the guest.
# Checking its accesses slows every process; frees are checked everywhere.
# It goes in the environment, so that the kernel's own Makefiles override it.
kasan_sanitize() {
	local plain=(arch/ fs/ mm/ crypto/ security/ ipc/ kernel/{bpf,events,module,trace}/ net/{9p,unix}/
		     drivers/{acpi,pci,pnp,tty,virtio}/ kernel/{extable,stacktrace} lib/{debugobjects,maple_tree}
		     kernel/sched/{build_policy,core,fair} kernel/rcu/update)
	local checked=(fs/{configfs,debugfs,kernfs,sysfs}/)

	echo "\$(if \$(filter ${plain[*]/%/%},\$(filter-out ${checked[*]/%/%},\$@)),n)"
}

# Warnings are off: looking for them in the headers takes a tenth of the time.
make_debug() {
	local dir=$CACHE/$1 lost
	local make=(in_root env KASAN_SANITIZE="$(kasan_sanitize)"
		    make -C "/cache/$DEBIAN/source" O="/cache/$1/obj" LLVM=1 -j"$(nproc)")

	change_drivers "$1"
	"${make[@]}" KCONFIG_ALLCONFIG=/src/scripts/debug.config allnoconfig
	lost=$(grep '^CONFIG_' "$TOP/scripts/debug.config" | grep -vxFf "$dir/obj/.config") &&
		die "the kernel did not take these options:" "$lost"
	"${make[@]}" KCFLAGS=-Wno-everything bzImage modules
	install_kernel "$1" "$dir/obj"
}

make_own() {
	install_kernel "$1" "$KERNEL"
	ln -s "$KERNEL" "$CACHE/$1/obj"
}

# A user's build tree and its source appear in the root at their own paths,
# since Kbuild records those.
bind_own() {
	local file tree

	for file in .config Module.symvers modules.order arch/x86/boot/bzImage; do
		[ -e "$KERNEL/$file" ] ||
			die "$KERNEL is not a finished x86-64 kernel build: it has no $file." \
			    "KERNEL is stock, debug, or a directory in which \`make bzImage modules\` ran."
	done
	KERNEL=$(realpath "$KERNEL")
	for tree in "$KERNEL" "$(realpath -m "$KERNEL/source")"; do
		[ -d "$tree" ] || continue
		mkdir -p "$CACHE/$ROOT$tree"
		ROOT_BINDS+=(--ro-bind "$tree" "$tree")
	done
}

# Prints the versions of the compilers, which a kernel's Rust metadata is tied to.
toolchain() {
	awk '$1 == "Package:" { name = $2 }
	     $1 == "Version:" && name ~ /^(rustc|bindgen|gcc-[0-9]+|clang-[0-9]+)$/ { print name, $2 }' \
		"$CACHE/$ROOT/var/lib/dpkg/status"
}

# Makes the kernel that KERNEL names. Sets KERNEL_DIR to its name in the cache,
# FLAVOUR to a short name, and KBUILD to the arguments that build modules for it.
need_kernel() {
	local inputs

	need_root
	FLAVOUR=${KERNEL:=stock}
	case $KERNEL in
	stock)
		need_debian
		inputs=$(cat "$CACHE/$DEBIAN/release"; toolchain; declare -f make_stock)
		KERNEL_DIR=stock-$(digest <<<"$inputs")
		stage "$KERNEL_DIR" 1 "Building Rust metadata and siw for Debian's kernel (about 2 minutes)" make_stock
		;;
	debug)
		need_debian
		inputs=$(cat "$CACHE/$DEBIAN/release"; toolchain; declare -f make_debug kasan_sanitize change_drivers
			 grep CONFIG_ "$TOP/scripts/debug.config" | sort)
		KERNEL_DIR=debug-$(digest <<<"$inputs")
		stage "$KERNEL_DIR" 3 "Building the sanitizer kernel (about 20 minutes on 2 cores)" make_debug
		;;
	*)
		bind_own
		FLAVOUR=own
		inputs=$(echo "$KERNEL"; cd "$KERNEL" && stat -c '%Y %s' arch/x86/boot/bzImage Module.symvers)
		KERNEL_DIR=own-$(digest <<<"$inputs")
		stage "$KERNEL_DIR" 1 "Taking the kernel in $KERNEL" make_own
		;;
	esac

	KBUILD=(KDIR="/cache/$KERNEL_DIR/obj")
	! grep -qx CONFIG_CC_IS_CLANG=y "$CACHE/$KERNEL_DIR/obj/.config" || KBUILD+=(LLVM=1)
}
