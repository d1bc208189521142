// SPDX-License-Identifier: GPL-2.0
/*
 * A librdmacm peer for the connection manager's tests.
 *
 *   cm_peer [-u] [-s SOURCE] [-t THEN] connect ADDRESS PORT TEXT...
 *   cm_peer [-u] listen ADDRESS PORT
 *
 * "connect" makes an attempt with each TEXT as private data, prints its outcome as
 * "EVENT status=N len=N data=HEX", and disconnects. -u means UD. THEN is one of:
 *
 *   abandon     destroy the id as soon as the request is sent
 *   refuse      connect without a QP, and reject the response with "no"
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
static const char *then = "";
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

static struct rdma_cm_id *create_id(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	must(channel, "create_event_channel");
	must(!rdma_create_id(channel, &id, NULL, port_space), "create_id");
	return id;
}

static void attempt(struct sockaddr *src, struct sockaddr *dst, const char *text)
{
	struct rdma_conn_param param = { text, strlen(text), .retry_count = 7, .rnr_retry_count = 7 };
	struct rdma_cm_id *id = create_id();
	struct event event = {};

	resolve_route(id, src, dst);
	/* The peer takes a QP number that it has seen before for a stale connection. */
	if (!strcmp(then, "refuse"))
		param.qp_num = 0x800000 | (random() & 0x7fffff);
	else if (port_space == RDMA_PS_TCP)
		create_qp(id);
	must(!rdma_connect(id, &param), "connect");
	if (strcmp(then, "abandon")) {
		event = next_event(id->channel, DEADLINE_MS);
		print_event(&event);
	}
	if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE)
		must(!rdma_reject(id, "no", 2), "reject");
	else if (event.type == RDMA_CM_EVENT_ESTABLISHED && port_space == RDMA_PS_TCP)
		rdma_disconnect(id);
	destroy(id);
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
	int option;

	setlinebuf(stdout);
	srandom(getpid());
	for (int i = 0; i < MAX_DATA; i++)
		alphabet[i] = 'a' + i % 26;

	while ((option = getopt(argc, argv, "us:t:")) != -1) {
		if (option == 'u')
			port_space = RDMA_PS_UDP;
		else if (option == 's')
			src = address(optarg, "0");
		else if (option == 't')
			then = optarg;
		else
			return 2;
	}
	argc -= optind;
	argv += optind;

	if (argc > 3 && !strcmp(argv[0], "connect")) {
		for (int i = 3; i < argc; i++)
			attempt(src, address(argv[1], argv[2]), argv[i]);
	} else if (argc == 3 && !strcmp(argv[0], "listen")) {
		run_server(address(argv[1], argv[2]));
	} else {
		fputs("usage: cm_peer [OPTION...] connect|listen ADDRESS PORT [TEXT...]\n", stderr);
		return 2;
	}
	return 0;
}
