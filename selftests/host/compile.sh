#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: !CONFIG_KASAN
#
# Misuse does not compile, and the examples in the API documentation do.
#
# Each file of compile_fail/ names its error in a line "// error: E0505", or
# "// error: some text". Any other error fails the test, so that a case cannot
# pass through a typing mistake.

# shellcheck source=scripts/lib/build.sh
. "$(dirname "$0")/../../scripts/lib/build.sh"
# shellcheck source=selftests/lib.sh
. "$TOP/selftests/lib.sh"

refused() {
	local wanted errors

	wanted=$(sed -n 's|^// error: ||p' "$TOP/selftests/compile_fail/$1.rs")
	[ -n "$wanted" ] || fail "$1.rs names no error"
	errors=$(grep -E '(^|: )error(\[|:)' "$out/$1.err" | grep -v 'aborting due to') || fail "it compiled"
	while read -r error; do
		[[ $errors == *"$error"* ]] || fail "no $error in: $errors"
	done <<<"$wanted"
	! grep -vF "$wanted" <<<"$errors" || fail "it has other errors too"
}

examples_compile() {
	grep -qE '^test result: ok\. [1-9][0-9]* passed; 0 failed; 0 ignored' "$out/examples.log" ||
		fail "$(<"$out/examples.log")"
	grep '^test result' "$out/examples.log"
}

goals=(examples.log)
for file in "$TOP"/selftests/compile_fail/*.rs; do
	[ -e "$file" ] || continue
	name=$(basename "$file" .rs)
	goals+=("$name.err")
	t "does not compile: ${name//_/ }" refused "$name"
done
t "the examples in the API documentation compile" examples_compile

need_kernel
rust_tool "${goals[@]}"
out=$TOP/$BUILD/scripts/rust
run_tests
