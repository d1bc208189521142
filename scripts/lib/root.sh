# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The Debian 13 root that holds the toolchain, runs QEMU and is an x86-64 guest's
# file system. Inside it the cache is /cache and the checkout is /src.

GUEST_PACKAGES=(
	busybox-static iproute2 iputils-ping procps mount
	rdma-core ibverbs-utils ibverbs-providers rdmacm-utils librdmacm-dev
	python3-pyverbs perftest nvme-cli fio e2fsprogs
)

ROOT_PACKAGES=(
	# Compilers and what a kernel build needs.
	rustc rust-src rust-clippy rustfmt bindgen gcc libc6-dev clang lld llvm
	make flex bison bc libelf-dev libssl-dev libdw-dev pahole kmod cpio
	python3 perl xz-utils zstd rsync
	# Checks.
	shellcheck rust-analyzer jq
	# The guest.
	qemu-system-x86 "${GUEST_PACKAGES[@]}"
)

# Further arguments for bwrap.
ROOT_BINDS=()

need_host_packages() {
	local missing=() sudo=()

	command -v mmdebstrap >/dev/null || missing+=(mmdebstrap)
	command -v patch >/dev/null || missing+=(patch)
	command -v bwrap >/dev/null || missing+=(bubblewrap)
	[ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || missing+=(debian-archive-keyring)
	[ "$EUID" -eq 0 ] || command -v newuidmap >/dev/null || missing+=(uidmap)
	[ ${#missing[@]} -gt 0 ] || return 0

	command -v apt-get >/dev/null ||
		die "these host packages are missing: ${missing[*]}." \
		    "Install them with your package manager and run this again."
	[ "$EUID" -eq 0 ] || sudo=(sudo)
	say "Installing host packages: ${missing[*]}"
	{ "${sudo[@]}" apt-get -qq update && "${sudo[@]}" apt-get -qq install -y "${missing[@]}"; } >&2 ||
		die "the host packages could not be installed." \
		    "As root, run: apt-get install ${missing[*]}"
}

need_user_namespaces() {
	[ "$EUID" -eq 0 ] || bwrap --unshare-user --ro-bind / / true 2>/dev/null ||
		die "this user may not create user namespaces." \
		    "Set the sysctls user.max_user_namespaces above 0 and, where they exist," \
		    "kernel.unprivileged_userns_clone=1 and kernel.apparmor_restrict_unprivileged_userns=0."
}

# debootstrap DIR OPTION...: has mmdebstrap make a Debian 13 root. It goes through
# tar so that the caller owns every file.
debootstrap() {
	local dir=$1 mode=root
	shift

	[ "$EUID" -eq 0 ] || mode=unshare
	mmdebstrap --mode="$mode" --dpkgopt='force-unsafe-io' --aptopt='APT::Sandbox::User "root"' \
		--aptopt='Acquire::Retries "3"' "$@" trixie - ${MIRROR:+"$MIRROR"} |
		tar -x -C "$dir" --no-same-owner --exclude='./dev/*'
	mkdir -p "$dir"/{cache,src,kernel,lib/modules}
}

# bootstrap DIR OPTION...: makes an x86-64 root with apt, and backports in its sources.
bootstrap() {
	# shellcheck disable=SC2016 # mmdebstrap expands the hook's $1.
	debootstrap "$1" --variant=apt --architectures=amd64 \
		--customize-hook='sed -n "s/ trixie main/ trixie-backports main/p" \
			"$1/etc/apt/sources.list" >"$1/etc/apt/sources.list.d/backports.list"' "${@:2}"
}

# The packages are only unpacked, as this machine cannot run their scripts.
make_arm64_root() {
	local dir=$CACHE/$1

	debootstrap "$dir" --variant=extract --architectures=arm64 \
		--include="?essential" --include="mawk kmod jq libc6-dev ${GUEST_PACKAGES[*]}"
	mkdir "$dir/mnt"
	ln -s mawk "$dir/usr/bin/awk"
	cp "$CACHE/$ROOT"/etc/{passwd,group} "$dir/etc/"
}

make_root() {
	bootstrap "$CACHE/$1" --include="${ROOT_PACKAGES[*]}"
}

# need_root [arm64]: sets ROOT to the root's name in the cache, and GUEST_ROOT to
# the guest's file system as the root sees it.
need_root() {
	[ "$(uname -m)" = x86_64 ] || die "the guest and its toolchain need an x86-64 host."
	mkdir -p "$CACHE"
	(lock "$CACHE/host.lock" "the host's packages"; need_host_packages)
	need_user_namespaces
	[ "${1:-}" != arm64 ] || ROOT_PACKAGES+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-system-arm)
	ROOT=root-$(echo "${ROOT_PACKAGES[*]}" | digest)
	stage "$ROOT" 4 "Making a Debian 13 root with the toolchain (about 2 minutes)" make_root
	GUEST_ROOT=/
	[ "${1:-}" = arm64 ] || return 0

	GUEST_ROOT=/cache/root-arm64-$({ echo "${GUEST_PACKAGES[*]}"; declare -f make_arm64_root; } | digest)
	stage "${GUEST_ROOT#/cache/}" 1 "Making a Debian 13 root for arm64 (about 1 minute)" make_arm64_root
	ROOT_BINDS+=(--ro-bind "$CACHE" "$GUEST_ROOT/cache" --ro-bind "$TOP" "$GUEST_ROOT/src")
}

# in_root COMMAND...
in_root() {
	local user=() proxy=()

	[ "$EUID" -eq 0 ] || user=(--unshare-user --uid 0 --gid 0)
	[ -z "${http_proxy:-}" ] || proxy=(--setenv http_proxy "$http_proxy")
	bwrap "${user[@]}" --unshare-pid --die-with-parent \
		--ro-bind "$CACHE/$ROOT" / --dev /dev --proc /proc --tmpfs /tmp \
		--ro-bind-try /etc/resolv.conf /etc/resolv.conf \
		--bind "$CACHE" /cache --bind "$TOP" /src "${ROOT_BINDS[@]}" --chdir /src \
		--clearenv --setenv PATH /usr/sbin:/usr/bin --setenv HOME /tmp \
		--setenv LANG C.UTF-8 --setenv TERM "${TERM:-dumb}" "${proxy[@]}" \
		-- "$@"
}

# host_path PATH: prints where a path of the root's /cache is on the host.
host_path() {
	echo "${1/#\/cache/"$CACHE"}"
}
