// SPDX-License-Identifier: GPL-2.0
/*
 * nvme_bad_host SOURCE TARGET NQN CASE...: an NVMe over RDMA host that makes one
 * mistake in each case but those named good, and prints what the target does:
 *
 *   rejected STATUS   the NVMe status of a rejected connection
 *   status STATUS     the status of the command, in hex, without More and DNR
 *   disconnected      the target has ended the connection
 *   kept              none of these has happened within PATIENCE seconds, or 20
 */

#include "lib/nvme_host.h"

#define DEPTH		16
/* Past every MDTS. */
#define TOO_LONG	(512 * (size_t)getpagesize())
/* Past the target's limit for a silent host. */
#define SLOW_SECONDS	35

static const char *source, *target, *nqn, *name;
static int patience = 20;

static bool is(const char *wanted)
{
	return !strcmp(name, wanted);
}

static int exchange(struct queue *queue, size_t len)
{
	submit(queue, len);
	return await(queue, patience);
}

static void open_usual(struct queue *queue, int number)
{
	struct request request = usual(number, DEPTH);

	prepare_queue(queue, source, target, number, DEPTH);
	must(!open_queue(queue, conn_param(&request), is("past_mdts") ? TOO_LONG : 4096), name);
}

static int bad_request(struct queue *queue)
{
	int number = is("admin_too_deep") ? 0 : is("queue_id") ? 5000 : 1;
	struct request request = usual(number, DEPTH);
	struct rdma_conn_param param = conn_param(&request);

	if (is("format"))
		request.format = htole16(1);
	if (is("admin_too_deep") || is("too_deep"))
		request.send_size = htole16(300);
	if (is("no_receives"))
		request.receive_size = 0;
	if (is("short_request"))
		param.private_data_len = 3;
	if (is("no_reads"))
		param.responder_resources = 0;
	prepare_queue(queue, source, target, number, DEPTH);
	return open_queue(queue, param, 0);
}

/* Each is a change to a write of one block to the second namespace, or to what comes before. */
static int bad_command(struct queue *admin, struct queue *io)
{
	size_t len = SQE_LEN;
	unsigned char *sqe;
	int controller;

	open_usual(admin, 0);
	connect_command(admin, nqn, 0, NEW_CONTROLLER, is("no_keep_alive") ? 1000 : 120000);
	if (is("good_admin_data"))
		return exchange(admin, put_in_capsule(admin));
	if (is("no_entries")) {
		put(next_slot(admin)->capsule + 44, 0, 2);
		return exchange(admin, SQE_LEN);
	}
	must(!exchange(admin, SQE_LEN), name);
	controller = get(admin->cqe, 2);
	if (is("no_keep_alive"))
		return await(admin, 20);
	enable_command(admin);
	must(!exchange(admin, SQE_LEN), name);

	open_usual(io, 1);
	if (is("good_but_slow") && await(io, SLOW_SECONDS) != KEPT)
		return DISCONNECTED;
	connect_command(io, nqn, 0, controller, 0);
	must(!exchange(io, SQE_LEN), name);

	sqe = command(io, 0x01, io->data_len);
	put(sqe + 4, 2, 4);
	put(sqe + 48, io->data_len / 4096 - 1, 2);
	if (strstr(name, "inline")) {
		len = put_in_capsule(io);
		put(sqe + 24, is("inline_offset") ? 1 : is("inline_wraps") ? -8 : 0, 8);
	}
	if (is("inline_missing"))
		len = SQE_LEN + 100;
	if (is("inline_read") || is("read_wrong_key"))
		sqe[0] = 0x02;
	if (is("short_capsule"))
		len--;
	if (is("sgl_type") || is("sgl_subtype"))
		sqe[39] = is("sgl_type") ? 0x30 : 0x42;
	if (strstr(name, "wrong_key"))
		sqe[36] ^= 0x55;
	if (!is("flood"))
		return exchange(io, len);

	/* It posts no receive, so that no command ends. */
	for (int i = 0; i < 4 * DEPTH; i++)
		send_capsule(io, len);
	return await(io, patience);
}

static void run(void)
{
	static const char requests[] = "short_request format queue_id admin_too_deep too_deep no_receives no_reads";
	struct queue queues[2] = {};
	int status;

	printf("%s ", name);
	if (strstr(requests, name)) {
		status = bad_request(queues);
		printf(status ? "rejected %d\n" : "kept\n", status);
	} else if (is("silence") || is("io_silence")) {
		open_usual(queues, is("io_silence"));
		print_outcome(await(queues, SLOW_SECONDS + 5));
	} else {
		print_outcome(bad_command(queues, queues + 1));
	}
	close_queue(queues);
	close_queue(queues + 1);
}

int main(int argc, char **argv)
{
	if (argc < 5)
		errx(2, "usage: nvme_bad_host SOURCE TARGET NQN CASE...");
	source = argv[1];
	target = argv[2];
	nqn = argv[3];
	if (getenv("PATIENCE"))
		patience = atoi(getenv("PATIENCE"));
	for (int i = 4; i < argc; i++) {
		name = argv[i];
		run();
	}
	return 0;
}
