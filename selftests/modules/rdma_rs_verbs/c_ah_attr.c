// SPDX-License-Identifier: GPL-2.0
/*
 * Tests of the C entry points for address attributes, with ib_core as the judge.
 */

#include <linux/prandom.h>
#include <rdma/ib.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_sa.h>
#include <rdma/rdma_cm_ib.h>

#include "c_half.h"

#define SLOTS	3
#define STEPS	2000

/* The start of ib_core's struct ib_gid_table_entry. */
struct core_entry {
	struct kref kref;
	struct work_struct del_work;
	struct ib_gid_attr attr;
};

unsigned int vt_gid_refs(const struct ib_gid_attr *attr)
{
	return kref_read(&container_of(attr, struct core_entry, attr)->kref);
}

struct calls {
	typeof(rdma_copy_ah_attr) *copy;
	typeof(rdma_replace_ah_attr) *replace;
	typeof(rdma_move_ah_attr) *move;
	typeof(rdma_destroy_ah_attr) *destroy;
	typeof(rdma_move_grh_sgid_attr) *move_grh;
};

static const struct calls core = {
	rdma_copy_ah_attr, rdma_replace_ah_attr, rdma_move_ah_attr,
	rdma_destroy_ah_attr, rdma_move_grh_sgid_attr,
};

static const struct calls ours = {
	rdma_rs_copy_ah_attr, rdma_rs_replace_ah_attr, rdma_rs_move_ah_attr,
	rdma_rs_destroy_ah_attr, rdma_rs_move_grh_sgid_attr,
};

static bool same(const struct rdma_ah_attr *a, const struct rdma_ah_attr *b)
{
	return a->grh.sgid_attr == b->grh.sgid_attr &&
	       !memcmp(&a->grh.dgid, &b->grh.dgid, sizeof(a->grh.dgid)) &&
	       a->grh.flow_label == b->grh.flow_label &&
	       a->grh.sgid_index == b->grh.sgid_index &&
	       a->grh.hop_limit == b->grh.hop_limit &&
	       a->grh.traffic_class == b->grh.traffic_class &&
	       a->sl == b->sl && a->static_rate == b->static_rate &&
	       a->port_num == b->port_num && a->ah_flags == b->ah_flags &&
	       a->type == b->type && !memcmp(&a->roce, &b->roce, sizeof(a->roce));
}

/* Makes the call that @dice chooses. */
static void step(const struct calls *calls, struct rdma_ah_attr *slots,
		 const struct ib_gid_attr **gids, u32 dice)
{
	struct rdma_ah_attr *dest = &slots[dice % SLOTS];
	struct rdma_ah_attr *src = &slots[(dice % SLOTS + 1 + (dice >> 8 & 1)) % SLOTS];
	const struct ib_gid_attr *gid = gids[dice >> 9 & 1];
	union ib_gid dgid = { .raw = { dice, [15] = dice >> 8 } };

	switch ((dice >> 16) % 5) {
	case 0:
		calls->destroy(dest);
		calls->copy(dest, src);
		break;
	case 1:
		calls->replace(dest, src);
		break;
	case 2:
		calls->move(dest, src);
		break;
	case 3:
		calls->destroy(dest);
		break;
	default:
		calls->destroy(dest);
		rdma_hold_gid_attr(gid);
		dest->sl = dice >> 28;
		dest->roce.dmac[5] = dice;
		calls->move_grh(dest, dice & BIT(10) ? &dgid : NULL, dice & 0xfffff, dice >> 3,
				dice >> 5, gid);
	}
}

/* After each random call, both sides hold the same values and the counts add up. */
int vt_c_calls(const struct ib_gid_attr *a, const struct ib_gid_attr *b)
{
	struct rdma_ah_attr theirs[SLOTS] = {}, mine[SLOTS] = {};
	unsigned int base[] = { vt_gid_refs(a), vt_gid_refs(b) };
	const struct ib_gid_attr *gids[] = { a, b };
	struct rnd_state random;
	int i, j, err = 0;

	prandom_seed_state(&random, 1);
	for (i = 0; i < STEPS && !err; i++) {
		unsigned int held_a = 0, held_b = 0;
		u32 dice = prandom_u32_state(&random);

		step(&core, theirs, gids, dice);
		step(&ours, mine, gids, dice);
		for (j = 0; j < SLOTS; j++) {
			if (!same(&theirs[j], &mine[j]))
				err = -EBADMSG;
			held_a += 2 * (theirs[j].grh.sgid_attr == a);
			held_b += 2 * (theirs[j].grh.sgid_attr == b);
		}
		if (vt_gid_refs(a) != base[0] + held_a || vt_gid_refs(b) != base[1] + held_b)
			err = -ETOOMANYREFS;
	}
	for (j = 0; j < SLOTS; j++) {
		core.destroy(&theirs[j]);
		ours.destroy(&mine[j]);
	}
	return err ?: vt_gid_refs(a) == base[0] && vt_gid_refs(b) == base[1] ? 0 : -ETOOMANYREFS;
}

int vt_c_onto_itself(const struct ib_gid_attr *a)
{
	struct rdma_ah_attr attr = { .grh.dgid.raw = { 1, 2, 3 } }, before;
	unsigned int base = vt_gid_refs(a);
	bool ok;

	rdma_hold_gid_attr(a);
	ours.move_grh(&attr, &attr.grh.dgid, 1, 2, 3, a);
	before = attr;
	ok = attr.grh.dgid.raw[2] == 3;
	ours.move(&attr, &attr);
	ok &= same(&attr, &before) && vt_gid_refs(a) == base + 1;
	ours.replace(&attr, &attr);
	ok &= same(&attr, &before) && vt_gid_refs(a) == base + 1;
	ours.copy(&attr, &attr);
	ok &= same(&attr, &before) && vt_gid_refs(a) == base + 1;
	ours.destroy(&attr);
	ours.destroy(&attr);
	return ok && vt_gid_refs(a) == base ? 0 : -EBADMSG;
}

/* Fills 64 bytes with attributes as hfi1 has them. They borrow the caller's reference. */
void vt_opa_attr(struct rdma_ah_attr *attr, const struct ib_gid_attr *sgid)
{
	BUILD_BUG_ON(sizeof(*attr) > 64);
	*attr = (struct rdma_ah_attr){ .type = RDMA_AH_ATTR_TYPE_OPA, .port_num = sgid->port_num };
	rdma_ah_set_dlid(attr, 0x123456);
	rdma_ah_set_path_bits(attr, 5);
	rdma_ah_set_make_grd(attr, true);
	rdma_move_grh_sgid_attr(attr, NULL, 1, 2, 3, sgid);
}

int vt_same_as_core_path(struct rdma_cm_id *id, const struct rdma_ah_attr *attr,
			 const struct ib_gid_attr *sgid)
{
	struct sa_path_rec rec = *id->route.path_rec;
	struct rdma_ah_attr theirs;
	int err;

	err = ib_init_ah_attr_from_path(id->device, id->port_num, &rec, &theirs, sgid);
	if (!err && !same(&theirs, attr))
		err = -EBADMSG;
	rdma_destroy_ah_attr(&theirs);
	return err;
}

static int resolved(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
		complete(id->context);
	return 0;
}

/* Returns an id on an InfiniBand port, with a path such as a subnet administrator gives. */
struct rdma_cm_id *vt_ib_id(const struct ib_gid_attr *sgid, u8 hop_limit)
{
	struct sockaddr_ib addr = { .sib_family = AF_IB, .sib_pkey = cpu_to_be16(0xffff) };
	struct sa_path_rec rec = {
		.rec_type = SA_PATH_REC_TYPE_IB,
		.sgid = sgid->gid,
		.dgid.raw = { 0xfe, 0x80, [15] = 9 },
		.service_id = cpu_to_be64(0x1234),
		.flow_label = cpu_to_be32(0xabcde),
		.hop_limit = hop_limit,
		.traffic_class = 0x20,
		.reversible = 1,
		.pkey = cpu_to_be16(0x8001),
		.sl = 5,
		.mtu = IB_MTU_2048,
		.rate = IB_RATE_40_GBPS,
		.packet_life_time = 18,
		.ib = { .dlid = cpu_to_be16(0x1207), .slid = cpu_to_be16(0x100) },
	};
	DECLARE_COMPLETION_ONSTACK(done);
	struct rdma_cm_id *id;
	int err;

	memcpy(&addr.sib_addr, &sgid->gid, sizeof(sgid->gid));
	id = rdma_create_id(&init_net, resolved, &done, RDMA_PS_IB, IB_QPT_RC);
	if (IS_ERR(id))
		return id;
	err = rdma_resolve_addr(id, (struct sockaddr *)&addr, (struct sockaddr *)&addr, 1000);
	if (!err && !wait_for_completion_timeout(&done, 20 * HZ))
		err = -ETIMEDOUT;
	if (!err)
		err = rdma_set_ib_path(id, &rec);
	if (!err)
		return id;
	rdma_destroy_id(id);
	return ERR_PTR(err);
}

void vt_destroy_id(struct rdma_cm_id *id)
{
	rdma_destroy_id(id);
}
