#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the cache tells of changes and holders: subscriptions, history and pins.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

link='' rxe='' prov='' rows='' inode='' heard=''
# 192.0.2.1 and 192.0.2.2, as sysfs spells them.
ONE=0000:0000:0000:0000:0000:ffff:c000:0201
TWO=0000:0000:0000:0000:0000:ffff:c000:0202

load_consumer
unique link d
defer del_link "$link"
change "link add $link address 02:00:00:00:00:01 type dummy" "link set $link addrgenmode none" \
	"link set $link up"
add_rxe rxe "$link"
load rdma_rs_provider
netns_inode inode
read -r ifindex <"/sys/class/net/$link/ifindex"

subscribe() {
	consumer notes
	defer consumer unsubscribe
	defer consumer stall 0
	consumer subscribe "$@"
}

has_heard() {
	consumer notes
	heard+=${heard:+${REPLY:+, }}$REPLY
	[[ $1 == "$heard"* ]] || fail "the subscriber heard '$heard', want '$1'"
	[ "$heard" = "$1" ]
}

# hears EVENT...: these are the subscriber's next events.
hears() {
	local all

	printf -v all '%s, ' "$@"
	heard=''
	wait_until has_heard "${all%, }"
}

replay_then_changes() {
	add_address "$link" 192.0.2.1/32
	subscribe
	change "address add 192.0.2.2/32 dev $link" "address del 192.0.2.1/32 dev $link" \
		"address add 2001:db8::1/64 dev $link nodad" "address del 192.0.2.2/32 dev $link"
	hears +0:fe80::ff:fe00:1 +1:::ffff:192.0.2.1 replayed +2:::ffff:192.0.2.2 \
		-1:::ffff:192.0.2.1 +1:2001:db8::1 -2:::ffff:192.0.2.2
}

devices_come_and_go() {
	subscribe quietly
	wait_until says "added=1 replays=1" status
	add_provider prov "$link"
	wait_until says added=4 status
	provider gid "$prov" 1 fe80::a
	provider event "$prov" 1 reregister
	wait_until says added=5 status
	consumer mirrored
	provider del "$prov"
	wait_until says "added=5 removed=4 faults=0" status
}

reload_for_ever() {
	while :; do provider event "$prov" 1 reregister; done
}

# ib_core reloads an InfiniBand table by deleting and adding each entry, also one that stays.
stale_stays_stale() {
	local reloader _round

	add_provider prov "$link"
	defer consumer drop all
	reload_for_ever &
	reloader=$!
	defer stop "$reloader"
	for _round in {1..10}; do
		wait_until try hold 0 rust get "$prov" port=1 index=0
		try stare 0 || fail "a stale entry came back: $REPLY"
		consumer drop 0
	done
	stop "$reloader"
	wait_until can_pin_first_slot
}

can_pin_first_slot() {
	consumer drop all
	try hold 0 rust get "$prov" port=1 index=0 && try again 0 1
}

slow_subscriber() {
	subscribe
	hears +0:fe80::ff:fe00:1 replayed
	consumer stall 1
	add_address "$link" 192.0.2.{1,2}/32
	wait_until says inside=1 status
	change "address del 192.0.2.1/32 dev $link"
	all_say index=2 find_port "$rxe" gid=192.0.2.2
	expect_says added=1 status
	consumer stall 0
	hears +1:::ffff:192.0.2.1 +2:::ffff:192.0.2.2 -1:::ffff:192.0.2.1
}

# Each call removes and adds the 16 entries of the rxe port.
refill() {
	local i

	for ((i = 0; i < $1; i++)); do
		consumer refill get "$rxe" netdev="$link"
	done
}

has_caught_up() {
	consumer status
	field PROGRESS added
	says "added=$((16 + 512)) removed=512 replays=1 resyncs=0" status
}

backlog_and_history_are_bounded() {
	local lines

	without_event_checks
	add_address "$link" 192.0.2.{1..15}/32
	subscribe quietly
	wait_until try mirrored

	consumer stall 1
	refill 32
	consumer stall 0
	wait_until has_caught_up

	consumer stall 1
	refill 33
	consumer stall 0
	wait_until says "replays=2 resyncs=1" status
	consumer mirrored
	change "address del 192.0.2.1/32 dev $link"
	wait_until try mirrored
	expect_says faults=0 status

	mapfile -t lines <"$CACHE_FILES/history"
	expect_eq "${#lines[@]}" 1025 "lines of history"
	expect_match "${lines[-1]}" " del $rxe 1 [0-9]+ $ONE "
}

drop_waits_for_callback() {
	local dropper

	consumer stall 1
	subscribe
	wait_until says inside=1 status
	mark_log
	consumer unsubscribe &
	dropper=$!
	wait_until log_has "waiting for a GID subscriber"
	kill -0 "$dropper"
	consumer stall 0
	wait "$dropper"
	add_address "$link" 192.0.2.1/32
	expect_ctl +0:fe80::ff:fe00:1 "$CONSUMER" notes
	expect_says faults=0 status
}

# last_changes COUNT: sets rows to the end of the history, without the times.
last_changes() {
	local lines

	mapfile -t lines <<<"$(<"$CACHE_FILES/history")"
	lines=("${lines[@]: -$1}")
	printf -v rows '%s\n' "${lines[@]#* }"
	rows=${rows%$'\n'}
}

history_columns() {
	local before after time rest="v2 $link $ifindex $inode"

	read -r before _ </proc/uptime
	change "address add 192.0.2.2/32 dev $link" "address del 192.0.2.2/32 dev $link"
	read -r after _ </proc/uptime
	read -r rows <"$CACHE_FILES/history"
	expect_eq "$rows" "TIME EVENT DEV PORT INDEX GID TYPE NETDEV IFINDEX NETNS NOTE"
	last_changes 2
	expect_match "$rows" "^add $rxe 1 1 $TWO $rest.*"$'\n'"del $rxe 1 1 $TWO $rest\$"
	rows=$(<"$CACHE_FILES/history")
	rows=${rows##*$'\n'}
	time=${rows%%.*}
	((${before%.*} <= time && time <= ${after%.*})) || fail "'$rows' is not from $before to $after"
}

move_without_a_holder() {
	add_address "$link" 192.0.2.1/32
	change "address del 192.0.2.1/32 dev $link"
	add_address "$link" 192.0.2.2/32 192.0.2.1/32
	last_changes 1
	expect_eq "$rows" "add $rxe 1 2 $ONE v2 $link $ifindex $inode moved from slot 1 to slot 2"
}

# Deletes 192.0.2.1 and adds it again, while something holds its slot.
expect_explained_move() {
	change "address del 192.0.2.1/24 dev $link"
	change "address add 192.0.2.1/24 dev $link"
	last_changes 1
	expect_eq "$rows" "add $rxe 1 2 $ONE v2 $link $ifindex $inode moved from slot 1 to slot 2;\
 slot 1 passed over, inferred still referenced"
}

both_qps_are_ready() {
	[[ $(rdma resource show qp link "$rxe/1") == *"RC state RTS"*"RC state RTS"* ]]
}

is_listening() {
	[[ $(</proc/net/tcp)$(</proc/net/tcp6) == *":$1 "* ]]
}

user_space_qp() {
	local program=(ibv_rc_pingpong -d "$rxe" -g 1 -p $((0x4853)) -s 1 -e -n 1000000000) server

	add_address "$link" 192.0.2.1/24
	"${program[@]}" >/dev/null &
	server=$!
	defer stop "$server"
	wait_until is_listening 4853
	"${program[@]}" 127.0.0.1 >/dev/null &
	defer stop $!
	wait_until both_qps_are_ready
	# Or they would fail, and let go, when their address does.
	kill -STOP "$server" $!
	expect_explained_move
	rows_of rows pins "^$rxe "
	expect_eq "$rows" ""
	expect_match "$(<"$CACHE_FILES/pins")" "cannot see holders in C"
}

# pin DEVICE KEY=VALUE...: makes handle 1 a pin.
pin() {
	hold 0 rust get "$@"
	consumer again 0 1
}

# The line of the test module that takes its pins.
HOLDER='[^ ]*safe_api\.rs:[1-9][0-9]*'

pinned_slot() {
	add_address "$link" 192.0.2.1/24
	pin "$rxe" index=1
	rows_of rows pins "^(DEV|$rxe) "
	expect_match "$rows" "^DEV PORT INDEX GID STATE AGE HOLDER.$rxe 1 1 $ONE live [0-9.]+ $HOLDER\$"
	expect_explained_move
	all_say index=2 find_port "$rxe" gid=192.0.2.1
	expect_says "gid=::ffff:192.0.2.1 index=1 stale=1" show 1
	wait_until has_row pins "^$rxe 1 1 $ONE stale [1-9][0-9]?\.[0-9]{3} $HOLDER\$"

	consumer drop 1
	expect_fail has_row pins "^$rxe "
	settle
	add_address "$link" 192.0.2.2/24
	all_say index=1 find_port "$rxe" gid=192.0.2.2
}

pin_outlives_its_module() {
	local address

	pin "$rxe"
	consumer abandon 1
	address=$REPLY
	rmmod "$CONSUMER"
	rows_of rows pins "^$rxe "
	modprobe "$CONSUMER" check_events=1
	consumer recover 1 "$address"
	expect_match "$rows" "^$rxe 1 0 .* live [0-9.]+ $HOLDER\$"
}

removal_waits_for_a_pin() {
	local remover

	add_provider prov "$link"
	pin "$prov" port=2 index=1
	mark_log
	provider del "$prov" &
	remover=$!
	wait_until log_has "$prov: port 2 slot 1 is pinned by $HOLDER"
	kill -0 "$remover"
	expect_says "port=2 index=1 stale=1" show 1
	expect_says ESTALE again 0 2
	has_row pins "^$prov 2 1 .* stale "
	consumer drop 1
	wait "$remover"
}

t "a subscriber gets the present entries, then each change in order" replay_then_changes
t "a subscriber hears of the entries of devices that come and go" devices_come_and_go
t "an entry that was stale while ib_core reloaded it stays stale, and is replaced" stale_stays_stale
t "a slow subscriber stalls nothing and misses nothing" slow_subscriber
t "dropping a subscription waits for its callback, and no event follows" drop_waits_for_callback
t "the history has each change's time, slot, netdev and namespace" history_columns
t "the history shows a move, and blames no holder if the old slot was refilled" move_without_a_holder
t "a pinned slot is passed over, listed with its holder, and reused afterwards" pinned_slot
t "debugfs alone explains a move that a user-space QP caused" user_space_qp
t "a pin's holder is still readable after its module unloads" pin_outlives_its_module
t "a removal waits for a pin, and the log names its holder" removal_waits_for_a_pin
t "past 1,024 changes a subscriber resynchronises, and the history drops the oldest" \
	backlog_and_history_are_bounded
run_tests
