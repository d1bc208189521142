# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The same consumer in C and in Rust: the parts requests and connections.

# consumer c|rust WORD...
consumer() {
	ctl "rdma_rs_bench_$1" "${@:2}" >/dev/null || fail "$*: $REPLY"
}

# least c|rust KIND: prints the time of 1,000 requests, in the best of five runs.
least() {
	local best=

	for _ in 1 2 3 4 5; do
		consumer "$1" time "$2" 1000
		best=$((${best:-REPLY} < REPLY ? ${best:-REPLY} : REPLY))
	done
	echo "$best"
}

# allocations KIND COUNT: prints how many this shell makes for so many requests from Rust.
allocations() {
	local trace=/sys/kernel/tracing event events=(kmalloc kmem_cache_alloc mm_page_alloc)

	echo >$trace/trace
	echo "$BASHPID" >$trace/set_event_pid
	for event in "${events[@]}"; do
		echo "kmem:$event"
	done >$trace/set_event
	consumer rust time "$1" "$2"
	echo >$trace/set_event
	echo >$trace/set_event_pid
	grep -c 'alloc: ' $trace/trace
}

requests() {
	local kind c rust goal each

	load rdma_rs_bench_c
	load rdma_rs_bench_rust
	load rdma_rs_instant
	echo 1 >"$INSTANT_PORTS"
	for kind in send receive {read,write}{,_list,_unmapped} command expose; do
		case $kind in
		command | expose) goal=0.77 ;;
		*) goal=0.80 ;;
		esac
		c=$(least c "$kind") rust=$(least rust "$kind")
		row "request/$kind" 1 "$c / 1000" "$rust / 1000" "$c / $rust" $goal
		# Setting up takes a few dozen, whatever the count.
		each=$(($(allocations "$kind" 1000) / 1000))
		row "request/$kind/allocations" 1 0 "$each" $((each == 0)) 1
		[ ! -e "$METER/plugin.so" ] || profile "request-$kind" consumer rust time "$kind" 100000
	done
}

# rested COMMAND...: also waits for what it leaves to workqueues and RCU.
rested() {
	"$@"
	pause 0.3
}

# life c|rust COUNT: sets OPENING, CLOSING, HELD and CLOSING_TIME, for each connection.
life() {
	local before

	before=$(free_bytes)
	profile "connect-$1-$2" rested consumer "$1" open 192.0.2.1 "$2"
	OPENING=$((SPENT / $2)) HELD=$(((before - $(free_bytes)) / $2))
	profile "close-$1-$2" rested timed_close "$1" "$2"
	CLOSING=$((SPENT / $2))
}

timed_close() {
	local start=${EPOCHREALTIME/./}

	consumer "$1" close
	CLOSING_TIME=$(((${EPOCHREALTIME/./} - start) / $2))
}

connections() {
	local c few

	add_dummy LINK 192.0.2.1/24
	add_rxe RXE "$LINK"
	load rdma_cm_rs
	load rdma_rs_bench_c
	load rdma_rs_bench_rust
	settle
	life c 200
	c=$((OPENING + CLOSING))
	life rust 200
	row connection/thousands 200 "$c / 1000" "($OPENING + $CLOSING) / 1000" "$c / ($OPENING + $CLOSING)" 0.91
	few=("$OPENING" "$CLOSING" "$HELD" "$CLOSING_TIME")
	life rust 2000
	row connection/against_200/open 2000 "${few[0]} / 1000" "$OPENING / 1000" "${few[0]} / $OPENING" 0.83
	row connection/against_200/close 2000 "${few[1]} / 1000" "$CLOSING / 1000" "${few[1]} / $CLOSING" 0.83
	row connection/against_200/bytes 2000 "${few[2]}" "$HELD" "${few[2]} / $HELD" 0.83
	row connection/against_200/close_time 2000 "${few[3]}" "$CLOSING_TIME" "${few[3]} / $CLOSING_TIME" 0.83
}
