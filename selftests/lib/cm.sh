# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the cm_*.sh tests share: an rxe and a siw device, each with two IPv4 and
# two IPv6 addresses, and ways to talk to cm_peer, to rdma_rs_cm and to its counterpart
# in C, rdma_rs_cm_c. Both modules take these commands:
#
#   listen rc|ud ADDRESS BACKLOG [echo]    obey the ORDER of each request
#   connect rc|ud DST ORDER [OPTION...]    C has only rc
#   held ORDER                             obey ORDER for the requests that are held
#   send TEXT, disconnect                  on the newest client
#   ah from SLOT client|server             fill slot 0 or 1 from the path of that side's newest id
#   ah move|replace SLOT                   from the other slot
#   ah show|drop SLOT
#   log, close all, reset                  reset also empties the slots and the log
#
# An ADDRESS is IP:PORT or GID,PKEY,PORT. The ORDER is the request's private data:
#
#   accept:N, reject:N[:REASON]  with N bytes of the alphabet; a reject that is
#                                refused is repeated with "retry"
#   hold, drop                   wait for "held", or give no answer
#   len:N                        not an order: N bytes in all, of the alphabet
#   -                            stop once the route is resolved
#
# These are the options:
#
#   async            do not wait for the answer, and put failures in the log
#   echo             have a receive, and as a server send the message back; a UD client says hello.
#                    Only such ids are known to `ah` and `close all`.
#   src=ADDRESS
#   head=HHHH        send these bytes before the order. InfiniBand addresses need two zeros.
#   query=MS         the timeout of the path query, or with path=DLID:HOPS a path in its place
#   own, then=ORDER  use a QP of its own, and so get to reject or drop the response
#
# A line of the log starts with "client", "server" or "listener". At each step it
# has the local and the peer's address, and the GIDs and the path if there are any.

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

# c_listens PORT: for RC and UD, on every address.
c_listens() {
	load rdma_rs_cm_c
	must rdma_rs_cm_c listen rc "0.0.0.0:$1" 16
	must rdma_rs_cm_c listen ud "0.0.0.0:$1" 16
}

# cm WORD...: a command of rdma_rs_cm that must succeed. The reply is in REPLY.
cm() {
	must rdma_rs_cm "$@"
}

# expect_cm WANT WORD...
expect_cm() {
	expect_ctl "$1" rdma_rs_cm "${@:2}"
}

# cm_says WANT WORD...: for wait_until.
cm_says() {
	replies "$1" rdma_rs_cm "${@:2}"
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
	# The servers' ends have logged their closes meanwhile.
	cm reset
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
	PROGRESS=$(count_ids)
	[ "$PROGRESS" = "$1" ]
}
