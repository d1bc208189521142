# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The limits of Linux 7.3's RDMA drivers that have RC queue pairs for the kernel, from
# their query_device, in the file named. A limit that is `-` comes from firmware, or
# is above rxe's. hns, ocrdma and vmw_pvrdma have all theirs from firmware, and
# hfi1's are rxe's or above.

# shellcheck source=selftests/lib/quirks.sh
. "$SELFTESTS/lib/quirks.sh"

LIMIT_NAMES=(max_qp_wr max_{send,recv}_sge max_sge_rd max_sgl_rd max_fast_reg_page_list_len
	     max_srq max_srq_wr max_srq_sge invalidates max_cqe)

# mlx5's max_qp_wr and max_sgl_rd are examples of its firmware's. No driver has the set `tiny`.
declare -A LIMITS=(
	#             requests send recv read list pages srqs depth sges inv cqe
	[x722]="      895      3    3    1    -    -     0    -     -    -   -"   # irdma/i40iw_hw.h
	[e810]="      4063     13   13   13   -    -     0    -     -    -   -"   # irdma/user.h
	[irdma_gen3]="4063     14   14   14   -    -     -    32767 14   -   -"   # irdma/ig3rdma_hw.h
	[cxgb4]="     8189     17   4    1    -    128   -    8189  4    -   -"   # cxgb4/t4.h
	[cxgb4_old]=" 8189     17   4    1    -    32    -    8189  4    -   -"   # the same, without DSGL
	[erdma]="     8192     6    1    1    -    512   0    0     0    -   -"   # erdma/erdma_verbs.c
	[bnxt_re]="   -        6    6    6    -    512   -    -     6    -   -"   # bnxt_re/qplib_sp.c
	[bnxt_re_p7]="4351     13   13   13   -    512   -    -     6    -   -"   # the same
	[ionic]="     65535    8    8    8    -    -     0    0     0    -   -"   # ionic/ionic_ibdev.c
	[mlx4]="      -        -    -    30   -    511   -    -     -    -   -"   # mlx4/main.c
	[mlx5]="      8192     30   -    30   3    -     -    -     -    -   -"   # mlx5/main.c
	[mthca]="     -        -    -    -    -    0     -    -     -    0   -"   # mthca/mthca_provider.c
	[qedr]="      32767    4    4    4    -    -     -    32767 0    -   -"   # qedr/verbs.c
	[tiny]="      48       1    2    1    -    -     1    40    2    -   100"
)

# shellcheck disable=SC2034 # The test scripts use these.
declare -r IWARP_LIMITS=(x722 e810 cxgb4 cxgb4_old erdma) \
	ROCE_LIMITS=(e810 irdma_gen3 bnxt_re bnxt_re_p7 ionic mlx4 mlx5 mthca qedr)

# set_limit DEVICE NAME VALUE: until the test ends.
set_limit() {
	quirks limit "$@"
	defer quirks limit "$1" "$2" "$REPLY"
}

# imitate DEVICE SET: lowers the device's limits to those, until the test ends.
imitate() {
	local values i

	read -ra values <<<"${LIMITS[$2]}"
	for i in "${!LIMIT_NAMES[@]}"; do
		[ "${values[i]}" != - ] || continue
		quirks limit "$1" "${LIMIT_NAMES[i]}"
		# For that one, 0 means no limit.
		if ((values[i] < REPLY)) || [ "${LIMIT_NAMES[i]}" = max_sgl_rd ]; then
			set_limit "$1" "${LIMIT_NAMES[i]}" "${values[i]}"
		fi
	done
}

# From enum rdma_driver_id.
declare -A DRIVER=([ocrdma]=7 [hns]=12 [erdma]=19)

# pose KIND DRIVER: the device has that driver's id until the test ends.
pose() {
	set_limit "${DEVICE[$1]}" driver_id "${DRIVER[$2]}"
}
