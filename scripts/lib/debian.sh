# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Fetches a kernel of Debian's backports. Its cache directory holds:
#
#   release      the line "RELEASE VERSION"
#   debs         its packages, unpacked
#   source       its source

# private_apt DIR PROGRAM ARGUMENT...: runs one of apt's programs in the root, for
# ARCHITECTURE, with its lists and downloads in the cache directory DIR.
private_apt() {
	local dir=/cache/$1 program=$2
	shift 2

	in_root env -C "$dir" "$program" -o Dir::State::lists="$dir/lists" -o Dir::Cache="$dir/archives" \
		-o APT::Architecture="$ARCHITECTURE" -o APT::Architectures="$ARCHITECTURE" "$@"
}

# newest_release DIR VARIANT SERIES...: prints "RELEASE VERSION" of the newest such kernel that
# has all its packages: backports drops old ones, and lists some packages before others.
newest_release() {
	local release version package series=${*:3}

	while read -r release; do
		version=$(private_apt "$1" apt-cache madison "linux-headers-$release" </dev/null |
			awk 'NR == 1 { print $3 }')
		for package in "linux-source-$(series_of "$release")" linux-{base,modules,binary-unsigned}-"$release"; do
			private_apt "$1" apt-cache madison "$package" </dev/null |
				grep -F "| $version |" >/dev/null || continue 2
		done
		echo "$release $version"
		return
	done < <(private_apt "$1" apt-cache pkgnames linux-headers- |
		sed -nE "s/^linux-headers-((${series// /|})(\.[0-9]+)?\+deb[0-9]+-$2)$/\1/p" | sort -rV)
	die "trixie-backports has no complete Linux ${series// / or } for $2." \
	    "Name a snapshot that has one with MIRROR=URL, or use KERNEL=/path/to/build."
}

# fetch_debian VARIANT SERIES... DIR
fetch_debian() {
	local name=${*: -1} dir release version source deb

	dir=$CACHE/$name
	mkdir -p "$dir"/{lists,archives}/partial "$dir"/{source,debs}
	private_apt "$name" apt-get update --error-on=any
	newest_release "$name" "${@:1:$#-1}" >"$dir/release"
	read -r release version <"$dir/release"
	source=linux-source-$(series_of "$release")
	private_apt "$name" apt-get download "$source=$version" \
		linux-{base,headers,modules,binary-unsigned}-"$release=$version"
	for deb in "$dir"/*.deb; do
		in_root dpkg-deb -x "/cache/$name/${deb##*/}" "/cache/$name/debs"
	done
	echo "Unpacking the source"
	in_root tar -x -I 'xz -T0' --no-same-owner --strip-components=1 -C "/cache/$name/source" \
		-f "/cache/$name/debs/usr/src/$source.tar.xz"
	rm -r "$dir"/*.deb "$dir"/{lists,archives} "$dir"/debs/usr/src/*.tar.xz
}

# need_debian VARIANT [SERIES]: sets DEBIAN to the name in the cache of Debian's kernel
# for amd64, rt-amd64 or the like, by default of the newest series that is supported.
need_debian() {
	local series=("${SERIES[@]}")

	[ $# -lt 2 ] || series=("$2")
	DEBIAN=debian-$1${2:+-$2}
	stage "$DEBIAN" 3 "Fetching Debian's Linux ${2:+$2 }for $1 (about 1 minute)" \
		fetch_debian "$1" "${series[@]}"
}
