// SPDX-License-Identifier: GPL-2.0
/*
 * A librdmacm peer for the connection manager's tests.
 *
 *   cm_peer [-u] [-s SOURCE] [-c COUNT] [-p] [-t THEN] connect ADDRESS PORT DATA...
 *   cm_peer [-u] listen ADDRESS PORT
 *
 * "connect" makes COUNT attempts with each DATA as private data: text, "hex:"
 * and hex digits, or "len:N" for N bytes of the alphabet. It prints the outcome
 * of each as "EVENT status=N len=N data=HEX", or "connect: ERRNO". With -p the
 * attempts overlap. -u means UD. THEN is what follows:
 *
 *   disconnect  (default) disconnect what was established
 *   wait        print the next event of each established connection
 *   abandon     destroy the id as soon as the request is sent
 *   refuse      connect without a QP, and reject the response with "no"
 *   mute        connect without a QP, leave the response unanswered until the
 *               next event, and print that
 *
 * "listen" prints "listening", and then does what each request's data says:
 * "reject:N[:35]" or "accept:N", with N bytes of the alphabet, or "drop". It
 * prints the rejects of its accepts, and runs until it is killed.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/peer.h"

#define MAX_DATA	255

static enum rdma_port_space port_space = RDMA_PS_TCP;
static const char *then = "disconnect";
static char alphabet[MAX_DATA];

static struct sockaddr *address(const char *host, const char *port)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV }, *result;

	errno = EINVAL;
	must(!getaddrinfo(host, port, &hints, &result), host);
	return result->ai_addr;
}

static void print_event(const struct event *event)
{
	printf("%s status=%d len=%d data=", name_of(event), event->status, event->len);
	print_data(event);
}

static enum rdma_cm_event_type print_next(struct rdma_cm_id *id)
{
	struct event event = next_event(id->channel, DEADLINE_MS);

	print_event(&event);
	return event.type;
}

static void destroy_with_channel(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	destroy(id);
	rdma_destroy_event_channel(channel);
}

static struct rdma_cm_id *create_id(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	must(channel, "create_event_channel");
	must(!rdma_create_id(channel, &id, NULL, port_space), "create_id");
	return id;
}

static int parse_data(const char *text, char *data)
{
	int len = 0;

	if (!strncmp(text, "hex:", 4))
		return parse_hex(text + 4, data);
	if (sscanf(text, "len:%d", &len) == 1)
		text = alphabet;
	else
		len = strlen(text);
	errno = EMSGSIZE;
	must(len >= 0 && len <= MAX_DATA, "data");
	memcpy(data, text, len);
	return len;
}

/* Returns NULL if the attempt is over already. */
static struct rdma_cm_id *start(struct sockaddr *src, struct sockaddr *dst, const char *text)
{
	struct rdma_conn_param param = { .retry_count = 7, .rnr_retry_count = 7 };
	struct rdma_cm_id *id = create_id();
	char data[MAX_DATA];

	resolve_route(id, src, dst);

	/* The peer takes a QP number that it has seen before for a stale connection. */
	if (!strcmp(then, "refuse") || !strcmp(then, "mute"))
		param.qp_num = 0x800000 | (random() & 0x7fffff);
	else if (port_space == RDMA_PS_TCP)
		create_qp(id);
	param.private_data = data;
	param.private_data_len = parse_data(text, data);
	if (rdma_connect(id, &param))
		printf("connect: %s\n", strerrorname_np(errno));
	else if (strcmp(then, "abandon"))
		return id;
	destroy_with_channel(id);
	return NULL;
}

static void finish(struct rdma_cm_id *id)
{
	enum rdma_cm_event_type type;

	if (!id)
		return;
	type = print_next(id);
	if (type == RDMA_CM_EVENT_CONNECT_RESPONSE && !strcmp(then, "refuse")) {
		must(!rdma_reject(id, "no", 2), "reject");
	} else if (type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
		print_next(id);
	} else if (type == RDMA_CM_EVENT_ESTABLISHED && port_space == RDMA_PS_TCP) {
		if (!strcmp(then, "wait"))
			print_next(id);
		rdma_disconnect(id);
	}
	destroy_with_channel(id);
}

static void run_client(struct sockaddr *src, struct sockaddr *dst, char **texts, int count,
		       bool overlap)
{
	struct rdma_cm_id **ids = calloc(count, sizeof(*ids));

	must(ids, "calloc");
	for (; *texts; texts++) {
		for (int i = 0; i < count; i++) {
			ids[i] = start(src, dst, *texts);
			if (!overlap)
				finish(ids[i]);
		}
		for (int i = 0; overlap && i < count; i++)
			finish(ids[i]);
	}
	free(ids);
}

/* Returns whether the id is still needed. */
static bool answer(struct rdma_cm_id *id, const char *order)
{
	struct rdma_conn_param param = { .private_data = alphabet, .rnr_retry_count = 7 };
	unsigned char len, reason = 0;

	if (sscanf(order, "accept:%hhu", &param.private_data_len) == 1) {
		create_qp(id);
		if (!rdma_accept(id, &param))
			return port_space == RDMA_PS_TCP;
		printf("accept: %s\n", strerrorname_np(errno));
	} else if (sscanf(order, "reject:%hhu:%hhu", &len, &reason) >= 1) {
		if ((reason == 35 ? rdma_reject_ece : rdma_reject)(id, alphabet, len))
			printf("reject: %s\n", strerrorname_np(errno));
	}
	return false;
}

static void run_server(struct sockaddr *addr)
{
	struct rdma_cm_id *listener = create_id();

	must(!rdma_bind_addr(listener, addr), "bind_addr");
	must(!rdma_listen(listener, 128), "listen");
	puts("listening");

	for (;;) {
		struct event event = next_event(listener->channel, -1);
		bool keep = event.id == listener;

		if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
			keep = answer(event.id, (char *)event.data);
		else if (event.type == RDMA_CM_EVENT_ESTABLISHED)
			keep = true;
		else if (event.type == RDMA_CM_EVENT_REJECTED)
			print_event(&event);
		if (!keep)
			destroy(event.id);
	}
}

int main(int argc, char **argv)
{
	struct sockaddr *src = NULL;
	bool overlap = false;
	int option, count = 1;

	setlinebuf(stdout);
	srandom(getpid());
	for (int i = 0; i < MAX_DATA; i++)
		alphabet[i] = 'a' + i % 26;

	while ((option = getopt(argc, argv, "us:c:pt:")) != -1) {
		if (option == 'u')
			port_space = RDMA_PS_UDP;
		else if (option == 's')
			src = address(optarg, "0");
		else if (option == 'c')
			count = atoi(optarg);
		else if (option == 'p')
			overlap = true;
		else if (option == 't')
			then = optarg;
		else
			return 2;
	}
	argc -= optind;
	argv += optind;

	if (argc > 3 && !strcmp(argv[0], "connect") && count > 0) {
		run_client(src, address(argv[1], argv[2]), argv + 3, count, overlap);
	} else if (argc == 3 && !strcmp(argv[0], "listen")) {
		run_server(address(argv[1], argv[2]));
	} else {
		fputs("usage: cm_peer [OPTION...] connect|listen ADDRESS PORT [DATA...]\n", stderr);
		return 2;
	}
	return 0;
}
