# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Lays out what DKMS builds from, for the Debian packages and for `make replace-…` alike.

# shellcheck source=scripts/lib/build.sh
. "$(dirname "${BASH_SOURCE[0]}")/build.sh"

VERSION=$(sed -n 's/^PACKAGE_VERSION=//p' "$TOP/packaging/dkms.conf")
umask 022

# fill_in FILE [CORE]: prints a template of packaging/. CORE is nvme or nvmet.
fill_in() {
	local end=host

	[ "${2:-}" != nvmet ] || end=target
	sed "s/@VERSION@/$VERSION/g; s/@CORE@/${2:-}/g; s/@END@/$end/g" "$TOP/packaging/$1"
}

# stage_crate DIR: the source of the crate, and that of the transports, which must match it.
stage_crate() {
	mkdir -p "$1"
	list_sources | grep -E "$MODULE_SOURCES|^ulp/" | env -C "$TOP" xargs -d '\n' cp --parents -t "$1" \
		Makefile tools/rdma-gid{,.8} scripts/{check-kernel,install-dev,make-metadata,nvme-headers,lib/{common,source}.sh} \
		packaging/{dkms-link,transport/check,transport/install}
	cp "$TOP/packaging/dkms.conf" "$1/"
	chmod -R u=rwX,go=rX "$1"
}

# stage_transport CORE ROOT MODPROBE_DIR
stage_transport() {
	local name=$1-rdma-rs

	mkdir -p "$2/usr/src/$name-$VERSION" "$2$3"
	fill_in transport/dkms.conf "$1" >"$2/usr/src/$name-$VERSION/dkms.conf"
	# DKMS refuses a directory that has nothing else.
	echo "The source is in /usr/src/rdma-cm-rs-$VERSION/ulp." >"$2/usr/src/$name-$VERSION/README"
	fill_in transport/modprobe.conf "$1" >"$2$3/$name.conf"
}
