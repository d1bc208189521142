#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The kernel's own modules, rebuilt to call rdma_cm_rs, under tests that others
# wrote. Most of those pass on any kernel, so each check also names the entry
# points that it must have reached. The long form adds rdma-core's Python tests and
# the kernel's own selftests.
#
# needs: !CONFIG_KASAN
# prepare: scripts/adopt --suite

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"

SUITE=${ADOPTED_SUITE:-/src/build/${KERNEL:-stock}/adopted-suite}
ADOPTABLE=(rds_rdma nvmet_rdma nvme_rdma rdma_ucm rdma_rxe)
STATS=$DEBUGFS/rdma_cm_rs/stats
REDIRECT=/run/modprobe.d/rdma_cm_rs-adopted.conf
NVMET=/sys/kernel/config/nvmet
NQN=nqn.2014-08.org.example:adopted
GATE=7999
HERE=192.0.2.1
THERE=192.0.2.2

unload_adoptable() {
	local module

	for module in "${ADOPTABLE[@]}"; do
		unload "$module"
	done
}

# Until the test ends, modprobe loads the adopted modules, also after a test of
# the kernel's has removed one. The counters start from zero.
use_adopted() {
	local file name

	unload_adoptable
	defer unload_adoptable
	defer rm "$REDIRECT"
	for file in "$SUITE"/*.ko; do
		name=${file##*/}
		echo "install ${name%.ko} insmod $file"
	done >"$REDIRECT"
	echo 1 >"$STATS"
}

# expect_calls CALL...: each entry point was called since the counters were zeroed.
expect_calls() {
	local call name calls

	for call; do
		while read -r name calls _; do
			[ "${name#rdma_rs_}" != "$call" ] || ((calls == 0)) || continue 2
		done <"$STATS"
		fail "rdma_rs_$call was not called:"$'\n'"$(<"$STATS")"
	done
}

# same_results FUNCTION: FUNCTION prints the same with and without adoption. Sets RESULTS.
same_results() {
	"$1" >"$SCRATCH/unadopted"
	use_adopted
	"$1" >"$SCRATCH/adopted"
	diff "$SCRATCH"/{unadopted,adopted} || fail "adoption changed the results"
	RESULTS=$(<"$SCRATCH/adopted")
}

# Prints "TEST RESULT" for each of rdma-core's tests.
pyverbs_results() {
	local link rxe

	add_dummy link "$HERE/24"
	add_rxe rxe "$link"
	python3 "$SCRATCH/tests/run_tests.py" -v --dev "$rxe" >/dev/null 2>"$SCRATCH/log" || true
	del_rdma "$rxe"
	del_link "$link"
	awk '/^=====/ { exit }
	     /^test_.* \(tests\./ { name = $2 }
	     match($0, /(^| \.\.\. )(ok|skipped|FAIL|ERROR)/) { print name, substr($0, RSTART, RLENGTH) }' \
		"$SCRATCH/log"
}

pyverbs() {
	local from=/usr/share/doc/rdma-core/tests passed

	mkdir "$SCRATCH/tests"
	cp "$from"/{__init__,args_parser,run_tests,*base*,*utils,test_{addr,device,rdmacm}}.py* "$SCRATCH/tests"
	gunzip "$SCRATCH"/tests/*.gz
	same_results pyverbs_results
	passed=$(grep -c ' ok$' <<<"$RESULTS") || true
	echo "# $passed pass, $(grep -c ' skipped$' <<<"$RESULTS") skip themselves, of $(wc -l <<<"$RESULTS")"
	((passed >= 27)) || fail "too few pass:"$'\n'"$(<"$SCRATCH/log")"
	expect_calls get_gid_attr put_gid_attr read_gid_attr_ndev_rcu reject read_gids
}

# Prints the exit status of each of the kernel's tests, and its KTAP results.
kselftest_results() {
	local script status

	for script in "$SUITE"/rdma/*.sh; do
		modprobe -a tun ib_uverbs rdma_ucm
		status=0
		bash "$script" >"$SCRATCH/log" 2>&1 || status=$?
		echo "${script##*/} $status"
		grep -E '^(not )?ok ' "$SCRATCH/log" || true
	done
}

kselftests() {
	same_results kselftest_results
	echo "# $(grep -c '\.sh 0$' <<<"$RESULTS") of $(grep -c '\.sh ' <<<"$RESULTS") scripts pass"
	expect_match "$RESULTS" 'rxe_rping_between_netns.sh 0'
	expect_calls find_gid_by_port get_gid_attr put_gid_attr read_gid_attr_ndev_rcu
}

# Sets FAR, a namespace with THERE, and LINK, which has HERE. Both ends have rxe.
two_namespaces() {
	local peer rxe

	add_netns FAR
	add_veth LINK peer "$HERE/24" "$THERE/24" "$FAR"
	add_rxe rxe "$LINK"
	add_rxe rxe "$peer" "$FAR"
}

far_listens() {
	[[ $(ip netns exec "$FAR" rdma resource show cm_id) == *"LISTEN"*"comm $1"* ]]
}

# exchange PROGRAM "SERVER ARGUMENTS" "CLIENT ARGUMENTS"
# shellcheck disable=SC2086 # The arguments are lists.
exchange() {
	local server

	ip netns exec "$FAR" timeout 60 "$1" $2 >"$SCRATCH/server" 2>&1 &
	server=$!
	wait_until far_listens "$1"
	timeout 60 "$1" $3 >"$SCRATCH/client" 2>&1 || { kill "$server"; fail "$(<"$SCRATCH/client")"; }
	wait "$server" || fail "$(<"$SCRATCH/server")"
}

tools() {
	use_adopted
	two_namespaces
	exchange rping "-s -a $THERE -C 10 -V" "-c -a $THERE -C 10 -V"
	expect_calls find_gid_by_port get_gid_attr put_gid_attr read_gid_attr_ndev_rcu
	echo 1 >"$STATS"
	exchange ucmatose "-b $THERE -c 4" "-s $THERE -c 4"
	expect_calls find_gid_by_port
	echo 1 >"$STATS"
	exchange udaddy "-b $THERE" "-s $THERE"
	expect_calls find_gid_by_port read_gids
}

# rxe is refused a netdev that is down, which ib_core would have given it. The
# device must still go without a wait or a warning about its references.
link_down() {
	local server client

	use_adopted
	two_namespaces
	ip netns exec "$FAR" rping -s -a "$THERE" >/dev/null 2>&1 &
	server=$!
	wait_until far_listens rping
	stdbuf -oL rping -c -a "$THERE" -v >"$SCRATCH/pings" 2>&1 &
	client=$!
	wait_until grep -q 'ping data' "$SCRATCH/pings"
	ip link set "$LINK" down
	kill "$client" "$server" 2>/dev/null || true
	wait
	del_link "$LINK"
	wait_until no_devices
}

no_devices() {
	! compgen -G '/sys/class/infiniband/*' >/dev/null
}

# nvme_target DRIVER: a target at HERE, port 4420, with one namespace in a file.
nvme_target() {
	# shellcheck disable=SC2034 # add_rdma sets it.
	local link device subsystem=$NVMET/subsystems/$NQN port=$NVMET/ports/1

	use_adopted
	add_dummy link "$HERE/24"
	add_rdma "$1" device "$link"
	if [ "$1" = siw ]; then
		separate_segments "$link" "$HERE"
		add_latency
	fi
	modprobe -a nvmet_rdma nvme_rdma
	if ! mountpoint -q /sys/kernel/config; then
		mount -t configfs config /sys/kernel/config
		defer umount /sys/kernel/config
	fi
	truncate -s 0 "$SCRATCH/disk"
	truncate -s 4M "$SCRATCH/disk"

	mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
	defer rmdir "$port" "$subsystem/namespaces/1" "$subsystem"
	echo 1 >"$subsystem/attr_allow_any_host"
	echo 1 >"$subsystem/namespaces/1/buffered_io"
	printf %s "$SCRATCH/disk" >"$subsystem/namespaces/1/device_path"
	echo 1 >"$subsystem/namespaces/1/enable"
	echo rdma >"$port/addr_trtype"
	echo ipv4 >"$port/addr_adrfam"
	echo "$HERE" >"$port/addr_traddr"
	echo 4420 >"$port/addr_trsvcid"
	ln -s "$subsystem" "$port/subsystems/"
	defer rm "$port/subsystems/$NQN"
}

nvme_connect() {
	nvme connect -t rdma -a "$HERE" -s "$1" -n "$NQN" -q "$NQN-host" -i 1 -Q 16 >/dev/null 2>&1
}

nvme_io() {
	local disk=/dev/nvme0n1

	nvme_connect 4420
	wait_until test -b "$disk"
	head -c 1M /dev/urandom >"$SCRATCH/data"
	dd if="$SCRATCH/data" of="$disk" bs=64k oflag=direct status=none
	dd if="$disk" bs=64k count=16 iflag=direct status=none | cmp - "$SCRATCH/data"
	cmp -n 1M "$SCRATCH/disk" "$SCRATCH/data"
	nvme disconnect -n "$NQN" >/dev/null
}

# nvme_over DRIVER STATUS: STATUS is how the transport reports a consumer's reject.
nvme_over() {
	local request

	nvme_target "$1"
	nvme_io
	[ "$1" = siw ] || expect_calls get_gid_attr read_gid_attr_ndev_rcu put_gid_attr

	# A request of 32 bytes with recfmt 1 gets recfmt 0 and status 2.
	echo 1 >"$STATS"
	printf -v request '01%062d' 0
	expect_match "$(bad_peer "$HERE" 4420 send "$request")" "^REJECTED $2 00000200(00)*\$"
	expect_calls reject

	# The host takes the "os" of the gate's "closed" for an NVMe status.
	echo 1 >"$STATS"
	mark_log
	expect_fail nvme_connect "$GATE"
	expect_log "Connect rejected: status $2 \\([^)]+\\) nvme status $((0x736f)) "
	expect_calls reject_msg consumer_reject_data
}

rds() {
	local link rxe connection

	use_adopted
	add_dummy link "$HERE/24" "$THERE/24"
	add_rxe rxe "$link"
	# RDS keeps its connections until the device goes. Without addresses their last datagrams are not
	# sent, and cannot race with ib_mad's teardown: see docs/kernel-faults.md.
	defer ip address flush dev "$link"
	modprobe rds_rdma
	connection=$(rds_gids "$HERE" "$THERE" | grep "^$HERE ")
	expect_eq "$connection" "$HERE $THERE ::ffff:$HERE ::ffff:$THERE"
	expect_calls read_gids
}

[ -d "$SUITE" ] || fail "$SUITE is missing: run scripts/adopt --suite on the host"
SCRATCH=$(mktemp -d)
defer rm -r "$SCRATCH"
mkdir -p "${REDIRECT%/*}"
load rdma_cm_rs
# The gate also keeps `modprobe -r rdma_rxe` from unloading rdma_cm_rs and its counters.
load rdma_rs_gate port="$GATE"

! is_long || t "rdma-core's Python tests give the same results adopted and unadopted" pyverbs
! is_long || t "the kernel's RDMA selftests give the same results adopted and unadopted" kselftests
t "rping, ucmatose and udaddy work between two namespaces" tools
t "rxe copes with a link that goes down under traffic" link_down
t "NVMe over rxe moves data, and both ends handle rejects" nvme_over rxe 28
t "NVMe over siw moves data, and both ends handle rejects" nvme_over siw -104
t "RDS over rxe reports its connections' GIDs" rds
run_tests
