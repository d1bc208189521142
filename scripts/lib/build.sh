# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds for the guest. They happen in a copy of the sources, build/FLAVOUR, so
# that several kernels and a plain `make` can share one checkout.

# shellcheck source=scripts/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
. "$TOP/scripts/lib/root.sh"
. "$TOP/scripts/lib/kernel.sh"

# Prints the files that builds read, relative to the checkout.
list_sources() {
	env -C "$TOP" find . \( -path ./build -o -path ./metadata -o -path ./sys/rust -o -name '.?*' \) -prune -o -type f \
		! \( -name '*.o' -o -name '*.ko' -o -name '*.mod' -o -name '*.mod.c' \
		     -o -name '*.rmeta' -o -name '*_generated.*' \
		     -o -name Module.symvers -o -name modules.order \) -printf '%P\n' | LC_ALL=C sort
}

# open_build NAME: brings build/NAME up to date with the sources and locks it.
# Sets BUILD to that relative path. Call need_kernel first.
open_build() {
	local dir=$TOP/build/$1 kernel="$KERNEL_DIR $ROOT"

	BUILD=build/$1
	mkdir -p "$TOP/build"
	lock "$dir.lock" "$BUILD"
	[ "$(cat "$dir/.kernel" 2>/dev/null)" = "$kernel" ] || rm -rf "$dir"
	mkdir -p "$dir"
	echo "$kernel" >"$dir/.kernel"

	touch "$dir/.sources"
	list_sources >"$dir/.sources.new"
	LC_ALL=C comm -23 "$dir"/.sources{,.new} | (cd "$dir" && xargs -rd '\n' rm -f)
	mv "$dir"/.sources{.new,}
	# By content, so that a copy is newer than its object exactly if it changed.
	in_root rsync -pc --files-from="$BUILD/.sources" . "$BUILD"
}

# Lets other runs use the build directory.
close_build() {
	unlock
}

# kernel_has OPTION [VALUE]: whether CONFIG_OPTION is built in, or matches VALUE.
kernel_has() {
	grep -qx "CONFIG_$1=${2:-y}" "$CACHE/$KERNEL_DIR/obj/.config"
}

kernel_release() {
	cat "$CACHE/$KERNEL_DIR/obj/include/config/kernel.release"
}

# kbuild ARGUMENT...: runs the kernel's make. Paths are as in the root. Debug
# information is left out: it costs a third of the time and nothing reads it.
kbuild() {
	in_root make -C "/cache/$KERNEL_DIR/obj" --no-print-directory -j"$(nproc)" "${KBUILD[@]}" \
		CONFIG_DEBUG_INFO= CONFIG_DEBUG_INFO_BTF_MODULES= RDMA_CM_RS="/src/$BUILD" "$@" >&2
}

# if_changed NAME PATTERN COMMAND...: runs COMMAND, unless it last succeeded
# with the same arguments and the same sources that match the regular
# expression PATTERN. Even an idle Kbuild takes seconds.
if_changed() {
	local stamp=$TOP/$BUILD/.stamp-${1//\//-} pattern=$2 inputs
	shift 2

	inputs=$(cd "$TOP/$BUILD" && { echo "$*"; grep -E "$pattern" .sources | xargs -rd '\n' stat -c '%n %y'; } | digest)
	[ "$(cat "$stamp" 2>/dev/null)" != "$inputs" ] || return 0
	rm -f "$stamp"
	"$@" || return
	echo "$inputs" >"$stamp"
}

MODULE_SOURCES='^(Kbuild|consumer\.mk|[^/]*\.(rs|c|h)|(include|ah_attr|capi|cm|debugfs|device|gid_cache|query|sys|verbs)/.*)$'

# build_module [ARGUMENT...]: builds rdma_cm_rs.ko.
build_module() {
	local kunit=()

	! kernel_has KUNIT || kunit=(KUNIT=1)
	if_changed module "$MODULE_SOURCES" kbuild M="/src/$BUILD" "${kunit[@]}" "$@"
}

# build_consumers DIR [ARGUMENT...]: builds the modules in a directory of the checkout.
build_consumers() {
	local dir=$1
	shift

	if_changed "$dir" "$MODULE_SOURCES|^$dir/|^selftests/modules/harness/" \
		kbuild M="/src/$BUILD/$dir" "$@"
}

# Prints the directories, of samples, ulp and selftests/modules, in which ONLY leaves something to build.
consumer_dirs() {
	local dir name

	for name in ${ONLY:-}; do
		[ "$name" = none ] || [ -n "$(find "$TOP"/{samples,ulp,selftests/modules} -path "*/$name/Kbuild")" ] ||
			die "ONLY names $name, which is no directory of samples/, ulp/ or selftests/modules/."
	done
	for dir in samples ulp selftests/modules; do
		for name in ${ONLY:-"*"}; do
			compgen -G "$TOP/$dir/$name/Kbuild" >/dev/null || continue
			echo "$dir"
			break
		done
	done
}

# Prints where the kernel's source is in the root.
kernel_source() {
	readlink "$CACHE/$KERNEL_DIR/obj/source" || echo "$KERNEL"
}

install_selftests() {
	local compiler=gcc

	[ "$ARCHITECTURE" = amd64 ] || compiler="aarch64-linux-gnu-gcc --sysroot=$GUEST_ROOT"
	rm -rf "${TOP:?}/$BUILD/kselftest"
	in_root make -s -C "$BUILD/selftests" -j"$(nproc)" KSRC="$(kernel_source)" CC="$compiler" \
		OUTPUT="/src/$BUILD/selftests" INSTALL_PATH="/src/$BUILD/kselftest/rdma_cm_rs" install_runner >&2
}

# Builds the module, the samples, the test modules and the selftests. Sets
# MODULES to the modules' paths, relative to the checkout.
build_all() {
	local dirs dir

	dirs=$(consumer_dirs)
	build_module || die "rdma_cm_rs did not build."
	MODULES=("$BUILD/rdma_cm_rs.ko")
	for dir in $dirs; do
		build_consumers "$dir" ONLY="${ONLY:-}" || die "$dir did not build."
		mapfile -t -O ${#MODULES[@]} MODULES < <(modules_in "$dir")
	done
	if_changed selftests '^selftests/([^/]*|lib/.*)$' install_selftests || die "the selftests did not build."
}

# modules_in DIR: prints the modules that build_consumers made there.
modules_in() {
	sed "s|^|$BUILD/$1/|; s|\.o\$|.ko|" "$TOP/$BUILD/$1/modules.order"
}

# Arguments for kbuild that stop rustc at the metadata,
# with an empty object in its place, and stop Kbuild before modpost.
# shellcheck disable=SC2016 # make expands these.
METADATA_ONLY=(cmd_objtool= ./
	'cmd_rustc_o_rs=$(rust_common_cmd) $(if $(findstring --emit=metadata,$(rust_flags)),,--emit=metadata) $<; $(CC) -c -xc /dev/null -o $@')

# build_metadata [ARGUMENT...]: builds only librdma_cm_rs.rmeta, for type checks.
build_metadata() {
	build_module "$@" "${METADATA_ONLY[@]}" && touch "$TOP/$BUILD/Module.symvers"
}

# rust_tool TARGET...: makes targets of scripts/rust/Kbuild, against the guest's build of the module.
rust_tool() {
	open_build "$FLAVOUR"
	build_module || die "rdma_cm_rs did not build."
	kbuild -s M="/src/$BUILD/scripts/rust" GOALS="$*" ./
}
