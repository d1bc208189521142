#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# /dev/rdma_gid in the hands of ordinary users and pods. SEED picks the random questions, and
# QUESTIONS their number.

# shellcheck source=selftests/lib/rdma_gid.sh
. "$(dirname "$0")/lib/rdma_gid.sh"

link='' pod=''

# everything COMMAND...: leaves the module's answer to an empty question, as COMMAND reads it, in `out`.
everything() {
	out=$("$@" cat /dev/rdma_gid)
}

ordinary_user() {
	expect_eq "$(stat -c %a /dev/rdma_gid)" 666
	AS=("${NOBODY[@]}")
	index_is 192.0.2.1 192.0.2.9
	unusable "no route" 198.18.7.9
	ends 2 "cannot enter" --netns "$pod"
}

own_entries() {
	everything
	expect_match "$out" "192.0.2.1 .*198.18.7.1 - other-namespace"
	for as in "${NOBODY[*]}" "setpriv --bounding-set -net_admin"; do
		# shellcheck disable=SC2086 # It is a command.
		everything $as
		[[ $out == *192.0.2.1* && $out != *198.18.7.1* && $out != *eth0* ]] || fail "$as sees: $out"
	done
}

user_namespace() {
	everything unshare --user --map-root-user
	[[ $out == *192.0.2.1* && $out != *198.18.7.1* ]] || fail "its root sees: $out"
	everything unshare --user --map-root-user --net
	[[ $out != *entry* ]] || fail "a new namespace sees: $out"
}

# Neither a file that root has passed on, nor a program of root's that is handed one, sees more.
passed_on() {
	out=$("${NOBODY[@]}" cat </dev/rdma_gid)
	[[ $out == *192.0.2.1* && $out != *198.18.7.1* ]] || fail "the reader sees: $out"
	out=$(setpriv --euid 65534 bash -pc 'exec 3</dev/rdma_gid; exec setpriv --euid 0 cat <&3')
	[[ $out == *192.0.2.1* && $out != *198.18.7.1* ]] || fail "the opener sees: $out"
}

# The pod has no sysfs, and no device but the one that it is given.
in_a_pod() {
	# shellcheck disable=SC2016 # That shell expands these.
	AS=(ip netns exec "$pod" unshare --mount bash -ec '
		mount -t tmpfs none /sys
		mount -t tmpfs none /dev
		mknod -m 666 /dev/null c 1 3
		mknod -m 666 /dev/rdma_gid c $0
		ln -s /proc/self/fd /dev/fd
		exec "$@"' "$(stat -c '%Hr %Lr' /dev/rdma_gid)" "${NOBODY[@]}")
	index_is 198.18.7.1 --dev "=$rxe:1" 198.18.7.9
	index_is 198.18.7.1 --dev eth0
	unusable "no route" 192.0.2.9
	gid 0
	[[ $out != *192.0.2.1* ]] || fail "the list is: $out"
}

fuzzed() {
	local count=20000 prov=''

	! slow_kernel || count=1500
	add_provider prov "$link"
	settle
	out=$("${NOBODY[@]}" gid_fuzz "${SEED:-1}" "${QUESTIONS:-$count}" 198.18.7.1 \
		"$rxe" "$prov" "$link" eth0 192.0.2.9 198.18.7.9 2001:db8::9)
	echo "# $out"
	expect_match "$out" '^(\w+=[1-9][0-9]* ?){4}$'
}

too_many_entries() {
	local i crowded=''

	without_event_checks
	add_dummy crowded
	for i in {0..499}; do
		echo "address add 198.19.$((i / 250)).$((i % 250 + 1))/24 dev $crowded"
	done | ip -batch -
	load rdma_rs_provider count=33 slots=1024 netdev="$crowded"
	settle
	ends 2 "too many entries; name fewer devices" --index 198.19.0.255
	gid 0 --index --dev =rsprov0 198.19.0.254
}

load_consumer
add_dummy link 192.0.2.1/24 2001:db8::1/64
add_rxe rxe "$link"
add_netns pod
change "link add link $link name eth0 netns $pod type macvlan"
defer settle
defer ip -n "$pod" link delete eth0
_configure eth0 198.18.7.1/24 | ip -n "$pod" -batch -
settle

t "a caller sees other namespaces only with CAP_NET_ADMIN over them" own_entries
t "both the opener and the reader need that right" passed_on
t "random questions get well-formed answers, and nothing of another namespace" fuzzed
if ! slow_kernel; then
	t "the root of a user namespace has no such right" user_namespace
	t "an ordinary user gets an index" ordinary_user
	t "so does a pod that has only the device node" in_a_pod
	t "a question about too many entries is refused" too_many_entries
fi
run_tests
