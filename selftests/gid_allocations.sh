#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# needs: CONFIG_FAILSLAB
#
# Each allocation of the GID cache fails once.
#
# Loading is slow, so only LONG=1 has that walk, and it leaves out what debugfs and sysfs
# allocate more than a few calls below the module. DEPTH=32 takes those in too.

# shellcheck source=selftests/lib/gid.sh
. "$(dirname "$0")/lib/gid.sh"

link='' prov=''
FAILSLAB=$DEBUGFS/failslab

injects_failures
set_knob "$FAILSLAB/verbose" 0
set_knob "$FAILSLAB/ignore-gfp-wait" N
set_knob "$FAILSLAB/times" 1000000
# The slab allocator gets over a refused high-order page, which would use up the fault.
set_knob "$DEBUGFS/fail_page_alloc/min-order" 99

modprobe rdma_cm
load rdma_rs_settle
load rdma_rs_provider slots=8
add_dummy link 192.0.2.1/24
add_provider prov "$link"
defer unload rdma_cm_rs
defer unload "$CONSUMER"

# only_beneath START END: only allocations with this code on the stack fail.
only_beneath() {
	set_knob "$FAILSLAB/require-start" "$1"
	set_knob "$FAILSLAB/require-end" "$2"
}

only_beneath_the_cache() {
	local sections=/sys/module/rdma_cm_rs/sections

	only_beneath "$(<"$sections/.text")" "$(<"$sections/.exit.text")"
}

# walk STEP: runs `STEP N` for N = 1, 2, ... until no allocation has failed.
walk() {
	local n before after

	for ((n = 1; ; n++)); do
		read -r before <"$FAILSLAB/times"
		"$1" "$n"
		read -r after <"$FAILSLAB/times"
		((after < before)) || break
	done
	echo "# $((n - 1)) allocations failed in turn"
	((n > 1)) || fail "no allocation failed"
}

load_step() {
	local output

	if output=$(echo "$1" >/proc/self/fail-nth; exec insmod "$module" 2>&1); then
		rmmod rdma_cm_rs
	else
		# The faux bus gives no reason for its failures.
		expect_match "$output" "Cannot allocate memory|No such device"
		[ ! -e "$CACHE_FILES" ] || fail "a failed load left its debugfs files"
	fi
}

# Without a device, since adding one has a walk of its own.
module_load() {
	local module

	module=$(modinfo -n rdma_cm_rs)
	defer provider add "$prov" "$link"
	provider del "$prov"
	defer unload rdma_cm_rs
	# Nobody knows yet where in the modules' address range it will be.
	only_beneath 0xffffffffa0000000 0xffffffffff000000
	set_knob "$FAILSLAB/stacktrace-depth" "${DEPTH:-7}"
	walk load_step
}

# right_or_declined "WORD..." QUESTION...: C is right, and Rust is right or says that it cannot tell.
right_or_declined() {
	expect_says "$1" ask c "${@:2}"
	says "$1" ask rust "${@:2}" || expect_match "$REPLY" '^-(EAGAIN|ENODEV)$' "${*:2}"
}

# Succeeds once the device's table is ib_core's, or if the cache has done without the device.
recovered() {
	says -ENODEV ask rust get "$1" port=2 || says index=3 ask rust find "$1" gid=192.0.2.1
}

add_step() {
	echo "$1" >/proc/self/fail-nth
	provider add late "$link"
	echo 0 >/proc/self/fail-nth
	right_or_declined index=3 find late gid=192.0.2.1
	right_or_declined index=0 get late port=1
	wait_until recovered late
	says -ENODEV ask rust get late || wait_until try compare
	provider del late
}

# The modules stay for the later tests.
use_consumer() {
	[ -e "/sys/module/$CONSUMER" ] || modprobe "$CONSUMER" check_events=1
}

device_add() {
	use_consumer
	defer del_provider late
	only_beneath_the_cache
	walk add_step
}

update_step() {
	consumer failing "$1" refill get "$prov" port=2 netdev="$link"
	right_or_declined index=2 find_port "$prov" port=2 gid=192.0.2.1 type=v1
	right_or_declined index=3 find_port "$prov" port=2 gid=192.0.2.1 netdev="$link"
	wait_until try list get "$prov" port=2
	consumer compare
	wait_until try mirrored
}

table_update() {
	use_consumer
	set_knob "/sys/module/$CONSUMER/parameters/behind_allowed" Y
	defer consumer unsubscribe
	consumer subscribe quietly
	only_beneath_the_cache
	walk update_step
}

no_memory_for_a_while() {
	use_consumer
	set_knob "/sys/module/$CONSUMER/parameters/behind_allowed" Y
	only_beneath_the_cache
	set_knob "$FAILSLAB/probability" 100
	defer change "address del 192.0.2.2/32 dev $link"
	change "address add 192.0.2.2/32 dev $link" "address del 192.0.2.1/24 dev $link"
	defer change "address add 192.0.2.1/24 dev $link"
	defer provider event "$prov" 1 gid
	defer provider gid "$prov" 1 ::
	provider gid "$prov" 1 fe80::1
	provider event "$prov" 1 gid

	expect_says index=5 ask c find "$prov" gid=192.0.2.2
	expect_says index=1 ask c find "$prov" gid=fe80::1 type=IB
	expect_says -EAGAIN ask rust find_port "$prov" port=2 gid=192.0.2.2
	expect_says -EAGAIN ask rust get "$prov" port=2 index=5
	expect_says -EAGAIN ask rust get "$prov" port=1 index=1
	expect_says -EAGAIN ask rust select "$prov" port=2
	expect_says EAGAIN list get "$prov" port=2
	# The removal needed no memory.
	expect_fail says index=3 ask rust find_port "$prov" port=2 gid=192.0.2.1 netdev="$link"

	echo 0 >"$FAILSLAB/probability"
	wait_until says index=5 ask rust find_port "$prov" port=2 gid=192.0.2.2
	consumer compare
}

pin_step() {
	if try failing "$1" again 0 2; then
		consumer drop 2
	else
		expect_eq "$REPLY" ENOMEM
	fi
	expect_says 2 refs 1
}

pin() {
	use_consumer
	hold 0 rust get "$prov" port=2
	consumer hold 1 core get "$prov" port=2
	walk pin_step
}

subscribe_step() {
	if try failing "$1" subscribe quietly; then
		wait_until try mirrored
		consumer unsubscribe
	else
		expect_eq "$REPLY" ENOMEM
	fi
}

register_step() {
	if try failing "$1" register; then
		consumer unregister
	else
		expect_eq "$REPLY" ENOMEM
	fi
}

with_consumer() {
	use_consumer
	walk "$1"
}

! is_long || t "loading the module fails cleanly or recovers" module_load
t "a new device is caught up with or declined, and C is always right" device_add
t "a table update recovers by itself, with no wrong answer meanwhile" table_update
t "without memory Rust says EAGAIN and C asks ib_core, until memory is back" no_memory_for_a_while
t "a pin that fails holds nothing" pin
t "subscribing fails cleanly or replays everything" with_consumer subscribe_step
t "registering a client fails cleanly" with_consumer register_step
run_tests
