# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Keeps tests clear of siw's two races in a handshake, which docs/kernel-faults.md
# lists. Both need a peer on the same host that answers while its partner is
# still inside a send.

# separate_segments LINK ADDRESS...: siw's clients get every reply from these addresses of LINK.
#
# siw does not read a reply that shares a segment with the end of the stream, and
# TCP merges the two if they wait for a busy socket. It does not merge segments
# whose timestamps differ, as they do when they count microseconds.
separate_segments() {
	local address route lines=()

	for address in "${@:2}"; do
		route="local $address dev $1 table local"
		if [[ $address == *:* ]]; then
			# The kernel's route comes from a workqueue, with a metric that we cannot give.
			wait_until _delete_route "$route"
		else
			route+=" proto kernel scope host src $address"
		fi
		lines+=("route replace $route features tcp_usec_ts")
	done
	local IFS=$'\n'
	ip -batch - <<<"${lines[*]}"
}

_delete_route() {
	ip -batch - <<<"route delete $1" 2>/dev/null
}

# siw does not read a message that arrives before its accept has returned. There
# are two ways to have the accept return first.

# For a server that accepts in a process: call one_cpu, start the client, and run
# the server through `ahead` or `chrt -f 1`.
one_cpu() {
	local self=$BASHPID

	taskset -cp 0 "$self" >/dev/null
}

# ahead COMMAND...: no ordinary task interrupts COMMAND, which may be a function.
ahead() (
	self=$BASHPID
	chrt -fp 1 "$self"
	"$@"
)

# For a server in the kernel: until the test ends, local packets take as long as
# on a network.
add_latency() {
	tc qdisc add dev lo root netem delay 10ms
	defer tc qdisc delete dev lo root
}
