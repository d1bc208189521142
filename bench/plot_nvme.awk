# SPDX-License-Identifier: GPL-2.0
#
# Draws, from bench.tsv, the instructions of nvmet_rdma_rs for each I/O, as a share of nvmet-rdma's.

function text(x, y, anchor, words) {
	printf "<text x='%d' y='%d' text-anchor='%s'>%s</text>\n", x, y, anchor, words
}

function bar(x, y, share, colour, label) {
	printf "<rect x='%d' y='%d' width='%d' height='14' fill='%s'/>\n", x, y, 110 * share, colour
	text(x + 110 * share + 4, y + 12, "start", label)
}

function pair(x, y, key) {
	bar(x, y, 1, "#b2182b", theirs[key])
	bar(x, y + 16, ours[key] / theirs[key], "#2166ac", ours[key])
}

split($1, name, "/") == 3 && name[1] == "nvme" {
	if (name[2] == "guest")
		loads[count++] = name[3]
	theirs[name[2], name[3]] = $3
	ours[name[2], name[3]] = $4
}

END {
	print "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 700 340' font-family='sans-serif' font-size='13'>"
	print "<rect width='700' height='340' fill='white'/>"
	text(10, 18, "start", "Instructions for each I/O (emulated); shorter is better")
	bar(380, 6, 0.13, "#b2182b", "nvmet-rdma")
	bar(500, 6, 0.13, "#2166ac", "nvmet_rdma_rs")
	text(190, 52, "start", "The whole guest")
	text(390, 52, "start", "The transport alone")
	for (i = 0; i < count; i++) {
		split(loads[i], load, "_")
		text(180, 82 + 45 * i, "end", load[2] / 1024 " KiB " substr(load[1], 5) "s, depth " load[3])
		pair(190, 62 + 45 * i, "guest" SUBSEP loads[i])
		pair(390, 62 + 45 * i, "transport" SUBSEP loads[i])
	}
	print "</svg>"
}
