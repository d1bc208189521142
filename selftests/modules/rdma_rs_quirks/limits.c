// SPDX-License-Identifier: GPL-2.0
/*
 * A device's limits, which a test can change while no consumer uses the device.
 *
 * Any device then reports them. An adapter also complains of what exceeds them,
 * and refuses to create such an object.
 */

#include "quirks.h"

/* Of a field with 64 bits, that is the lower half. */
#define LIMIT(field)	{ #field, offsetof(struct ib_device, attrs.field) }

static const struct {
	const char *name;
	size_t offset;
} limits[] = {
	LIMIT(max_qp_wr),
	LIMIT(max_send_sge),
	LIMIT(max_recv_sge),
	LIMIT(max_sge_rd),
	LIMIT(max_sgl_rd),
	LIMIT(max_cqe),
	LIMIT(max_fast_reg_page_list_len),
	LIMIT(page_size_cap),
	LIMIT(max_srq),
	LIMIT(max_srq_wr),
	LIMIT(max_srq_sge),
	/* With another id, rxe and siw work only on their own address, and cannot be removed. */
	{ "driver_id", offsetof(struct ib_device, ops.driver_id) },
};

static u32 swap_flag(u64 *flags, u64 flag, const u32 *value)
{
	bool old = *flags & flag;

	if (value)
		*flags = *value ? *flags | flag : *flags & ~flag;
	return old;
}

/* Returns what the limit or capability was. It stays so if there is no @value. */
s64 swap_limit(struct ib_device *ibdev, const char *name, const u32 *value)
{
	struct ib_device_attr *attrs = &ibdev->attrs;

	if (!strcmp(name, "invalidates"))
		return swap_flag(&attrs->device_cap_flags, IB_DEVICE_MEM_MGT_EXTENSIONS, value);
	if (!strcmp(name, "integrity"))
		return swap_flag(&attrs->kernel_cap_flags, IBK_INTEGRITY_HANDOVER, value);
	for (int i = 0; i < ARRAY_SIZE(limits); i++) {
		u32 *field = (void *)ibdev + limits[i].offset;

		if (!strcmp(name, limits[i].name))
			return value ? xchg(field, *value) : *field;
	}
	return -EINVAL;
}

int check_limit(struct adapter *adapter, u32 wanted, u32 most, const char *what)
{
	if (wanted <= most)
		return 0;
	complain(adapter, what);
	return -EINVAL;
}

int check_qp_limits(struct adapter *adapter, const struct ib_qp_cap *cap)
{
	return CHECK_LIMIT(adapter, max(cap->max_send_wr, cap->max_recv_wr), max_qp_wr) ?:
	       CHECK_LIMIT(adapter, cap->max_send_sge, max_send_sge) ?:
	       CHECK_LIMIT(adapter, cap->max_recv_sge, max_recv_sge);
}

static int quirks_create_srq(struct ib_srq *srq, struct ib_srq_init_attr *init,
			     struct ib_udata *udata)
{
	struct adapter *adapter = to_adapter(srq->device);

	return CHECK_LIMIT(adapter, 1, max_srq) ?:
	       CHECK_LIMIT(adapter, init->attr.max_wr, max_srq_wr) ?:
	       CHECK_LIMIT(adapter, init->attr.max_sge, max_srq_sge) ?:
	       adapter->rxe->create_srq(srq, init, udata);
}

void wrap_srq_ops(struct ib_device *ibdev)
{
	ibdev->ops.create_srq = quirks_create_srq;
}
