// SPDX-License-Identifier: GPL-2.0
/* Puts a question to one of the APIs, and prints answers. */

#include "gid_test.h"

#define CALL(api, name, ...) \
	((api) == API_CORE ? rdma_##name(__VA_ARGS__) : rdma_rs_##name(__VA_ARGS__))

/* The start of ib_core's private struct ib_gid_table_entry. */
struct core_entry {
	struct kref kref;
	struct work_struct del_work;
	struct ib_gid_attr attr;
};

unsigned int attr_refs(const struct ib_gid_attr *attr)
{
	return kref_read(&container_of_const(attr, struct core_entry, attr)->kref);
}

/* ib_core does not export rdma_find_gid_by_filter(). */
static const struct ib_gid_attr *find_by_filter(const struct question *q)
{
	const struct ib_gid_attr *attr;
	int i;

	if (!rdma_is_port_valid(q->device, q->port))
		return ERR_PTR(-EINVAL);
	for (i = q->index; i < q->device->port_data[q->port].immutable.gid_tbl_len; i++) {
		attr = rdma_get_gid_attr(q->device, q->port, i);
		if (IS_ERR(attr))
			continue;
		if (!memcmp(&attr->gid, &q->gid, sizeof(q->gid)))
			return attr;
		rdma_put_gid_attr(attr);
	}
	return ERR_PTR(-ENOENT);
}

static const struct ib_gid_attr *select_gid(const struct question *q, struct answer *a)
{
	enum rdma_rs_select_basis basis = 0;
	struct rdma_rs_gid_selector selector = {
		.port_num = q->port,
		.net = q->net,
		.ndev = q->ndev,
		.family = q->family == 4 ? AF_INET : q->family == 6 ? AF_INET6 : q->family,
		.gid_types = q->type < 0 ? 0 : BIT(q->type),
		.subnet = q->prefix_len < 0 ? NULL : &q->subnet,
		.prefix_len = max(q->prefix_len, 0),
		.dgid = rdma_rs_is_zero_gid(&q->gid) ? NULL : &q->gid,
		.vrf = q->vrf,
		.basis = &basis,
	};
	enum rdma_rs_select_reason reason = 0;
	const struct ib_gid_attr *attr = rdma_rs_select_gid(q->device, &selector, &reason);

	a->reason = reason;
	a->basis = basis;
	return attr;
}

static const struct ib_gid_attr *look_up(enum api api, const struct question *q, struct answer *a)
{
	switch (q->op) {
	case OP_GET:
		return CALL(api, get_gid_attr, q->device, q->port, q->index);
	case OP_FIND_PORT:
		return CALL(api, find_gid_by_port, q->device, &q->gid, q->type, q->port, q->ndev);
	case OP_FIND:
		return CALL(api, find_gid, q->device, &q->gid, q->type, q->ndev);
	case OP_FILTER:
		return api == API_CORE ? find_by_filter(q) : ERR_PTR(-EOPNOTSUPP);
	case OP_SELECT:
		return api == API_C ? select_gid(q, a) : ERR_PTR(-EOPNOTSUPP);
	default:
		return ERR_PTR(-EOPNOTSUPP);
	}
}

const struct ib_gid_attr *attr_hold(enum api api, const struct question *q, struct answer *a)
{
	const struct ib_gid_attr *attr = look_up(api, q, a);

	a->err = PTR_ERR_OR_ZERO(attr);
	return a->err ? NULL : attr;
}

void attr_show(enum api api, const struct ib_gid_attr *attr, struct answer *a)
{
	a->gid = attr->gid;
	a->port = attr->port_num;
	a->index = attr->index;
	a->type = attr->gid_type;
	a->hw_context = (unsigned long)CALL(api, read_gid_hw_context, attr);
	a->l2_err = CALL(api, read_gid_l2_fields, attr, &a->vlan, a->mac);

	guard(rcu)();
	a->ndev = CALL(api, read_gid_attr_ndev_rcu, attr);
	if (!IS_ERR(a->ndev))
		strscpy_pad(a->ndev_name, a->ndev->name);
}

void attr_drop(enum api api, const struct ib_gid_attr *attr)
{
	if (api == API_CORE)
		rdma_put_gid_attr(attr);
	else
		rdma_rs_put_gid_attr(attr);
}

void ask(enum api api, const struct question *q, struct answer *a)
{
	const struct ib_gid_attr *attr;

	memset(a, 0, sizeof(*a));
	if (api == API_RUST) {
		gid_rs_ask(q, a);
	} else if (q->op == OP_QUERY) {
		a->err = CALL(api, query_gid, q->device, q->port, q->index, &a->gid);
	} else {
		attr = attr_hold(api, q, a);
		if (!attr)
			return;
		attr_show(api, attr, a);
		attr_drop(api, attr);
	}
}

static void print_netdev(struct seq_buf *out, const char *key, const struct net_device *ndev,
			 const struct answer *a)
{
	if (IS_ERR(ndev))
		seq_buf_printf(out, " %s=%pe", key, ndev);
	else if (ndev)
		seq_buf_printf(out, " %s=%s", key, a->ndev_name);
}

void print_answer(struct seq_buf *out, enum api api, const struct question *q,
		  const struct answer *a)
{
	static const char * const types[] = { "IB", "v1", "v2" };
	static const char * const reasons[] = {
		"", " no-entries", " namespace", " netdev", " type", " family", " subnet",
		" link-down", " tentative", " slot-too-high", " no-route", " not-ours",
	};
	static const char * const bases[] = {
		"", "route", "no-destination", "no-route", "other-device", "unusable-source",
	};

	if (a->err) {
		seq_buf_printf(out, "%pe%s", ERR_PTR(a->err),
			       a->reason < ARRAY_SIZE(reasons) ? reasons[a->reason] : " ?");
		return;
	}
	seq_buf_printf(out, "gid=%pI6c", &a->gid);
	if (q && q->op == OP_QUERY)
		return;
	seq_buf_printf(out, " port=%u index=%u type=%s", a->port, a->index,
		       a->type < ARRAY_SIZE(types) ? types[a->type] : "?");
	if (a->basis)
		seq_buf_printf(out, " basis=%s", a->basis < ARRAY_SIZE(bases) ? bases[a->basis] : "?");
	print_netdev(out, "netdev", a->ndev, a);
	print_netdev(out, "any_state", a->ndev_any_state, a);
	if (a->l2_err)
		seq_buf_printf(out, " l2=%pe", ERR_PTR(a->l2_err));
	else
		seq_buf_printf(out, " vlan=%u mac=%pM", a->vlan, a->mac);
	if (api >= API_RUST)
		seq_buf_printf(out, " stale=%u", a->stale);
	if (api != API_RUST)
		seq_buf_printf(out, " hw=%lx", a->hw_context);
}
