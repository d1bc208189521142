# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the cm_*.sh tests share: an rxe and a siw device, each with two IPv4 and
# two IPv6 addresses, and ways to talk to rdma_rs_cm and cm_peer.

# shellcheck disable=SC2034 # The test scripts use these.
declare -A NET=([rxe]=192.0.2. [siw]=198.51.100.) NET6=([rxe]=2001:db8:1:: [siw]=2001:db8:2::)
declare -A LINK DEVICE

ALPHABET=abcdefghijklmnopqrstuvwxyz
ALPHABET=$ALPHABET$ALPHABET$ALPHABET$ALPHABET
ALPHABET=$ALPHABET$ALPHABET$ALPHABET

# add_devices: sets LINK and DEVICE for both drivers.
add_devices() {
	local driver link device

	for driver in rxe siw; do
		add_dummy link "${NET[$driver]}"{1,2}/24 "${NET6[$driver]}"{1,2}/64
		add_rdma "$driver" device "$link"
		LINK[$driver]=$link DEVICE[$driver]=$device
	done
	separate_segments "${LINK[siw]}" "${NET[siw]}"{1,2} "${NET6[siw]}"{1,2}
}

# cm WORD...: a command of rdma_rs_cm that must succeed. The reply is in REPLY.
cm() {
	ctl rdma_rs_cm "$@" >/dev/null || fail "$*: $REPLY"
}

# expect_cm WANT WORD...
expect_cm() {
	expect_ctl "$1" rdma_rs_cm "${@:2}"
}

# cm_says WANT WORD...: for wait_until.
cm_says() {
	cm "${@:2}"
	[ "$REPLY" = "$1" ]
}

# logged LINE: whether rdma_rs_cm's log has LINE.
logged() {
	cm log
	[[ $'\n'$REPLY$'\n' == *$'\n'"$1"$'\n'* ]]
}

# await LINE...: waits until rdma_rs_cm's log has each LINE.
await() {
	local line

	for line; do
		(wait_until logged "$line") || { cm log; fail "the log is: $REPLY"; }
	done
}

# Closes all that the test left open, and checks that every handler is dropped.
reset_cm() {
	cm reset
	wait_until cm_says 0 handlers
}

# tcm SENTENCE COMMAND...: registers a test that uses rdma_rs_cm.
tcm() {
	t "$1" _with_reset "${@:2}"
}

_with_reset() {
	defer reset_cm
	"$@"
}

# start_peer ARGUMENT...: runs `cm_peer ARGUMENT...` until the test ends. Its
# output is on the descriptor PEER.
start_peer() {
	exec {PEER}< <(exec cm_peer "$@")
	PEER_PID=$!
	defer dismiss "$PEER_PID"
}

# expect_peer LINE: reads the next line of the latest start_peer.
expect_peer() {
	local line=

	read -rt 60 -u "$PEER" line || true
	expect_eq "$line" "$1" cm_peer
}

# event VARIABLE NAME STATUS TEXT [PADDED_LENGTH]: appends the line that cm_peer prints.
event() {
	local _len=${5:-${#4}} _hex='' _i _byte

	for ((_i = 0; _i < _len; _i++)); do
		printf -v _byte %02x "'${4:_i:1}"
		_hex+=$_byte
	done
	printf -v "$1" '%s' "${!1:+${!1}$'\n'}$2 status=$3 len=$_len data=$_hex"
}

# Prints how many ids the kernel has.
count_ids() {
	local ids

	mapfile -t ids < <(rdma resource show cm_id)
	echo "${#ids[@]}"
}

ids_are() {
	[ "$(count_ids)" = "$1" ]
}
