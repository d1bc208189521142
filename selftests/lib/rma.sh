# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the tests of remote memory access share: an rxe device, a siw device and
# adapters that do real DMA, each with an IPv4 and an IPv6 address.

# shellcheck source=selftests/lib/quirks.sh
. "$SELFTESTS/lib/quirks.sh"

# shellcheck disable=SC2034 # The test scripts use these.
declare -A IP=([rxe]=192.0.2.1 [siw]=198.51.100.1 [dma]=203.0.113.1 \
	       [moving]=198.19.1.1 [merging]=198.19.2.1) \
	IP6=([rxe]=2001:db8:1::1 [siw]=2001:db8:2::1 [dma]=2001:db8:3::1
	     [moving]=2001:db8:4::1 [merging]=2001:db8:5::1)
declare -A LINK DEVICE

# add_kind rxe|siw|dma|moving|merging LINK: adds that device to a link that has its addresses.
# Sets LINK and DEVICE.
add_kind() {
	local device

	case $1 in
	rxe | siw) add_rdma "$1" device "$2" ;;
	*) add_adapter device "$2" "${1#dma}" ;;
	esac
	# shellcheck disable=SC2034 # The test scripts use them.
	LINK[$1]=$2 DEVICE[$1]=$device
	if [ "$1" = siw ]; then
		separate_segments "$2" "${IP[siw]}" "${IP6[siw]}"
	else
		wait_until has_gid "${IP6[$1]}"
	fi
}

# add_kinds KIND...: each on a dummy link.
add_kinds() {
	local kind link

	load rdma_cm_rs
	load rdma_rs_quirks prefix=quirky
	for kind; do
		add_dummy link "${IP[$kind]}/24" "${IP6[$kind]}/64"
		add_kind "$kind" "$link"
	done
}

# rma WORD...: a command of rdma_rs_rma that must succeed. The reply is in REPLY.
rma() {
	must rdma_rs_rma "$@"
}

# can_pass KIND CASE: the siw of Linux 7.2 lets a peer read any region, which write_only covers.
can_pass() {
	[[ $1 != siw || $2 != wrong_access ]] || ! is_linux 7.2
}

# run_case KIND CASE: the adapter must also have no complaint, and keep no mapping.
run_case() {
	local slots

	bounce_slots slots
	rma run "$1" "${IP[$1]}" "$2"
	no_complaints
	wait_until bounce_slots_are "$slots"
}

# despite HABIT CASE
despite() {
	habit "${DEVICE[dma]}" "$1"
	run_case dma "$2"
	expect_shown "${DEVICE[dma]}" "$1"
}
