// SPDX-License-Identifier: GPL-2.0
/*
 * The commands that go to the firmware: those of queue pairs, and of the
 * address handles that they use.
 */

#include <linux/delay.h>

#include "quirks.h"

#define SLOW_COMMAND_US	8000

/* What a dead queue pair writes to the first byte of its last receive. */
#define LAST_WRITE	0xde

/* ib_core takes an entry's netdev away as it has the driver delete the GID. */
static int check_source(struct adapter *adapter, const struct rdma_ah_attr *attr)
{
	if (!shows(adapter, FREES_GID_CONTEXT) || rcu_access_pointer(attr->grh.sgid_attr->ndev))
		return 0;
	complain(adapter, "the context of a deleted GID was used");
	return -EFAULT;
}

static int quirks_create_ah(struct ib_ah *ah, struct rdma_ah_init_attr *attr,
			    struct ib_udata *udata)
{
	struct adapter *adapter = to_adapter(ah->device);

	/* On mlx5 this takes no command. */
	if (shows(adapter, DETACHED))
		return -ETIMEDOUT;
	return check_source(adapter, attr->ah_attr) ?: adapter->rxe->create_ah(ah, attr, udata);
}

static int quirks_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *attr,
			    struct ib_udata *udata)
{
	struct adapter *adapter = to_adapter(ibqp->device);
	struct quirky_qp *qp = to_quirky_qp(ibqp);
	int err;

	if (udata)
		return adapter->rxe->create_qp(ibqp, attr, udata);
	if (shows(adapter, NEEDS_PORT) && !rdma_is_port_valid(ibqp->device, attr->port_num)) {
		complain(adapter, "a queue pair was made without a port");
		return -EINVAL;
	}

	if (shows(adapter, SLOW_COMMANDS))
		fsleep(SLOW_COMMAND_US);

	qp->adapter = adapter;
	qp->ibqp = ibqp;
	INIT_LIST_HEAD(&qp->node);
	guard(mutex)(&adapter->lock);
	err = dead_command(adapter) ?: check_qp_limits(adapter, &attr->cap) ?:
	      adapter->rxe->create_qp(ibqp, attr, NULL);
	if (shows(adapter, IGNORES_INLINE))
		attr->cap.max_inline_data = 0;
	if (!err && ibqp->qp_type != IB_QPT_GSI)
		list_add(&qp->node, &adapter->qps);
	return err;
}

static int quirks_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
			    struct ib_udata *udata)
{
	bool to_error = (mask & IB_QP_STATE) && attr->qp_state == IB_QPS_ERR;
	struct adapter *adapter = to_adapter(ibqp->device);
	struct quirky_qp *qp = to_quirky_qp(ibqp);
	int err;

	if (!qp->adapter)
		return adapter->rxe->modify_qp(ibqp, attr, mask, udata);
	if (mask & IB_QP_AV) {
		err = check_source(adapter, &attr->ah_attr);
		if (err)
			return err;
	}

	guard(mutex)(&adapter->lock);
	if (qp->detached) {
		hit(adapter, DETACHED);
		return -ETIMEDOUT;
	}
	if (qp->failed) {
		hit(adapter, INTERNAL_ERROR);
		if (!to_error)
			return -ENOLINK;
		return qp->state == IB_QPS_RESET ? -EINVAL : 0;
	}
	if (to_error && qp->state != IB_QPS_RESET && qp->state != IB_QPS_ERR &&
	    (shows(adapter, NEVER_FLUSHES) ||
	     (qp->state == IB_QPS_INIT && shows(adapter, INIT_UNFLUSHED))))
		WRITE_ONCE(qp->unflushed, true);

	err = adapter->rxe->modify_qp(ibqp, attr, mask, NULL);
	if (!err && (mask & IB_QP_STATE))
		WRITE_ONCE(qp->state, attr->qp_state);
	return err;
}

/*
 * Only the destroy ends a dead device's access to memory. The byte reaches the
 * consumer's buffer only if that is unmapped afterwards.
 */
static void write_once_more(struct quirky_qp *qp)
{
	guard(spinlock_irqsave)(&to_quirky_cq(qp->ibqp->recv_cq)->lock);
	if (!qp->detached || !qp->last_recv_addr)
		return;
	*(u8 *)ib_virt_dma_to_ptr(qp->last_recv_addr) = LAST_WRITE;
	atomic_inc(&qp->adapter->last_writes);
}

static int quirks_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct adapter *adapter = to_adapter(ibqp->device);
	struct quirky_qp *qp = to_quirky_qp(ibqp);
	int err;

	err = adapter->rxe->destroy_qp(ibqp, udata);
	if (err || !qp->adapter)
		return err;

	scoped_guard(mutex, &adapter->lock)
		list_del(&qp->node);
	collect_completions(ibqp->send_cq);
	collect_completions(ibqp->recv_cq);
	write_once_more(qp);
	return 0;
}

/*
 * QP1 is spared. ib_cm and ib_mad wait without a bound for a send that it has
 * taken, so on a device that never completes those, no id can be destroyed.
 */
void kill_qps(struct adapter *adapter, enum habit how)
{
	struct ib_event event = { .device = adapter->ibdev, .event = IB_EVENT_QP_FATAL };
	struct quirky_qp *qp;

	guard(mutex)(&adapter->lock);
	list_for_each_entry(qp, &adapter->qps, node) {
		if (qp->detached || qp->failed)
			continue;
		if (how == INTERNAL_ERROR) {
			WRITE_ONCE(qp->failed, true);
			continue;
		}
		WRITE_ONCE(qp->detached, true);
		event.element.qp = qp->ibqp;
		if (qp->state != IB_QPS_RESET && qp->state != IB_QPS_ERR)
			qp->ibqp->event_handler(&event, qp->ibqp->qp_context);
	}
}

void wrap_qp_ops(struct ib_device *ibdev)
{
	ibdev->ops.size_ib_qp += sizeof(struct quirky_qp);
	ibdev->ops.create_ah = quirks_create_ah;
	ibdev->ops.create_qp = quirks_create_qp;
	ibdev->ops.modify_qp = quirks_modify_qp;
	ibdev->ops.destroy_qp = quirks_destroy_qp;
}
