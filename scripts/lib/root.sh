# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The Debian 13 root that holds the toolchain, runs QEMU and is the guest's
# file system. Inside it the cache is /cache and the checkout is /src.

ROOT_PACKAGES=(
	# Compilers and what a kernel build needs.
	rustc rust-src rust-clippy rustfmt bindgen gcc libc6-dev clang lld llvm
	make flex bison bc libelf-dev libssl-dev libdw-dev pahole kmod cpio
	python3 perl xz-utils zstd rsync
	# Checks.
	shellcheck rust-analyzer jq
	# The guest.
	qemu-system-x86 busybox-static iproute2 iputils-ping procps mount
	rdma-core ibverbs-utils ibverbs-providers rdmacm-utils librdmacm-dev
	python3-pyverbs perftest nvme-cli fio e2fsprogs
)

# Further arguments for bwrap.
ROOT_BINDS=()

need_host_packages() {
	local missing=() sudo=()

	command -v mmdebstrap >/dev/null || missing+=(mmdebstrap)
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

# bootstrap DIR OPTION...: has mmdebstrap make a Debian 13 root, with backports
# in its sources. It goes through tar so that the caller owns every file.
bootstrap() {
	local dir=$1 mode=root
	shift

	[ "$EUID" -eq 0 ] || mode=unshare
	# shellcheck disable=SC2016 # mmdebstrap expands the hook's $1.
	mmdebstrap --mode="$mode" --variant=apt --architectures=amd64 \
		--dpkgopt='force-unsafe-io' --aptopt='APT::Sandbox::User "root"' \
		--aptopt='Acquire::Retries "3"' \
		--customize-hook='sed -n "s/ trixie main/ trixie-backports main/p" \
			"$1/etc/apt/sources.list" >"$1/etc/apt/sources.list.d/backports.list"' \
		"$@" trixie - ${MIRROR:+"$MIRROR"} |
		tar -x -C "$dir" --no-same-owner --exclude='./dev/*'
	mkdir -p "$dir"/{cache,src,kernel,lib/modules}
}

make_root() {
	bootstrap "$CACHE/$1" --include="${ROOT_PACKAGES[*]}"
}

# Sets ROOT to the root's name in the cache.
need_root() {
	[ "$(uname -m)" = x86_64 ] || die "the guest and its toolchain need an x86-64 host."
	mkdir -p "$CACHE"
	(lock "$CACHE/host.lock" "the host's packages"; need_host_packages)
	need_user_namespaces
	ROOT=root-$(echo "${ROOT_PACKAGES[*]}" | digest)
	stage "$ROOT" 4 "Making a Debian 13 root with the toolchain (about 2 minutes)" make_root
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
