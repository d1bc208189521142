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
	must "$M" "$@"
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

named_and_forgotten() {
	wait_until holds_nothing "$M"
	passes keep "$1" forgotten
	has_objects "pdn cqn lqpn"
	rmmod "$M"
	wait_until holds_nothing "$M"
	modprobe "$M"
}

# Each pair is the MTU of the links, and that of the ports.
longest_datagram() {
	local pair

	for pair in 2127:1024 2128:2048 9000:4096 1500:1024; do
		ip link set "$near" mtu "${pair%:*}"
		ip -n "$ns" link set "$far" mtu "${pair%:*}"
		passes datagram-longest "${on[rxe]}" "$far_rxe,1,192.0.2.2" "${pair#*:}"
	done
}

# The link is so slow that rxe waits in the middle of sending a message again. Each has 60 packets,
# and none may have other bytes than the message's.
resent() {
	local counts

	defer tc qdisc delete dev "$near" root
	defer tc qdisc delete dev "$near" clsact
	tc -batch - <<-EOF
		qdisc add dev $near root tbf rate 2mbit burst 2kb limit 1mb
		qdisc add dev $near clsact
		filter add dev $near egress prio 1 u32 match u32 0x11111111 0xffffffff at 100 action pass
		filter add dev $near egress prio 2 u32 match u16 0x0100 0xff00 at 2 action pass
	EOF
	passes resend "${on[rxe]}" "$far_rxe,1,192.0.2.2" 3
	mapfile -t counts < <(tc -s filter show dev "$near" egress | awk '$1 == "Sent" { print $4 }')
	((counts[0] > 180 && counts[1] == 0)) || fail "${counts[0]} packets had the message, and ${counts[1]} did not"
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
# The sanitizer kernel's rxe is patched, and the adapter hides the fault from the crate.
if ! slow_kernel && [ ! -e /sys/module/rdma_rs_quirks ]; then
	t "rxe: a buffer does not come back while it is being sent again" resent
fi
t "rxe: only the connection manager sets the address of its queue pair" passes managed "${on[rxe]}"
t "rxe: an IPv4 datagram is answered with the sender's MAC and class" \
	expect_ctl "$MAC hops=41 class=104 to=::ffff:192.0.2.1" $M datagram "${on[rxe]}" "$far_rxe,1,192.0.2.2"
t "rxe: so is an IPv6 datagram" \
	expect_ctl "$MAC hops=64 class=104 to=2001:db8::1" $M datagram "$rxe,1,2001:db8::1" "$far_rxe,1,2001:db8::2"
t "rxe: and a datagram on a VLAN" \
	expect_ctl "$MAC hops=64 class=104 to=::ffff:203.0.113.1" $M datagram "$rxe,1,203.0.113.1" "$far_rxe,1,203.0.113.2"
t "rxe: a datagram needs an address handle of its own domain" passes datagram-errors "${on[rxe]}"
t "rxe: a datagram above the MTU is refused, and one of the MTU arrives" longest_datagram
t "rxe: closing a queue pair leaves its multicast groups" passes multicast "${on[rxe]}"
t "no object is left" wait_until holds_nothing "$M"
run_tests
