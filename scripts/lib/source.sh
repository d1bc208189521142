# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Finds the source of a kernel whose headers are installed.

# need_source KDIR: sets KSRC, unless it is set, to Debian's tarball for that
# kernel, and `release` to the kernel's name.
need_source() {
	local package=linux-source-$KERNEL_SERIES wanted

	release=$(sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' "$1/include/generated/utsrelease.h")
	if [ -z "${KSRC:-}" ]; then
		KSRC=/usr/src/$package.tar.xz
		wanted=$(dpkg-query -Wf '${Version}' "linux-headers-$release" 2>/dev/null) ||
			die "kernel $release is not from a Debian package." \
			    "Name its source with KSRC=. Debian's is the package $package."
		[[ -e $KSRC && $(dpkg-query -Wf '${Version}' "$package") == "$wanted" ]] ||
			die "the source of kernel $release is not installed." \
			    "Run: apt-get install $package=$wanted"
	fi
	[ -e "$KSRC" ] || die "KSRC is $KSRC, which does not exist."
}
