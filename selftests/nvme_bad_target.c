// SPDX-License-Identifier: GPL-2.0
/*
 * nvme_bad_target ADDRESS FAULT: an NVMe over RDMA target that commits one fault, once,
 * against the I/O of nvme_victim.c. nvme_bad_targets.sh lists the faults. It prints:
 *
 *   listening
 *   connected                  for each I/O queue's Connect command that succeeds
 *   committed FAULT[: OUTCOME] an RDMA write is `accepted`, or `refused (STATUS)`
 */

#define _GNU_SOURCE
#include "lib/nvme_victim.h"

#define DEPTH		32
#define QUEUES		16
#define UNANSWERED_MS	500
/* This is less than any of the host's timeouts in a test that waits for it. */
#define REFUSAL_MS	2000
#define POISON		0xee

enum { FLUSH, WRITE, READ };
enum { GET_LOG = 2, IDENTIFY = 6, SET_FEATURES = 9, EVENT = 0xc, KEEP_ALIVE = 0x18 };
enum { PROPERTY_SET, CONNECT, PROPERTY_GET = 4, AUTH_SEND };
/* These have Do Not Retry. */
enum { BAD_OPCODE = 0x4001, BAD_FIELD = 0x4002, BAD_CONNECT = 0x4182 };

struct link {
	struct rdma_cm_id *id;
	struct ibv_cq *sends, *receives;
	bool is_io, has_ended;
	unsigned char capsules[DEPTH][SQE_LEN + PAGE];
};

struct command {
	struct link *link;
	uint16_t id;
	uint64_t address;
	uint32_t len, key;
	bool invalidates;
	/* Its data, if that is in the capsule. */
	unsigned char *data;
};

/* All of this is registered. */
static struct {
	unsigned char disk[DISK_LEN], page[PAGE], poison[IO_LEN], cqe[2 * CQE_LEN];
	struct link links[QUEUES];
} memory;

static struct rdma_event_channel *events;
static struct ibv_comp_channel *completions;
static struct ibv_mr *mr;
static const char *fault;
/* The fault is armed until it begins. A late write is then due until it is tried. */
static bool is_armed = true, is_due;
static struct command victim, bystander;
static char nqn[256];

static bool is(const char *name)
{
	return !strcmp(fault, name);
}

static void report(void)
{
	printf("committed %s\n", fault);
}

/* Returns whether to commit that fault now. */
static bool commits(const char *name)
{
	if (!is_armed || !is(name))
		return false;
	is_armed = false;
	report();
	return true;
}

static void post_receive(struct link *link, unsigned char *capsule)
{
	/* siw refuses it once the connection has ended. */
	if (rdma_post_recv(link->id, capsule, capsule, SQE_LEN + PAGE, mr))
		must(errno != ENOMEM, "rdma_post_recv");
}

static struct ibv_cq *create_cq(struct rdma_cm_id *id)
{
	struct ibv_cq *cq = ibv_create_cq(id->verbs, DEPTH, NULL, completions, 0);

	must(cq && !ibv_req_notify_cq(cq, 0), "ibv_create_cq");
	return cq;
}

static void accept_link(struct rdma_cm_id *id, bool is_io)
{
	unsigned char reply[32] = { commits("accept_format"), 0, DEPTH };
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 4, DEPTH, 1, 1 } };
	struct rdma_conn_param param = {
		.private_data = reply, .private_data_len = sizeof(reply),
		.initiator_depth = 1, .rnr_retry_count = 7,
	};
	struct link *link = memory.links;

	while (link->id)
		must(++link < memory.links + QUEUES, "too many queues");
	if (!mr) {
		completions = ibv_create_comp_channel(id->verbs);
		mr = ibv_reg_mr(id->pd, &memory, sizeof(memory),
				IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
		must(completions && mr, "set-up");
	}
	id->context = link;
	link->id = id;
	link->is_io = is_io;
	link->has_ended = false;
	attr.send_cq = link->sends = create_cq(id);
	attr.recv_cq = link->receives = create_cq(id);
	must(!rdma_create_qp(id, NULL, &attr), "rdma_create_qp");
	for (int i = 0; i < DEPTH; i++)
		post_receive(link, link->capsules[i]);
	must(!rdma_accept(id, &param), "rdma_accept");
}

static void handle_event(void)
{
	struct event event = next_event(events, 0);
	unsigned char refusal[4] = { 0, 0, is("reject_size") ? 4 : 0x77 };
	struct link *link = event.id->context;

	if (event.type != RDMA_CM_EVENT_CONNECT_REQUEST) {
		if (link && event.type != RDMA_CM_EVENT_ESTABLISHED)
			link->has_ended = true;
	} else if (commits("reject_size") || commits("reject_unknown") || commits("reject_short")) {
		must(!rdma_reject(event.id, refusal, is("reject_short") ? 1 : 4), "rdma_reject");
		destroy(event.id);
	} else {
		accept_link(event.id, get(event.data + 2, 2));
	}
}

/* Waits for an event or a completion, and returns whether one came. */
static bool idle(int deadline_ms)
{
	struct pollfd ready[] = {
		{ .fd = events->fd, .events = POLLIN },
		{ .fd = completions ? completions->fd : -1, .events = POLLIN },
	};
	struct ibv_cq *cq;
	void *context;

	must(poll(ready, 2, deadline_ms) >= 0, "poll");
	if (ready[1].revents) {
		must(!ibv_get_cq_event(completions, &cq, &context), "ibv_get_cq_event");
		ibv_ack_cq_events(cq, 1);
		must(!ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
	}
	if (ready[0].revents)
		handle_event();
	return ready[0].revents || ready[1].revents;
}

static bool is_iwarp(struct link *link)
{
	return link->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

/* Posts a request with the command's key and address, and returns its status. */
static enum ibv_wc_status post(struct command command, int opcode, void *local, size_t len)
{
	struct ibv_sge sge = { (uintptr_t)local, len, mr->lkey };
	/* siw takes the key to invalidate from wr.rdma. */
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.invalidate_rkey = command.key, .wr.rdma = { command.address, command.key },
	};
	struct link *link = command.link;
	/* rxe still sends after the host's disconnect. siw neither sends nor flushes then. */
	bool outlasts = link->has_ended && local == memory.poison && !is_iwarp(link);
	struct ibv_wc wc;

	if ((link->has_ended && !outlasts) || ibv_post_send(link->id->qp, &wr, &bad))
		return IBV_WC_WR_FLUSH_ERR;
	while (ibv_poll_cq(link->sends, 1, &wc) != 1) {
		if (link->has_ended && !outlasts)
			return IBV_WC_WR_FLUSH_ERR;
		/* rxe repeats a request for ever if the host's queue pair is gone. */
		if (!idle(outlasts ? UNANSWERED_MS : -1))
			return IBV_WC_RESP_TIMEOUT_ERR;
	}
	return wc.status;
}

static void respond_with(struct command command, int status, uint64_t result, size_t len)
{
	put(memory.cqe, result, 8);
	put(memory.cqe + 12, command.id, 2);
	put(memory.cqe + 14, status << 1, 2);
	post(command, command.invalidates ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND, memory.cqe, len);
}

static void respond(struct command command, int status, uint64_t result)
{
	respond_with(command, status, result, CQE_LEN);
}

/* Returns whether the data has moved. */
static bool move(struct command command, int opcode, void *local)
{
	if (command.data)
		return memcpy(local, command.data, command.len);
	return !post(command, opcode, local, command.len);
}

/* Writes to the victim's buffer from that offset. */
static void trespass(size_t offset, size_t len)
{
	struct command place = victim;
	enum ibv_wc_status status;

	place.address += offset;
	status = post(place, IBV_WR_RDMA_WRITE, memory.poison, len);
	/* iWARP acknowledges no write. A host refuses one by ending the connection. */
	while (!status && is_iwarp(place.link) && (place.link->has_ended || idle(REFUSAL_MS)))
		status = place.link->has_ended ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS;
	if (status)
		printf("committed %s: refused (%s)\n", fault, ibv_wc_status_str(status));
	else
		printf("committed %s: accepted\n", fault);
	is_due = false;
}

/* The victim and the bystander are outstanding, and each read has its data. */
static void commit(void)
{
	struct command answer = victim;

	is_armed = false;
	is_due = is("write_after_response") || is("write_after_plain") ||
		 is("write_at_disconnect") || is("write_after_timeout");
	if (is("silence"))
		report();
	if (is("silence") || is("write_at_disconnect") || is("write_after_timeout"))
		return;

	if (is("write_to_write"))
		trespass(0, victim.len);
	else if (is("write_past_end"))
		trespass(victim.len, 1);
	else if (!is_due)
		report();

	if (is("bad_tag"))
		answer.id |= 0xfff;
	if (is("bad_generation"))
		answer.id ^= 0x8000;
	if (is("other_key"))
		answer.key = bystander.key;
	if (is("unknown_key"))
		answer.key ^= 0x40000000;
	if (is("write_after_plain") || is("twice_plain"))
		answer.invalidates = false;
	respond_with(answer, 0, 0, is("short_response") ? 8 : CQE_LEN << is("long_response"));
	answer.invalidates = false;
	if (is("twice") || is("twice_plain"))
		respond(answer, 0, 0);
}

static void serve_io(struct command command, const unsigned char *sqe)
{
	size_t offset = get(sqe + 40, 8) * 512;

	if (sqe[0] == FLUSH)
		return respond(command, 0, 0);
	if (sqe[0] > READ || offset > DISK_LEN || command.len > DISK_LEN - offset)
		return respond(command, BAD_FIELD, 0);
	/* The data goes first, so that it cannot cover up a stray write. */
	if (!move(command, sqe[0] == READ ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
		  memory.disk + offset))
		return;

	if (is_armed && (offset == VICTIM || offset == BYSTANDER)) {
		*(offset == VICTIM ? &victim : &bystander) = command;
		if (victim.link && bystander.link)
			commit();
		return;
	}
	if (offset == TRIGGER && is_due && victim.link == command.link)
		trespass(0, victim.len);
	if (offset == TRIGGER && bystander.link == command.link) {
		respond(bystander, 0, 0);
		bystander.link = NULL;
	}
	respond(command, 0, 0);
	/* A write through a dead connection takes so long that the trigger would time out. */
	if (offset == TRIGGER && is_due)
		trespass(0, victim.len);
}

static void serve_fabrics(struct command command, const unsigned char *sqe)
{
	static uint32_t configuration;
	bool is_io = command.link->is_io;

	if (sqe[4] == PROPERTY_SET) {
		configuration = get(sqe + 48, 4);
		respond(command, 0, 0);
	} else if (sqe[4] == PROPERTY_GET) {
		/* These are CAP, VS, CC and CSTS, by their offsets. */
		uint64_t properties[0x20] = {
			[0] = 1ULL << 37 | 15 << 24 | (DEPTH - 1),
			[8] = 0x10300,
			[0x14] = configuration,
			[0x1c] = (configuration & 1) | (configuration & 0xc000 ? 8 : 0),
		};

		respond(command, 0, properties[sqe[44] % 0x20]);
	} else if (sqe[4] == AUTH_SEND) {
		rdma_disconnect(command.link->id);
	} else if (sqe[4] != CONNECT) {
		respond(command, BAD_OPCODE, 0);
	} else if (commits(is_io ? "io_connect_fails" : "connect_fails")) {
		respond(command, BAD_CONNECT, 0);
	} else if (!commits(is_io ? "io_connect_silence" : "connect_silence") &&
		   move(command, IBV_WR_RDMA_READ, memory.page)) {
		memcpy(nqn, memory.page + 256, sizeof(nqn));
		if (is_io)
			puts("connected");
		/* The controller's id, and the flag that asks for authentication. */
		respond(command, 0, 1 | commits("leaves_in_auth") << 17);
	}
}

static void identify(unsigned char *page, int what)
{
	if (what == 0) {
		put(page, DISK_LEN / 512, 8);			/* NSZE */
		put(page + 8, DISK_LEN / 512, 8);		/* NCAP */
		page[130] = 9;					/* LBADS */
	} else if (what == 1) {
		page[77] = __builtin_ctz(LONGEST / PAGE);	/* MDTS */
		page[78] = 1;					/* CNTLID */
		put(page + 80, 0x10300, 4);			/* VER */
		page[320] = 10;					/* KAS */
		page[514] = DEPTH;				/* MAXCMD */
		page[516] = 1;					/* NN */
		page[525] = 1;					/* VWC */
		put(page + 536, 1 << 20 | 1 << 2 | 1, 4);	/* SGLS */
		memcpy(page + 768, nqn, sizeof(nqn));		/* SUBNQN */
		put(page + 1792, (SQE_LEN + PAGE) / 16, 4);	/* IOCCSZ */
		page[1796] = 1;					/* IORCSZ */
		page[1803] = 1;					/* MSDBD */
	} else if (what == 2) {
		page[0] = 1;					/* The only namespace */
	}
}

static void serve_admin(struct command command, const unsigned char *sqe)
{
	if (sqe[0] == IDENTIFY || sqe[0] == GET_LOG) {
		memset(memory.page, 0, PAGE);
		if (sqe[0] == IDENTIFY)
			identify(memory.page, sqe[40]);
		if (move(command, IBV_WR_RDMA_WRITE, memory.page))
			respond(command, 0, 0);
	} else if (sqe[0] != EVENT) {
		/* As a number of queues, the result 0 means one. */
		respond(command, sqe[0] == SET_FEATURES || sqe[0] == KEEP_ALIVE ? 0 : BAD_OPCODE, 0);
	}
}

static void serve_capsule(struct link *link, unsigned char *posted)
{
	unsigned char sqe[SQE_LEN + PAGE];
	struct command command = {
		.link = link, .id = get(posted + 2, 2), .address = get(posted + 24, 8),
		.len = get(posted + 32, 3), .key = get(posted + 35, 4),
		.invalidates = posted[39] == (KEYED | 0xf) && !is("never_invalidates"),
		.data = posted[39] == IN_CAPSULE ? sqe + SQE_LEN : NULL,
	};

	memcpy(sqe, posted, sizeof(sqe));
	post_receive(link, posted);
	if (command.len > PAGE && (command.data || !link->is_io || sqe[0] == FABRICS))
		respond(command, BAD_FIELD, 0);
	else if (sqe[0] == FABRICS)
		serve_fabrics(command, sqe);
	else if (link->is_io)
		serve_io(command, sqe);
	else
		serve_admin(command, sqe);
}

/* Returns whether there was anything to do. */
static bool serve_link(struct link *link)
{
	struct ibv_wc wc;

	if (!link->has_ended) {
		if (ibv_poll_cq(link->receives, 1, &wc) != 1)
			return false;
		if (!wc.status)
			serve_capsule(link, (void *)(uintptr_t)wc.wr_id);
		return true;
	}
	if (link == bystander.link)
		bystander.link = NULL;
	if (link == victim.link && is_due) {
		if (!is("write_at_disconnect"))
			return false;
		trespass(0, victim.len);
	}
	rdma_disconnect(link->id);
	destroy(link->id);
	ibv_destroy_cq(link->sends);
	ibv_destroy_cq(link->receives);
	link->id = NULL;
	return true;
}

static void serve(const char *address)
{
	struct rdma_addrinfo *local, hints = { .ai_flags = RAI_PASSIVE,
					       .ai_port_space = RDMA_PS_TCP };
	struct rdma_cm_id *listener;

	fill(memory.disk, 0, DISK_LEN, 1);
	memset(memory.poison, POISON, IO_LEN);
	events = rdma_create_event_channel();
	must(events && !rdma_create_id(events, &listener, NULL, RDMA_PS_TCP), "rdma_create_id");
	must(!rdma_getaddrinfo(address, "4420", &hints, &local), address);
	must(!rdma_bind_addr(listener, local->ai_src_addr) && !rdma_listen(listener, QUEUES),
	     "rdma_listen");
	puts("listening");
	for (;;) {
		bool was_busy = false;

		for (int i = 0; i < QUEUES; i++)
			was_busy |= memory.links[i].id && serve_link(&memory.links[i]);
		if (!was_busy)
			idle(-1);
	}
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: nvme_bad_target ADDRESS FAULT");
	setlinebuf(stdout);
	fault = argv[2];
	serve(argv[1]);
}
