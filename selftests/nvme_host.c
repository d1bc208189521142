// SPDX-License-Identifier: GPL-2.0
/*
 * nvme_host: well-behaved NVMe over RDMA hosts that a script steers. It answers
 * each line of its input with one line. An OUTCOME is as in nvme_bad_host.c.
 *
 *   connect HOST SOURCE TARGET NQN DEPTH   OUTCOME or "rejected STATUS". HOST is a number.
 *                                          It gets an I/O queue unless DEPTH is 0.
 *   storm COUNT [SOURCE TARGET]...         hosts of 17 queues, on those paths in turn, ask for
 *                                          so many at once. How many are not accepted.
 *   memory                                 how many KiB the kernel has taken
 *
 * The others begin with HOST, and then `admin` or `io` for one of its queues:
 *
 *   send COUNT OPCODE NSID LEN [CDW10...]  A LEN that starts with + is in the capsule.
 *   await COUNT SECONDS                    the OUTCOME of the last, or of the first to fail
 *   fill BYTE, put OFFSET VALUE            change the queue's data
 *   get OFFSET LEN                         a number in it
 *   nonzero FROM TO                        how many of those bytes are not 0
 *   pattern SEED LEN, check SEED LEN       write a pattern; how many bytes differ from it
 *   reads COUNT NSID SMALL LARGE PERCENT   keeps the queue full of reads of two sizes. How
 *                                          many responses are out of order, and the most KiB.
 *   leave                                  closes both queues
 */

#include "lib/nvme_host.h"

#define HOSTS		32
#define ADMIN_DEPTH	32
#define DATA_LEN	((1 << 20) + 4096)
#define PATIENCE	60
#define BLOCK		512

static struct queue queues[HOSTS][2];
static char *words[16];
static int count;

static unsigned long number(int at)
{
	return at < count ? strtoul(words[at], NULL, 0) : 0;
}

static bool says(int at, const char *word)
{
	return at < count && !strcmp(words[at], word);
}

/* The free pages include those on the CPUs' lists. Those of files and programs are left out. */
static long kernel_kib(void)
{
	static const char * const names[] = {
		"nr_free_pages", "count:", "nr_file_pages", "nr_anon_pages",
	};
	FILE *file = fopen("/proc/zoneinfo", "r");
	long pages = sysconf(_SC_PHYS_PAGES), value;
	char line[256], name[64];

	must(file, "zoneinfo");
	while (fgets(line, sizeof(line), file))
		for (int i = 0; i < 4 && sscanf(line, "%63s %ld", name, &value) == 2; i++)
			pages -= strcmp(name, names[i]) ? 0 : value;
	fclose(file);
	return pages * getpagesize() / 1024;
}

static int exchange(struct queue *queue)
{
	submit(queue, SQE_LEN);
	return await(queue, PATIENCE);
}

static void connect_host(void)
{
	int host = number(1) % HOSTS, depths[] = { ADMIN_DEPTH, number(5) };
	int controller = NEW_CONTROLLER, outcome = 0;
	/* A host with shallow queues stays small. */
	size_t data_len = depths[1] && depths[1] < 16 ? 4096 : DATA_LEN;

	for (int i = 0; i < 2 && depths[i] && !outcome; i++) {
		struct request request = usual(i, depths[i]);
		struct queue *queue = &queues[host][i];

		close_queue(queue);
		prepare_queue(queue, words[2], words[3], i, depths[i]);
		outcome = open_queue(queue, conn_param(&request),
				     i || !depths[1] ? data_len : 4096);
		if (outcome) {
			printf("rejected %d\n", outcome);
			return;
		}
		connect_command(queue, words[4], host, controller, 0);
		outcome = exchange(queue);
		if (i || outcome)
			break;
		controller = get(queue->cqe, 2);
		enable_command(queue);
		outcome = exchange(queue);
	}
	print_outcome(outcome);
}

static void storm(int total)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct queue *all = calloc(total, sizeof(*all));
	int failed = 0;

	for (int i = 0; i < total; i++) {
		char **path = words + 2 + 2 * (i / 17 % (count / 2 - 1));

		prepare_queue(&all[i], path[0], path[1], i % 17, 4);
		must(!rdma_migrate_id(all[i].id, channel), "rdma_migrate_id");
	}
	for (int i = 0; i < total; i++) {
		struct request request = usual(all[i].number, 8);
		struct rdma_conn_param param = conn_param(&request);

		must(!rdma_connect(all[i].id, &param), "rdma_connect");
	}
	for (int i = 0; i < total; i++)
		failed += next_event(channel, DEADLINE_MS).type != RDMA_CM_EVENT_ESTABLISHED;
	for (int i = 0; i < total; i++)
		close_queue(&all[i]);
	free(all);
	printf("%d\n", failed);
}

static void send_commands(struct queue *queue)
{
	must(count > 6 && number(6) <= queue->data_len, "a command's length");
	for (unsigned long i = 0; i < number(3); i++) {
		unsigned char *sqe = command(queue, number(4), number(6));

		put(sqe + 4, number(5), 4);
		for (int dword = 0; dword < 6; dword++)
			put(sqe + 40 + 4 * dword, number(7 + dword), 4);
		submit(queue, words[6][0] == '+' ? put_in_capsule(queue) : SQE_LEN);
	}
	puts("ok");
}

static void await_all(struct queue *queue)
{
	int outcome = 0;

	for (unsigned long i = 0; i < number(3) && !outcome; i++)
		outcome = await(queue, number(4));
	print_outcome(outcome);
}

static void reads(struct queue *queue)
{
	unsigned long total = number(3), sent = 0, disordered = 0;
	long head = get(queue->cqe + 8, 2), peak = 0;
	unsigned int seed = 1;

	for (unsigned long done = 0; done < total; done++) {
		for (; sent < total && sent - done < queue->depth - 1; sent++) {
			size_t len = number(rand_r(&seed) % 100 < number(7) ? 6 : 5);
			unsigned char *sqe = command(queue, 0x02, len);

			put(sqe + 4, number(4), 4);
			put(sqe + 48, len / BLOCK - 1, 2);
			submit(queue, SQE_LEN);
		}
		must(!await(queue, PATIENCE), "a read");
		disordered += get(queue->cqe + 8, 2) != (head + 1) % queue->depth;
		head = get(queue->cqe + 8, 2);
		if (done % 64 == 0) {
			long now = kernel_kib();

			peak = now > peak ? now : peak;
		}
	}
	printf("%lu %ld\n", disordered, peak);
}

/* No two pages of it are alike. */
static unsigned char pattern(unsigned long seed, size_t at)
{
	return seed + at + at / 251 + at / 4096 * 7;
}

static unsigned long use_data(struct queue *queue)
{
	unsigned long first = number(3), second = number(4), result = 0;

	if (says(2, "fill"))
		memset(queue->data, first, queue->data_len);
	else if (says(2, "put"))
		put(queue->data + first, second, 8);
	else if (says(2, "get"))
		result = get(queue->data + first, second);
	else if (says(2, "nonzero"))
		for (size_t at = first; at < second; at++)
			result += queue->data[at] != 0;
	else if (says(2, "pattern"))
		for (size_t at = 0; at < second; at++)
			queue->data[at] = pattern(first, at);
	else if (says(2, "check"))
		for (size_t at = 0; at < second; at++)
			result += queue->data[at] != pattern(first, at);
	else
		errx(2, "no such command");
	return result;
}

static void run(void)
{
	struct queue *both = queues[number(0) % HOSTS], *queue = &both[says(1, "io")];

	if (says(0, "connect") && count == 6) {
		connect_host();
	} else if (says(0, "storm") && count >= 4) {
		storm(number(1));
	} else if (says(0, "memory")) {
		printf("%ld\n", kernel_kib());
	} else if (says(2, "leave")) {
		close_queue(both);
		close_queue(both + 1);
		puts("ok");
	} else if (!queue->mr) {
		errx(2, "no such queue");
	} else if (says(2, "send")) {
		send_commands(queue);
	} else if (says(2, "await")) {
		await_all(queue);
	} else if (says(2, "reads")) {
		reads(queue);
	} else {
		printf("%lu\n", use_data(queue));
	}
}

int main(void)
{
	char line[1024];

	setlinebuf(stdout);
	while (fgets(line, sizeof(line), stdin)) {
		count = 0;
		for (char *at = strtok(line, "\n "); at && count < 16; at = strtok(NULL, "\n "))
			words[count++] = at;
		run();
	}
	return 0;
}
