# SPDX-License-Identifier: GPL-2.0
#
# Draws, from bench.tsv, the cost of finding a table's last entry. Both axes are logarithmic.

function x(entries) { return 70 + log(entries / 4) / log(4) * 100 }
function y(cost) { return 290 - log(cost / 30) / log(10) * 82 }

function text(at_x, at_y, anchor, colour, words) {
	printf "<text x='%d' y='%d' text-anchor='%s' fill='%s'>%s</text>\n", at_x, at_y, anchor, colour, words
}

function point(series, entries, cost) {
	points[series] = points[series] sprintf("%d,%d ", x(entries), y(cost))
	last[series] = cost
}

function curve(series, colour, label) {
	if (!(series in last))
		return
	printf "<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>\n", points[series], colour
	text(478, y(last[series]) + 4, "start", colour, label ": " last[series])
}

$1 ~ /^(rust_find_.*|c_find_by_port)\/last$/ { point($1, $2, $4) }
$1 == "c_find_by_port/last" { point("core", $2, $3) }

END {
	print "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 340' font-family='sans-serif' font-size='13'>"
	print "<rect width='640' height='340' fill='white'/>"
	text(10, 18, "start", "black", "Instructions to find the last entry (emulated)")
	for (cost = 100; cost <= 10000; cost *= 10) {
		printf "<path d='M70 %d H470' stroke='#ddd'/>\n", y(cost)
		text(62, y(cost) + 4, "end", "#555", cost)
	}
	print "<path d='M70 30 V290 H470' fill='none' stroke='#555'/>"
	for (entries = 4; entries <= 1024; entries *= 4)
		text(x(entries), 308, "middle", "#555", entries)
	text(270, 330, "middle", "black", "Entries in the table")
	curve("core", "#b2182b", "ib_core")
	curve("c_find_by_port/last", "#7b3294", "C")
	curve("rust_find_counted/last", "#1b7837", "Rust, counted")
	curve("rust_find_borrowed/last", "#2166ac", "Rust, borrowed")
	print "</svg>"
}
