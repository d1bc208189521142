#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The source GID on kernels that are booted with options which change the network stack.

# shellcheck source=scripts/lib/build.sh
. "$(dirname "$0")/../../scripts/lib/build.sh"
# shellcheck source=selftests/lib.sh
. "$TOP/selftests/lib.sh"

# booted_with OPTION SCRIPT: leaves what a guest's bash prints for SCRIPT in `output`.
booted_with() {
	output=$(ONLY=none "$TOP/scripts/vm" --append "$1" -- bash -c "$2" 2>&1) || fail "$output"
}

# Such a kernel has IPv6's functions, but none of their tables.
without_ipv6() {
	booted_with ipv6.disable=1 '[ ! -e /proc/net/if_inet6 ] && MATCH=rdma-gid selftests/essentials.sh'
	expect_match "$output" $'\nok 1 rdma-gid'
}

# In the guest.
ask_about_a_pods_device() {
	local link='' pod='' device=''

	load rdma_cm_rs
	add_netns pod
	add_dummy link
	ip link set "$link" netns "$pod"
	_configure "$link" 192.0.2.1/24 | ip -n "$pod" -batch -
	add_rxe device "$link" "$pod"
	rdma dev set "$device" netns "$pod"
	defer ip netns exec "$pod" rdma link delete "$device"
	wait_until grep -q "^$device .* 192\.0\.2\.1 " "$DEBUGFS/rdma_cm_rs/gids"

	expect_eq "$(ip netns exec "$pod" "${NOBODY[@]}" rdma-gid --index --dev "$device" 192.0.2.9)" 1
	expect_eq "$(rdma-gid --index --netns "$pod" 192.0.2.9)" 1
	expect_match "$(rdma-gid --index 192.0.2.9 2>&1)" "another namespace \($device "
	expect_match "$("${NOBODY[@]}" rdma-gid --dev "$device" 2>&1)" "no RDMA device or netdev is named"
	echo "all held"
}

exclusive_devices() {
	booted_with ib_core.netns_mode=0 \
		". selftests/lib/rdma_gid.sh; $(declare -f ask_about_a_pods_device); ask_about_a_pods_device"
	expect_match "$output" "all held"
}

need_kernel
t "the selector works without IPv6" without_ipv6
# Linux 7.2 cannot move an rxe or siw device to another namespace.
! is_long || [ "$(series_of "$(kernel_release)")" = 7.2 ] ||
	t "a device that a pod has to itself is hidden from other ordinary users" exclusive_devices
run_tests
