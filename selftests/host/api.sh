#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: !CONFIG_KASAN
#
# Nothing that was released has gone. api.txt is what scripts/api printed then.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/../lib.sh"

# Prints a line "OWNER MEMBER" for each member on standard input.
pairs() {
	awk '!/^#/ { for (i = 2; i <= NF; i++) print $1, $i }' | LC_ALL=C sort -u
}

nothing_has_gone() {
	local today released gone

	today=$("$SELFTESTS/../scripts/api" | pairs)
	released=$(pairs <"$SELFTESTS/host/api.txt")
	[ -n "$released" ] || fail "api.txt lists nothing"
	gone=$(LC_ALL=C comm -13 <(echo "$today") <(echo "$released"))
	[ -z "$gone" ] || fail "these were released, and have gone:"$'\n'"$gone"
	echo "# $(wc -l <<<"$released") names were released, and there are $(wc -l <<<"$today")"
}

t "every released Rust item, C symbol, parameter, make target and flag exists" nothing_has_gone
run_tests
