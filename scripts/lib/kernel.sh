# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# The kernels that the guest boots. Each is a cache directory that holds:
#
#   vmlinuz      the image
#   obj          what `make -C` builds modules against
#   modules      its /lib/modules/RELEASE, with rxe and siw

. "$TOP/scripts/lib/debian.sh"
. "$TOP/scripts/lib/patches.sh"

# Debian ships neither Rust metadata nor siw, so both are built here.
make_stock() {
	local dir=$CACHE/$1 release headers

	read -r release _ <"$CACHE/$DEBIAN/release"
	headers=$CACHE/$DEBIAN/debs/usr/src/linux-headers-$release
	mkdir "$dir"/{obj,siw}
	cp "$headers/.config" "$dir/obj/"
	in_root make -C "/cache/$DEBIAN/source" O="/cache/$1/obj" -j"$(nproc)" "${CROSS[@]}" \
		KERNELRELEASE="$release" olddefconfig modules_prepare
	cp "$headers/Module.symvers" "$dir/obj/"
	in_root make -C "/cache/$1/obj" -j"$(nproc)" "${CROSS[@]}" CONFIG_RDMA_SIW=m \
		M="/cache/$DEBIAN/source/drivers/infiniband/sw/siw" MO="/cache/$1/siw"

	cp -al "$CACHE/$DEBIAN/debs/usr/lib/modules/$release" "$dir/modules"
	mv "$dir/modules/vmlinuz.unsigned" "$dir/vmlinuz"
	in_root llvm-strip -g -o "/cache/$1/modules/kernel/siw.ko" "/cache/$1/siw/siw.ko"
}

# irq_poll corrupts its list on PREEMPT_RT, so the NVMe host polls from a workqueue there.
# It is changed in the source, from which the test of `make adopt` builds it again.
make_rt() {
	local host=$DEBIAN/source/drivers/nvme/host

	make_stock "$1"
	sed -i s/IB_POLL_SOFTIRQ/IB_POLL_WORKQUEUE/ "$CACHE/$host/rdma.c"
	mkdir "$CACHE/$1/nvme"
	in_root make -C "/cache/$1/obj" M="/cache/$host" MO="/cache/$1/nvme" CONFIG_NVME_{CORE,FABRICS,FC,TCP}= \
		CONFIG_BLK_DEV_NVME=
	rm "$CACHE/$1"/modules/kernel/drivers/nvme/host/nvme-rdma.ko.xz
	in_root llvm-strip -g -o "/cache/$1/modules/kernel/drivers/nvme/host/nvme-rdma.ko" "/cache/$1/nvme/nvme-rdma.ko"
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

# configure NAME FILE MAKE...: turns on the options of FILE, and no others.
configure() {
	local lost

	"${@:3}" KCONFIG_ALLCONFIG="/src/$2" allnoconfig
	! lost=$(grep '^CONFIG_' "$TOP/$2" | grep -vxFf "$CACHE/$1/obj/.config") ||
		die "the kernel did not take these options:" "$lost"
}

make_minimal() {
	local make=(in_root make -C "/cache/$DEBIAN/source" O="/cache/$1/obj" -j"$(nproc)")

	configure "$1" scripts/minimal.config "${make[@]}"
	"${make[@]}" bzImage modules
	install_kernel "$1" "$CACHE/$1/obj"
}

# Warnings are off: looking for them in the headers takes a tenth of the time.
make_debug() {
	local make=(in_root env KASAN_SANITIZE="$(kasan_sanitize)"
		    make -C "/cache/$DEBIAN/source" O="/cache/$1/obj" LLVM=1 -j"$(nproc)")

	configure "$1" scripts/debug.config "${make[@]}"
	"${make[@]}" KCFLAGS=-Wno-everything bzImage modules
	install_kernel "$1" "$CACHE/$1/obj"
}

# make_patched MODULE NAME
make_patched() {
	patch_source "$1" "$CACHE/$DEBIAN/source" "$CACHE/$2/source"
	in_root make -C "/cache/$KERNEL_DIR/obj" LLVM=1 -j"$(nproc)" M="/cache/$2/source" "$1.ko"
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
			    "KERNEL is stock, debug, ${SERIES[*]/%/,} rt, arm64, arm64-16k, minimal," \
			    "or a directory in which \`make bzImage modules\` ran."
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

# need_stock VARIANT [SERIES]
need_stock() {
	local makers=(make_stock)

	need_debian "$@"
	[ "$1" != rt-amd64 ] || makers+=(make_rt)
	KERNEL_DIR=stock-$({ cat "$CACHE/$DEBIAN/release"; toolchain; declare -f "${makers[@]}"; } | digest)
	stage "$KERNEL_DIR" 1 "Building Rust metadata and siw for Debian's kernel (about 2 minutes)" "${makers[-1]}"
}

# need_configured WHAT FUNCTION...: has the first function build scripts/KERNEL.config.
need_configured() {
	need_debian amd64
	KERNEL_DIR=$KERNEL-$({ cat "$CACHE/$DEBIAN/release"; toolchain; declare -f "${@:2}"
			       grep CONFIG_ "$TOP/scripts/$KERNEL.config" | sort; } | digest)
	stage "$KERNEL_DIR" 3 "$1" "$2"
}

# Builds each module that has patches once more, so that a change to one costs no new kernel.
need_patched() {
	local module name

	find_patches
	PATCH_DIRS+=("$TOP/scripts/debug-patches")
	for module in $(patched_modules); do
		name=patched-$module-$({ echo "$KERNEL_DIR"; declare -f make_patched patch_source try_patch
					 patches_of "$module" | xargs -d '\n' cat; } | digest)
		stage "$name" 1 "Building $module with its patches" make_patched "$module"
		PATCHED_MODULES+=("$CACHE/$name/source/$module.ko")
	done
}

# Makes the kernel that KERNEL names. Sets KERNEL_DIR to its name in the cache, FLAVOUR to a
# short name, ARCHITECTURE to Debian's for it, and KBUILD to the arguments that build modules for it.
# PATCHED_MODULES are the files that its guest loads in the place of the kernel's own.
need_kernel() {
	local inputs

	FLAVOUR=${KERNEL:=stock} ARCHITECTURE=amd64 CROSS=() PATCHED_MODULES=()
	case $KERNEL in
	arm64 | arm64-16k) ARCHITECTURE=arm64 CROSS=(ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-) ;;
	esac
	need_root "$ARCHITECTURE"

	case $KERNEL in
	stock) need_stock amd64 ;;
	rt) need_stock rt-amd64 ;;
	arm64 | arm64-16k) need_stock "$KERNEL" ;;
	[0-9].[0-9] | [0-9].[0-9][0-9]) need_stock amd64 "$KERNEL" ;;
	debug)
		need_configured "Building the sanitizer kernel (about 20 minutes on 2 cores)" make_debug kasan_sanitize
		need_patched
		;;
	minimal) need_configured "Building a minimal kernel (about 7 minutes on 2 cores)" make_minimal ;;
	*)
		bind_own
		FLAVOUR=own
		inputs=$(echo "$KERNEL"; cd "$KERNEL" && stat -c '%Y %s' arch/x86/boot/bzImage Module.symvers)
		KERNEL_DIR=own-$(digest <<<"$inputs")
		stage "$KERNEL_DIR" 1 "Taking the kernel in $KERNEL" make_own
		;;
	esac

	KBUILD=(KDIR="/cache/$KERNEL_DIR/obj" "${CROSS[@]}")
	! grep -qx CONFIG_CC_IS_CLANG=y "$CACHE/$KERNEL_DIR/obj/.config" || KBUILD+=(LLVM=1)
}
