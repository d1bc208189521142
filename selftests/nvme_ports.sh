#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The target's ports follow their addresses, and can wait for them.
#
# needs: CONFIG_NVME_TARGET

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/nvme.sh
. "$SELFTESTS/lib/nvme.sh"

FLOATING=198.18.0.1
port='' controller='' disks=()

# listens_on DEVICE: `port` does.
listens_on() {
	wait_until shows_row "$PORTS" "${port##*/} [^ ]+ listening $1 .*"
}

# waits CAUSE
waits() {
	wait_until shows_row "$PORTS" "${port##*/} [^ ]+ waiting( -){6} $1"
}

# reaches ADDRESS: a host on the target's own device connects.
reaches() {
	attach "${IP6[rxe]}" traddr="$1" nr_io_queues=1
}

# move_address FROM TO: between those netdevs.
move_address() {
	printf 'address %s %s/24 dev %s\n' delete "$FLOATING" "$1" add "$FLOATING" "$2" | ip -batch -
}

add_scoped_link() {
	local device

	printf '%s\n' "link add a_long_name type dummy" "address add fe80::5/64 dev a_long_name nodad" "link set a_long_name up" | ip -batch -
	defer del_link a_long_name
	add_rxe device a_long_name
	listens_on "$device"
}

made_anew() {
	target
	set_knob /proc/sys/net/ipv6/ip_nonlocal_bind 1
	serve fe80:0000:0000:0000:0000:0000:0000:0005%a_long_name
	scoped add_scoped_link
	waits "there is no such netdev"
	add_scoped_link
	reaches fe80::5%a_long_name
}

# moves rxe|siw
moves() {
	local first second old new

	on "$1"
	target
	add_dummy first "$FLOATING/24"
	add_dummy second
	add_rdma "$1" old "$first"
	add_rdma "$1" new "$second"
	[ "$1" = siw ] || wait_until has_gid " $FLOATING "
	serve "$FLOATING"
	listens_on "$old"
	reaches "$FLOATING"
	mark_log
	move_address "$first" "$second"
	listens_on "$new"
	expect_log "ending queue 0 of host $FLOATING: the address has moved to another adapter"
	wait_until shows_row "$QUEUES" "[0-9]+ $FLOATING live 1 [0-9]+ $new .*"
	wait_until state_is live
	cmp -n 65536 "/dev/${disks[0]}" /dev/nullb0
}

# The bond keeps its MAC address, so rdma_cm has no event for this.
bond_fails_over() {
	local first second bond old new

	target
	add_dummy first
	add_dummy second
	add_rxe old "$first"
	add_rxe new "$second"
	unique bond b
	defer del_link "$bond"
	ip -batch - <<-EOF
		link add $bond type bond mode active-backup
		link set $first down
		link set $first master $bond
		link set $second down
		link set $second master $bond
		address add $FLOATING/24 dev $bond
		link set $bond up
	EOF
	wait_until has_gid " $FLOATING "
	serve "$FLOATING"
	listens_on "$old"
	ip link set "$bond" type bond active_slave "$second"
	listens_on "$new"
}

# rdma_cm binds to a link-local address whether or not the netdev has it.
# link_local_waits CAUSE LINK DEVICE: another netdev has the address first.
link_local_waits() {
	local _other

	set_knob /proc/sys/net/ipv6/ip_nonlocal_bind 1
	add_dummy _other fe80::5/64
	serve "fe80::5%$2"
	waits "$1"
	ip address add fe80::5/64 dev "$2" nodad
	listens_on "$3"
}

# on_another_netdev rxe|siw CAUSE
on_another_netdev() {
	local link device

	on "$1"
	target
	add_dummy link
	add_rdma "$1" device "$link"
	link_local_waits "$2" "$link" "$device"
}

# The simulated subnet carries no RDMA reads or writes, so no host connects.
on_infiniband() {
	load rdma_rs_fabric
	defer must rdma_rs_fabric del iba
	must rdma_rs_fabric add iba a
	defer must rdma_rs_fabric del ibb
	must rdma_rs_fabric add ibb b
	target
	printf '%s\n' "link set "ib{a,b}" up" "address add $FLOATING/24 dev iba" | ip -batch -
	serve "$FLOATING"
	listens_on iba
	move_address iba ibb
	listens_on ibb
	link_local_waits "no netdev has the address" iba iba
}

# The manual says what nvmet-rdma does not do.
theirs_stays() {
	local M=nvmet_rdma first second device

	target
	set_knob /proc/sys/net/ipv4/ip_nonlocal_bind 1
	add_port "$FLOATING"
	expect_fail export_subsystem main 2>/dev/null
	add_dummy first "$FLOATING/24"
	add_dummy second
	add_rxe device "$first"
	add_rxe device "$second"
	wait_until has_gid " $FLOATING "
	export_subsystem main
	scoped reaches "$FLOATING"
	move_address "$first" "$second"
	wait_until has_gid " $second $FLOATING "
	mark_log
	expect_fail reaches "$FLOATING" 2>/dev/null
	expect_log "Connect rejected: status 8 "
}

# On RoCE they would go with their GID.
comes_back() {
	on siw
	target
	serve "${IP[siw]}"
	attach "${IP[siw]}" nr_io_queues=1 keep_alive_tmo=60
	mark_log
	ip address delete "${IP[siw]}/24" dev "${LINK[siw]}"
	waits "no netdev has the address"
	expect_row "$QUEUES" "[0-9]+ [^ ]+ live 1 .*"
	ip address add "${IP[siw]}/24" dev "${LINK[siw]}"
	listens_on "${DEVICE[siw]}"
	cmp -n 65536 "/dev/${disks[0]}" /dev/nullb0
	expect_fail log_has "ending queue"
}

# Prints the port's failures to bind.
attempts() {
	grep "nvmet_rdma_rs.* $FLOATING:4420 .*while binding" "$DEBUGFS/rdma_cm_rs/connection_history"
}

has_tried_since() {
	[ "$(attempts)" != "$1" ]
}

waits_for_its_address() {
	local link device before

	target
	add_port "$FLOATING"
	mark_log
	expect_fail export_subsystem main 2>/dev/null
	expect_log "cannot listen on $FLOATING:4420: no netdev has the address"
	set_knob /proc/sys/net/ipv4/ip_nonlocal_bind 1
	mark_log
	export_subsystem main
	waits "no netdev has the address"
	add_dummy link "$FLOATING/24"
	waits "no RDMA device has the address"
	before=$(attempts)
	wait_until has_tried_since "$before"
	expect_eq "$(attempts | wc -l)" "$(wc -l <<<"$before")" "rows of the history"
	expect_eq "$(kernel_log | sed -n "s/.*waiting to listen on $FLOATING:4420: no //p" | xargs)" \
		"netdev has the address RDMA device has the address" "the causes in the log"
	add_rxe device "$link"
	listens_on "$device"
	reaches "$FLOATING"
}

# refused REGEX ADDRESS
refused() {
	add_port "$2"
	mark_log
	expect_fail export_subsystem main 2>/dev/null
	expect_log "$1"
}

other_faults_still_fail() {
	target
	set_knob /proc/sys/net/ipv4/ip_nonlocal_bind 1
	refused "no netdev has the address" 2001:db8:9::1
	refused "there is no such netdev" fe80::5%n0
	set_knob /proc/sys/net/ipv6/ip_nonlocal_bind 1
	refused "give no IP address" fe80::5%
	refused "give no IP address" 192.0.2.1%n0
	serve 0.0.0.0
	refused "another listener has the port" "${IP[rxe]}"
	serve $'fe80::5%n\e0'
	expect_row "$PORTS" '[0-9]+ \[fe80::5%n\\x1b0]:4420 waiting .*'
}

add_cores
if is_long; then add_fabric rxe siw; else add_fabric rxe; fi
add_subsystem main
t "rxe: a port moves with its address, and its host follows" moves rxe
t "a link-local port listens again when its netdev is made anew" made_anew
t "with ip_nonlocal_bind a port waits for its address and its device, and says so once" waits_for_its_address
t "with it, a port that could never work still fails" other_faults_still_fail
if is_long; then
	t "siw: a port moves with its address, and its host follows" moves siw
	t "a port moves to the adapter of its bond's new active link" bond_fails_over
	t "siw: connections outlast an address that is deleted and comes back" comes_back
	t "rxe: a link-local port waits for its own netdev" on_another_netdev rxe "no RDMA device has the address"
	t "siw: a link-local port waits for its own netdev" on_another_netdev siw "no netdev has the address"
	t "InfiniBand: a port moves with its address, and a link-local one waits" on_infiniband
fi
! has_control || t "nvmet-rdma neither waits for an address nor follows one" theirs_stays
run_tests
