#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Protection domains, completion queues and queue pairs on rxe and siw.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

M=rdma_rs_verbs
MAC=02:00:00:00:00:01
ns='' near='' far='' dummy='' spare='' rxe='' far_rxe='' siw=''

passes() {
	ctl "$M" "$@" >/dev/null || fail "$*: $REPLY (the kernel's log has the check)"
}

exists() {
	ctl "$M" exists "$1" >/dev/null
}

# has_objects KINDS: whether these are the kinds of object that the test module has.
has_objects() {
	local all line kinds=

	all=$(printf 'resource show %s\n' pd cq qp | rdma -b -) || fail "rdma failed"
	while read -r line; do
		[[ $line != *"[$M]"* || ! $line =~ (pdn|cqn|lqpn) ]] || kinds+=" ${BASH_REMATCH[1]}"
	done <<<"$all"
	[ "${kinds# }" = "$1" ]
}

nothing_left() {
	has_objects ""
}

named_and_forgotten() {
	wait_until nothing_left
	passes keep "$1" forgotten
	has_objects "pdn cqn lqpn"
	rmmod "$M"
	wait_until nothing_left
	modprobe "$M"
}

# limits DEVICE SOURCE WANT: WANT is what user space cannot tell, and the capabilities.
limits() {
	local line rest=() reference

	reference=$(ibv_devinfo -v -d "$1" | tr -s '\t' ' ')
	passes limits "$2"
	while read -r line; do
		if [[ $line == *:* ]]; then
			expect_match "$reference" " $line"$'\n'
		else
			rest+=("$line")
		fi
	done <<<"$REPLY"
	expect_eq "${rest[*]}" "$3"
}

words() {
	expect_ctl "Completion { status: Flushed, vendor_error: 0, byte_len: 0, immediate: None, invalidated: None, written_len: None, source_qp: None }
Err(PostError { error: ESHUTDOWN, .. })
WR flushed (5)
general error (21)
unrecognized status (999)" "$M" words "$1"
}

# A handle that outlives its device.
kept() {
	local device='' deleter

	add_rdma "$1" device "$spare"
	wait_until exists "$device,1,0"
	passes keep "$device,1,0" "$2"
	rdma link delete "$device" &
	deleter=$!
	if [ "$2" = open ]; then
		wait_until eval "! exists $device,1,0"
		kill -0 "$deleter" || fail "the device went while it had a queue pair"
		passes close
	fi
	wait "$deleter"
	passes release
}

add_netns ns
add_veth near far "192.0.2.1/24 2001:db8::1/64" "192.0.2.2/24 2001:db8::2/64" "$ns"
ip link set "$near" address $MAC
ip -n "$ns" route replace 192.0.2.1 dev "$far" hoplimit 41
ip link add link "$near" name "$near.7" up type vlan id 7
ip address add 203.0.113.1/24 dev "$near.7"
printf '%s\n' "link add link $far name far.7 up type vlan id 7" "address add 203.0.113.2/24 dev far.7" |
	ip -n "$ns" -batch -
add_dummy dummy 198.51.100.1/24
add_dummy spare
add_rxe rxe "$near"
add_rxe far_rxe "$far" "$ns"
add_siw siw "$dummy"
load rdma_cm_rs
load $M

declare -A on=([rxe]="$rxe,1,192.0.2.1" [siw]="$siw,1,0")
declare -A other=([rxe]=${on[siw]} [siw]=${on[rxe]})
for source in "${on[@]}" "$rxe",1,{203.0.113.1,2001:db8::1} "$far_rxe",1,{192.0.2.2,203.0.113.2,2001:db8::2}; do
	wait_until exists "$source"
done
rounds=8 races=100
! slow_kernel || rounds=1 races=12

for driver in rxe siw; do
	s=${on[$driver]}
	t "$driver: bad sizes, attributes and mixed devices are refused" passes arguments "$s" "${other[$driver]}"
	t "$driver: a refused buffer comes straight back" passes buffers "$s"
	t "$driver: closing hands back every buffer in order, in each poll context" passes flush "$s"
	t "$driver: a callback may drop the last handle, and cannot wait for itself" passes own-callback "$s"
	t "$driver: an event reaches the handler with interrupts off" passes event "$s"
	t "$driver: posts that race with a close all come back" passes race "$s" $races
	t "$driver: messages arrive whole and in order, in each poll context" passes traffic "$s" $rounds
	t "$driver: a message that is too long fails and returns both buffers" passes too-long "$s"
	t "$driver: C does an RDMA read on a queue pair from Rust" passes rdma-read "$s"
	t "$driver: a close waits for with_raw, and flushes what C posted there" passes with-raw "$s"
	t "$driver: an accept answers the request's read depths" passes depths "$s"
	t "$driver: objects carry the module's name, and a forgotten QP goes with it" named_and_forgotten "$s"
done
t "rxe: the limits and capabilities are the driver's" limits "$rxe" "${on[rxe]}" \
	"512 pages MemoryManagement ReceiverNotReady PortActiveEvent PathMigration SrqResize"
t "siw: the limits and capabilities are the driver's" limits "$siw" "${on[siw]}" "256 pages MemoryManagement"
t "completions, refusals and statuses can be printed" words "${on[rxe]}"
t "rxe: a closed queue pair's handle does not delay its device's removal" kept rxe closed
t "siw: an open queue pair delays its device's removal until it closes" kept siw open
t "rxe: queue pairs connect by hand, and unsent buffers are flushed" passes standalone "${on[rxe]}"
t "rxe: only the connection manager sets the address of its queue pair" passes managed "${on[rxe]}"
t "rxe: an IPv4 datagram is answered with the sender's MAC and class" \
	expect_ctl "$MAC hops=41 class=104 to=::ffff:192.0.2.1" $M datagram "${on[rxe]}" "$far_rxe,1,192.0.2.2"
t "rxe: so is an IPv6 datagram" \
	expect_ctl "$MAC hops=64 class=104 to=2001:db8::1" $M datagram "$rxe,1,2001:db8::1" "$far_rxe,1,2001:db8::2"
t "rxe: and a datagram on a VLAN" \
	expect_ctl "$MAC hops=64 class=104 to=::ffff:203.0.113.1" $M datagram "$rxe,1,203.0.113.1" "$far_rxe,1,203.0.113.2"
t "rxe: a datagram needs an address handle of its own domain" passes datagram-errors "${on[rxe]}"
t "rxe: closing a queue pair leaves its multicast groups" passes multicast "${on[rxe]}"
t "no object is left" wait_until nothing_left
run_tests
