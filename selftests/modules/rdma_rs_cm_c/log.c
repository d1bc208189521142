// SPDX-License-Identifier: GPL-2.0
/*
 * The log of what happened to each id.
 */

#include "cm_c.h"

static DEFINE_MUTEX(log_lock);
static char log_text[SZ_16K];
static struct seq_buf log = { .buffer = log_text, .size = sizeof(log_text) };

void note(const char *format, ...)
{
	struct va_format line = { .fmt = format };
	va_list args;

	va_start(args, format);
	line.va = &args;
	scoped_guard(mutex, &log_lock)
		seq_buf_printf(&log, "%pV\n", &line);
	va_end(args);
}

void log_print(struct seq_buf *reply)
{
	guard(mutex)(&log_lock);
	seq_buf_printf(reply, "%s", seq_buf_str(&log));
}

void log_clear(void)
{
	guard(mutex)(&log_lock);
	seq_buf_clear(&log);
}

static void print_address(struct seq_buf *out, const struct sockaddr_storage *addr)
{
	const struct sockaddr_in *in = (const void *)addr;
	const struct sockaddr_ib *ib = (const void *)addr;

	if (addr->ss_family == AF_IB && (ib->sib_sid || !ib_addr_any(&ib->sib_addr)))
		seq_buf_printf(out, " %pI6c,%x,%u", &ib->sib_addr, be16_to_cpu(ib->sib_pkey),
			       (u16)be64_to_cpu(ib->sib_sid));
	else if (addr->ss_family != AF_IB && in->sin_port)
		seq_buf_printf(out, " %pISpc", in);
	else
		seq_buf_printf(out, " -");
}

static void print_path(struct seq_buf *out, struct sa_path_rec *path)
{
	seq_buf_printf(out, " path %pI6c>%pI6c %x>%x pkey=%x service=%llx", &path->sgid,
		       &path->dgid, be32_to_cpu(sa_path_get_slid(path)),
		       be32_to_cpu(sa_path_get_dlid(path)), be16_to_cpu(path->pkey),
		       be64_to_cpu(path->service_id));
	seq_buf_printf(out, " sl=%u mtu=%d rate=%u life=%u hops=%u flow=%x class=%x", path->sl,
		       ib_mtu_enum_to_int(path->mtu), path->rate, path->packet_life_time,
		       path->hop_limit, be32_to_cpu(path->flow_label), path->traffic_class);
}

void note_id(const char *side, const char *step, struct rdma_cm_id *id)
{
	union ib_gid sgid = {}, dgid = {}, gids[2];
	DECLARE_SEQ_BUF(out, 320);

	print_address(&out, &id->route.addr.src_addr);
	print_address(&out, &id->route.addr.dst_addr);
	CALL(read_gids, id, &sgid, &dgid);
	if (!rdma_is_zero_gid(&sgid) || !rdma_is_zero_gid(&dgid))
		seq_buf_printf(&out, " gids %pI6c>%pI6c", &sgid, &dgid);
	if (id->device && !gids_agree(id, gids)) {
		tally.garbled++;
		step = "has other GIDs than ib_core's";
	}
	if (id->route.path_rec)
		print_path(&out, id->route.path_rec);
	note("%s %s%s", side, step, seq_buf_str(&out));
}
