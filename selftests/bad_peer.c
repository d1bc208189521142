// SPDX-License-Identifier: GPL-2.0
/*
 * bad_peer ADDRESS PORT MODE [ARGUMENT...]
 *
 * A librdmacm peer with no manners. ADDRESS is IPv4. The modes:
 *
 *   send HEX         connect with these bytes; print the answer and its data
 *   lengths MIN MAX  connect with MIN to MAX patterned bytes; for each, print how
 *                    many come back in the reject
 *   vanish STEP N    N times, go away after "request", "response" (RoCE only)
 *                    or "established"
 *   truncate         over plain TCP, send each prefix of an MPA request, then reset
 *   abandon          over plain TCP, listen, connect, and close without accepting
 *   burst N R        connect N times at once; say when R have been rejected, and wait
 *   stay             connect, and print each event until the other side ends it
 *   flood            connect and leave, over and over
 *   serve            listen; a request's first byte says what to do with it and
 *                    its second with how much data: (a)ccept, (r)eject,
 *                    (d)estroy, accept and (v)anish, or stay (s)ilent
 */
#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "lib/peer.h"

static struct sockaddr_in address = { .sin_family = AF_INET };
static struct rdma_event_channel *channel;
static uint8_t pattern[UINT8_MAX];

/* RoCE ids get no QP, which leaves each step of the handshake to us. */
static void give_qp(struct rdma_cm_id *id)
{
	if (id->verbs->device->transport_type == IBV_TRANSPORT_IWARP)
		create_qp(id);
}

static struct rdma_conn_param parameters(const void *data, uint8_t len)
{
	static uint32_t serial;

	/* ib_cm takes a QP number that it has seen lately for a stale connection. */
	return (struct rdma_conn_param){
		.private_data = len ? data : NULL,
		.private_data_len = len,
		.qp_num = (getpid() * 4096 + serial++) % 0xf00000 + 0x10000,
	};
}

static struct rdma_cm_id *resolve(void)
{
	struct rdma_cm_id *id;

	must(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	resolve_route(id, NULL, (struct sockaddr *)&address);
	give_qp(id);
	return id;
}

static int try_connect(struct rdma_cm_id *id, const void *data, uint8_t len)
{
	struct rdma_conn_param param = parameters(data, len);

	return rdma_connect(id, &param);
}

static struct rdma_cm_id *request(const void *data, uint8_t len)
{
	struct rdma_cm_id *id = resolve();

	if (try_connect(id, data, len))
		err(1, "rdma_connect with %d bytes", len);
	return id;
}

static void send_hex(const char *hex)
{
	uint8_t data[UINT8_MAX], len = 0;
	struct event event;

	for (; len < UINT8_MAX && sscanf(hex, "%2hhx", &data[len]) == 1; len++)
		hex += strnlen(hex, 2);
	request(data, len);
	event = next_event(channel, DEADLINE_MS);
	printf("%s %d ", name_of(&event), event.status);
	print_data(&event);
}

static void lengths(int min, int max)
{
	for (int len = min; len <= max; len++) {
		struct rdma_cm_id *id = request(pattern, len);
		struct event event = next_event(channel, DEADLINE_MS);
		int same = 0;

		if (event.type != RDMA_CM_EVENT_REJECTED)
			errx(1, "%d bytes: %s (%d)", len, name_of(&event), event.status);
		while (same < event.len && event.data[same] == pattern[same])
			same++;
		for (int i = same; i < event.len; i++)
			if (event.data[i])
				errx(1, "%d bytes: byte %d of the reject is not ours", len, i);
		printf("%d%c", same, len < max ? ' ' : '\n');
		destroy(id);
	}
}

static void vanish(const char *step, int count)
{
	while (count--) {
		struct rdma_cm_id *id = request(NULL, 0);

		if (strcmp(step, "request"))
			expect(channel, id->qp ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE);
		if (!strcmp(step, "established") && !id->qp && rdma_establish(id))
			err(1, "rdma_establish");
		destroy(id);
	}
}

static void truncate_mpa(void)
{
	/* The key, no flags, revision 1, and four bytes of private data. */
	static const char frame[] = "MPA ID Req Frame\0\1\0\4data";
	const struct linger reset = { .l_onoff = 1 };
	int fds[sizeof(frame)];
	char reply;

	for (size_t len = 0; len < sizeof(frame); len++) {
		fds[len] = socket(AF_INET, SOCK_STREAM, 0);
		if (connect(fds[len], (struct sockaddr *)&address, sizeof(address)) ||
		    write(fds[len], frame, len) < 0 ||
		    setsockopt(fds[len], SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)))
			err(1, "sending %zu bytes", len);
	}

	/*
	 * siw closes its listener if a socket ends before it has accepted that socket.
	 * It accepts in order, so an answer to the whole frame shows that it has them all.
	 */
	if (read(fds[sizeof(frame) - 1], &reply, 1) != 1)
		errx(1, "the whole request got no answer");
	for (size_t len = 0; len < sizeof(frame); len++)
		close(fds[len]);
}

static void abandon(void)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
	struct pollfd waiting = { .fd = listener, .events = POLLIN };

	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 1) ||
	    connect(client, (struct sockaddr *)&address, sizeof(address)) ||
	    poll(&waiting, 1, DEADLINE_MS) != 1)
		err(1, "connecting to ourselves");
	close(listener);
}

static void burst(int count, int rejects)
{
	struct rdma_cm_id **ids = calloc(count, sizeof(*ids));
	struct rlimit files;

	/* Each QP brings two completion channels. */
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);

	if (!ids)
		err(1, "calloc");
	for (int i = 0; i < count; i++) {
		ids[i] = resolve();
		puts("resolved");
	}
	for (int i = 0; i < count; i++)
		if (try_connect(ids[i], NULL, 0))
			err(1, "rdma_connect");
	while (rejects--) {
		expect(channel, RDMA_CM_EVENT_REJECTED);
		puts("answered");
	}
	puts("rejected");
	pause();
}

static void stay(void)
{
	struct rdma_cm_id *id = request(NULL, 0);
	struct event event;

	do {
		event = next_event(channel, DEADLINE_MS);
		if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
			/* If this fails, the next event says why. */
			rdma_establish(id);
			event.type = RDMA_CM_EVENT_ESTABLISHED;
		}
		puts(name_of(&event));
	} while (event.type == RDMA_CM_EVENT_ESTABLISHED);
}

static void flood(void)
{
	for (unsigned int i = 0;; i++) {
		struct pollfd answer = { .fd = channel->fd, .events = POLLIN };
		struct rdma_cm_id *id = resolve();

		/* The listener may be gone at any time, so no answer is owed. */
		if (!try_connect(id, pattern, i % 32) && i % 4 && poll(&answer, 1, 100) == 1 &&
		    next_event(channel, 0).type == RDMA_CM_EVENT_CONNECT_RESPONSE && i % 2)
			rdma_establish(id);
		destroy(id);
	}
}

static void answer(const struct event *request)
{
	struct rdma_conn_param param = parameters(pattern, request->data[1]);
	char how = request->data[0];

	if (how == 's')
		return;
	if (how == 'r' && rdma_reject(request->id, param.private_data, param.private_data_len))
		warn("rdma_reject");
	if (how == 'a' || how == 'v') {
		give_qp(request->id);
		if (rdma_accept(request->id, &param))
			warn("rdma_accept");
		else if (how == 'a')
			return;
	}
	destroy(request->id);
}

static void serve(void)
{
	struct rdma_cm_id *listener;

	if (rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) ||
	    rdma_bind_addr(listener, (struct sockaddr *)&address) || rdma_listen(listener, 64))
		err(1, "listening");
	puts("listening");
	for (;;) {
		struct event event = next_event(channel, -1);

		if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
			answer(&event);
		else if (event.type != RDMA_CM_EVENT_ESTABLISHED)
			destroy(event.id);
	}
}

int main(int argc, char **argv)
{
	const char *mode;

	if (argc < 4 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
		errx(2, "usage: bad_peer ADDRESS PORT MODE [ARGUMENT...]");
	address.sin_port = htons(atoi(argv[2]));
	mode = argv[3];
	argc -= 4;
	argv += 4;

	setlinebuf(stdout);
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = i + 1;
	channel = rdma_create_event_channel();
	if (!channel)
		err(1, "rdma_create_event_channel");

	if (!strcmp(mode, "send") && argc == 1)
		send_hex(argv[0]);
	else if (!strcmp(mode, "lengths") && argc == 2)
		lengths(atoi(argv[0]), atoi(argv[1]));
	else if (!strcmp(mode, "vanish") && argc == 2)
		vanish(argv[0], atoi(argv[1]));
	else if (!strcmp(mode, "truncate") && !argc)
		truncate_mpa();
	else if (!strcmp(mode, "abandon") && !argc)
		abandon();
	else if (!strcmp(mode, "burst") && argc == 2)
		burst(atoi(argv[0]), atoi(argv[1]));
	else if (!strcmp(mode, "stay") && !argc)
		stay();
	else if (!strcmp(mode, "flood") && !argc)
		flood();
	else if (!strcmp(mode, "serve") && !argc)
		serve();
	else
		errx(2, "unknown mode, or the wrong arguments for it");
	return 0;
}
