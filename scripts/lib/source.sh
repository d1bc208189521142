# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Finds the source of a kernel whose headers are installed.

# offered PACKAGE: prints the versions that apt can install, newest first; nothing without apt.
offered() {
	apt-cache madison "$1" 2>/dev/null | awk '$NF == "Packages" { print $3 }'
}

# source_cure PACKAGE VERSION: backports keeps the source of its latest kernels only.
source_cure() {
	local versions variant=${release#*+deb*-}

	versions=$(offered "$1") || true
	if [ -z "$versions" ] || grep -qxF "$2" <<<"$versions"; then
		echo "Run: apt-get install --allow-downgrades $1=$2"
	else
		echo "Debian no longer offers it. For a kernel whose source it has, run:"
		echo "       apt-get install -t trixie-backports linux-image-$variant linux-headers-$variant $1"
	fi
}

# need_source KDIR: sets KSRC, unless it is set, to Debian's tarball for that
# kernel, and `release` to the kernel's name.
need_source() {
	local package wanted

	release=$(release_of "$1")
	package=linux-source-$(series_of "$release")
	if [ -z "${KSRC:-}" ]; then
		KSRC=/usr/src/$package.tar.xz
		# `make bindeb-pkg` gives its packages the same names, and another source.
		wanted=$(dpkg-query -Wf '${source:Package} ${Version}' "linux-headers-$release" 2>/dev/null) || true
		[[ $wanted == "linux "* ]] ||
			die "kernel $release is not one of Debian's." "Name its source, a tree or a tarball, with KSRC=."
		wanted=${wanted#* }
		[[ -e $KSRC && $(dpkg-query -Wf '${Version}' "$package") == "$wanted" ]] ||
			die "the source of kernel $release is not installed." "$(source_cure "$package" "$wanted")"
	fi
	[ -e "$KSRC" ] || die "KSRC is $KSRC, which does not exist."
}
