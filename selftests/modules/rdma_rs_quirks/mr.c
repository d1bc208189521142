// SPDX-License-Identifier: GPL-2.0
/*
 * Memory regions: which keys they get, and what they can be given.
 */

#include "quirks.h"

static struct ib_mr *quirks_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	struct adapter *adapter = to_adapter(pd->device);
	int err = shows(adapter, OUT_OF_REGIONS) ? -ENOMEM : dead_command(adapter);
	struct ib_mr *mr;

	err = err ?: CHECK_LIMIT(adapter, pages, max_fast_reg_page_list_len);
	mr = err ? ERR_PTR(err) : adapter->rxe->alloc_mr(pd, type, pages);
	if (!IS_ERR(mr) && shows(adapter, REPEATS_KEYS))
		ib_update_fast_reg_key(mr, 0);
	return mr;
}

static int quirks_map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int segments,
			    unsigned int *offset)
{
	struct adapter *adapter = to_adapter(mr->device);

	atomic_inc(&adapter->registrations);
	if (!(mr->page_size & mr->device->attrs.page_size_cap))
		complain(adapter, "a region got a page size that the device lacks");
	check_line(adapter, sg_dma_address(sg));
	if (shows(adapter, ALLOCATES_TO_MAP)) {
		if ((!preemptible() || rcu_preempt_depth()) && !(current->flags & PF_MEMALLOC))
			complain(adapter, "an allocation could have slept in atomic context");
		else
			kvfree(kvzalloc(PAGE_SIZE, GFP_KERNEL));
	}
	return adapter->rxe->map_mr_sg(mr, sg, segments, offset);
}

void wrap_mr_ops(struct ib_device *ibdev)
{
	ibdev->ops.alloc_mr = quirks_alloc_mr;
	ibdev->ops.map_mr_sg = quirks_map_mr_sg;
}
