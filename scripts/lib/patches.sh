# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Applies patches/MODULE/*.patch to a copy of that module's directory in a kernel's source.
# PATCHES names another directory than patches/, or is "none".

# Sets PATCH_DIRS, each of which has a directory of patches for a module.
find_patches() {
	PATCH_DIRS=()
	[ "${PATCHES:-}" != none ] || return 0
	[ -d "${PATCHES:-$TOP/patches}" ] || die "PATCHES is $PATCHES, which is neither a directory nor 'none'."
	PATCH_DIRS=("$(realpath "${PATCHES:-$TOP/patches}")")
}

# patches_of MODULE: prints its patches in the order in which they apply. MODULE may be a pattern.
patches_of() {
	local dir file pattern=${1//[-_]/[-_]}

	for dir in "${PATCH_DIRS[@]}"; do
		# shellcheck disable=SC2231 # It is a pattern.
		for file in "$dir"/$pattern/*.patch; do
			[ ! -e "$file" ] || echo "$file"
		done
	done
}

patched_modules() {
	patches_of '*' | awk -F / '!seen[$(NF - 1)]++ { print $(NF - 1) }'
}

# try_patch TREE FILE [OPTION...]: changes TREE only if all of FILE applies.
try_patch() {
	local patch=(patch --directory="$1" --input="$2" --strip=1 --fuzz=0 --force --silent
		     --no-backup-if-mismatch "${@:3}")

	"${patch[@]}" --dry-run >/dev/null 2>&1 && "${patch[@]}"
}

# patch_source MODULE KSRC COPY: fills the new directory COPY with the module's patched source.
patch_source() {
	local files file path tree=$3.tree present=() i

	command -v patch >/dev/null || die "the program patch is not installed." "Install the package patch."
	mapfile -t files < <(patches_of "$1")
	path=$(sed -n 's,^+++ b/\(.*\)/.*,\1,p; T; q' "${files[0]}")
	if [ ! -e "$2/$path/Makefile" ] || ! compgen -G "$2/$path/*.c" >/dev/null; then
		die "the source of $1 is not in $2." "Name the full source of this kernel with KSRC=DIR."
	fi
	mkdir -p "$tree/$path"
	find "$2/$path/" -maxdepth 1 \( -name '*.[ch]' ! -name '*.mod.c' -o -name Makefile \) \
		-exec cp --no-preserve=mode -t "$tree/$path" {} +

	# A later patch can hide an earlier one, so those that the source has come off first.
	for ((i = ${#files[@]} - 1; i >= 0; i--)); do
		! try_patch "$tree" "${files[i]}" --reverse || present[i]=1
	done
	for i in "${!files[@]}"; do
		file=${files[i]#"$TOP/"}
		try_patch "$tree" "${files[i]}" ||
			die "$file does not apply to $2." \
			    "If that kernel has another fix for the same fault, remove the patch."
		if [ -n "${present[i]:-}" ]; then
			say "The source already has $file"
		else
			say "Applied $file"
		fi
	done
	mv "$tree/$path" "$3"
	rm -r "$tree"
}
