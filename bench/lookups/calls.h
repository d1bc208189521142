/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The measured C calls. c_calls.c includes this once for each family: CALL()
 * names the function under test, and NAME() the wrapper.
 */

static __always_inline bool NAME(check)(const struct question *q, const struct ib_gid_attr *attr)
{
	bool right;

	if (IS_ERR(attr))
		return q->index == ABSENT;
	right = attr->index == q->index;
	CALL(put_gid_attr)(attr);
	return right;
}

static bool NAME(find_by_port)(const struct question *q)
{
	return NAME(check)(q, CALL(find_gid_by_port)(q->device, &q->gid, q->gid_type, q->port,
						     q->ndev));
}

static bool NAME(find)(const struct question *q)
{
	return NAME(check)(q, CALL(find_gid)(q->device, &q->gid, q->gid_type, q->ndev));
}

static bool NAME(get)(const struct question *q)
{
	return NAME(check)(q, CALL(get_gid_attr)(q->device, q->port, q->index));
}

static bool NAME(hold)(const struct question *q)
{
	CALL(hold_gid_attr)(q->attr);
	return NAME(check)(q, q->attr);
}

static bool NAME(query)(const struct question *q)
{
	union ib_gid gid;

	return !CALL(query_gid)(q->device, q->port, q->index, &gid) &&
	       gid.global.interface_id == q->gid.global.interface_id;
}

static bool NAME(query_table)(const struct question *q)
{
	return CALL(query_gid_table)(q->device, q->scratch->rows, ARRAY_SIZE(q->scratch->rows)) >
	       (ssize_t)q->index;
}

static bool NAME(netdev)(const struct question *q)
{
	guard(rcu)();
	return CALL(read_gid_attr_ndev_rcu)(q->attr) == q->ndev;
}

static bool NAME(l2_fields)(const struct question *q)
{
	u8 mac[ETH_ALEN];
	u16 vlan;

	return !CALL(read_gid_l2_fields)(q->attr, &vlan, mac) && mac[5] == q->ndev->dev_addr[5];
}

/* rxe keeps no context. */
static bool NAME(hw_context)(const struct question *q)
{
	return !CALL(read_gid_hw_context)(q->attr);
}

static bool NAME(is_zero)(const struct question *q)
{
	return !CALL(is_zero_gid)(&q->gid);
}

static __always_inline bool NAME(destroy)(const struct question *q, struct rdma_ah_attr *attr)
{
	bool right = attr->grh.sgid_attr == q->attr;

	CALL(destroy_ah_attr)(attr);
	return right;
}

static bool NAME(copy_ah)(const struct question *q)
{
	CALL(copy_ah_attr)(&q->scratch->to, &q->scratch->from);
	return NAME(destroy)(q, &q->scratch->to);
}

static bool NAME(replace_ah)(const struct question *q)
{
	CALL(replace_ah_attr)(&q->scratch->to, &q->scratch->from);
	return NAME(destroy)(q, &q->scratch->to);
}

static bool NAME(move_ah)(const struct question *q)
{
	CALL(move_ah_attr)(&q->scratch->to, &q->scratch->from);
	CALL(move_ah_attr)(&q->scratch->from, &q->scratch->to);
	return q->scratch->from.grh.sgid_attr == q->attr;
}

static bool NAME(move_grh)(const struct question *q)
{
	CALL(move_grh_sgid_attr)(&q->scratch->from, (union ib_gid *)&q->gid, 0, 64, 0, q->attr);
	return q->scratch->from.grh.sgid_index == q->index;
}

static bool NAME(read_gids)(const struct question *q)
{
	union ib_gid sgid, dgid;

	CALL(read_gids)(q->scratch->id, &sgid, &dgid);
	return sgid.global.interface_id == q->gid.global.interface_id;
}

static bool NAME(reject_msg)(const struct question *q)
{
	return CALL(reject_msg)(q->scratch->id, IB_CM_REJ_CONSUMER_DEFINED)[0] == 'c';
}

static bool NAME(reject_data)(const struct question *q)
{
	u8 len;

	return CALL(consumer_reject_data)(q->scratch->id, &q->scratch->reject, &len) && len == 6;
}
