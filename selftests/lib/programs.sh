# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs rdma-core's programs beside a test.

# These programs send as soon as they are connected, which on siw takes add_latency.
# shellcheck disable=SC2034 # The test scripts use it.
if slow_kernel; then ECHO_DRIVERS=(rxe); else ECHO_DRIVERS=(rxe siw); fi

# over DRIVER FUNCTION: runs `FUNCTION DRIVER` as a test of such programs.
over() {
	[ "$1" != siw ] || add_latency
	"$2" "$1"
}

# shows KIND TEXT: whether `rdma resource` lists such an object.
shows() {
	[[ $(rdma resource show "$1") =~ $2 ]]
}

# start COMMAND...: runs COMMAND in the background until the test ends.
# Its id is in `started`, and its output in the file OUTPUT if that is set.
start() {
	"$@" >"${OUTPUT:-/dev/null}" 2>&1 &
	started=$!
	defer dismiss "$started"
}

ended() {
	! kill -0 "$1" 2>/dev/null
}

# succeeds PID: waits for a program, which must end well.
succeeds() {
	DEADLINE=60 wait_until ended "$1"
	wait "$1"
}
