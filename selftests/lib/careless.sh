# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For the scripts that drive rdma_rs_careless and bad_peer.

# shellcheck source=selftests/lib/leftovers.sh
. "$SELFTESTS/lib/leftovers.sh"

declare -A ADDRESS=([rxe]=192.0.2.1 [siw]=198.51.100.1)

# Adds one rxe and one siw device, at ADDRESS, and loads the modules.
careless_setup() {
	# shellcheck disable=SC2034 # add_rdma sets it.
	local driver link device

	load rdma_cm_rs
	for driver in rxe siw; do
		add_dummy link "${ADDRESS[$driver]}/24"
		add_rdma "$driver" device "$link"
		[ "$driver" != siw ] || separate_segments "$link" "${ADDRESS[siw]}"
	done
}

# start DRIVER: sets HOST and PORT, which no earlier test has used, and loads the
# consumer. When the test ends it is unloaded, and nothing may be left of it.
start() {
	HOST=${ADDRESS[$1]}
	PORT=$((10000 + BASHPID % 100 * 200))
	defer expect_no_leftovers
	load rdma_rs_careless
	mark_log
}

careless() {
	must rdma_rs_careless "$@"
}

# listen POLICY [BACKLOG]
listen() {
	careless listen "$HOST:$PORT" "${2:-64}" "$1"
}

peer() {
	bad_peer "$HOST" "$PORT" "$@"
}

# start_peer MODE: runs until the test ends, or by itself. Its output is in PEER_LOG.
start_peer() {
	PEER_LOG=/tmp/bad_peer.$BASHPID
	: >"$PEER_LOG"
	bad_peer "$HOST" "$PORT" "$@" >"$PEER_LOG" &
	PEER=$!
	defer stop_peer
}

stop_peer() {
	dismiss "$PEER"
	rm -f "$PEER_LOG"
}

peer_said() {
	[[ $(<"$PEER_LOG") =~ $1 ]]
}

# counted WHAT OPERATOR NUMBER
counted() {
	careless count "$1"
	PROGRESS=$REPLY
	test "$REPLY" "$2" "$3"
}

# Leaks the consumer's handles, without kmemleak taking that for a fault.
forget() {
	local address

	load rdma_rs_forgive
	careless forget
	address=$REPLY
	ctl rdma_rs_forgive "$address"
}
