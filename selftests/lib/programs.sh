# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs rdma-core's programs beside a test.

# shows KIND TEXT: whether `rdma resource` lists such an object.
shows() {
	[[ $(rdma resource show "$1") =~ $2 ]]
}

# start COMMAND...: runs COMMAND in the background until the test ends.
# Its id is in `started`, and its output in the file OUTPUT if that is set.
start() {
	"$@" >"${OUTPUT:-/dev/null}" 2>&1 &
	started=$!
	defer eval "kill $started 2>/dev/null; wait $started; true"
}

ended() {
	! kill -0 "$1" 2>/dev/null
}

# succeeds PID: a program that hangs is left running, so that its socket can be looked at.
succeeds() {
	DEADLINE=60 wait_until ended "$1"
	wait "$1"
}
