// SPDX-License-Identifier: GPL-2.0
/*
 * siw_faults ADDRESS MODE [ARGUMENT]
 *
 * Reproduces the faults that patches/siw mends. ADDRESS is an IPv4 address of this
 * host that has a siw device. Without the patches, this can stop the kernel.
 *
 *   health-check     TCP peers leave before siw has accepted them
 *   no-request       one TCP peer leaves within its request, and one sends none
 *   stall            a TCP peer wakes siw, and gives it nothing to read
 *   silent COMMAND   COMMAND removes the device while a TCP peer has sent nothing
 *   reject LENGTH    siw rejects its own client with that many bytes
 *   reply NAME       a TCP server gives one of the malformed `replies` below
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/peer.h"

#define PORT		7471
#define MPA_REJECT	0x20
#define MPA_ENHANCED	0x10

struct mpa_frame {
	char key[16];
	uint8_t flags, revision;
	uint16_t length;
	uint8_t data[8];
};

/* An enhanced frame's private data starts with four bytes of MPA's own. */
static const struct reply {
	const char *name;
	uint8_t flags;
	uint16_t announced, sent;
} replies[] = {
	{ "short-reject", MPA_REJECT, 1, 1 },
	{ "short-accept", 0, 1, 1 },
	{ "empty-accept", 0, 0, 0 },
	{ "overlong", MPA_REJECT, 1000, 0 },
	{ "unfinished", MPA_REJECT, 100, 8 },
	{}
};

static struct sockaddr_in address = { .sin_family = AF_INET };

static struct rdma_cm_id *new_id(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	must(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	return id;
}

static struct rdma_cm_id *rdma_listener(void)
{
	struct rdma_cm_id *id = new_id();

	must(!rdma_bind_addr(id, (struct sockaddr *)&address) && !rdma_listen(id, 8), "listening");
	return id;
}

static struct rdma_cm_id *rdma_client(void)
{
	struct rdma_cm_id *id = new_id();

	resolve_route(id, NULL, (struct sockaddr *)&address);
	create_qp(id);
	must(!rdma_connect(id, NULL), "rdma_connect");
	return id;
}

static int tcp_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	must(fd >= 0, "socket");
	return fd;
}

static void set_option(int fd, int level, int option, int value)
{
	must(!setsockopt(fd, level, option, &value, sizeof(value)), "setsockopt");
}

static int tcp_connect(int fd)
{
	must(!connect(fd, (struct sockaddr *)&address, sizeof(address)), "connecting to siw");
	return fd;
}

static void send_frame(int fd, const char *key, uint8_t flags, uint16_t announced, uint16_t sent)
{
	struct mpa_frame frame = {
		.flags = MPA_ENHANCED | flags, .revision = 2, .length = htons(announced),
	};
	ssize_t size = offsetof(struct mpa_frame, data) + sent;

	memcpy(frame.key, key, sizeof(frame.key));
	must(write(fd, &frame, size) == size, "write");
}

static void expect_close(int fd)
{
	struct pollfd ready = { .fd = fd, .events = POLLIN };
	ssize_t got;
	char byte;

	if (poll(&ready, 1, DEADLINE_MS) != 1)
		errx(1, "siw kept the peer");
	got = read(fd, &byte, 1);
	if (got > 0 || (got < 0 && errno != ECONNRESET))
		errx(1, "siw did not close the connection");
	close(fd);
}

static struct rdma_cm_id *next_request(struct rdma_cm_id *listener)
{
	struct event event = next_event(listener->channel, DEADLINE_MS);

	if (event.type != RDMA_CM_EVENT_CONNECT_REQUEST)
		errx(1, "%s instead of a request", name_of(&event));
	return event.id;
}

/* siw accepts in order, so this also shows that it has accepted all earlier peers. */
static void expect_service(struct rdma_cm_id *listener)
{
	int fd = tcp_connect(tcp_socket());

	send_frame(fd, "MPA ID Req Frame", 0, 4, 4);
	destroy(next_request(listener));
	close(fd);
}

static void health_check(void)
{
	struct rdma_cm_id *listener = rdma_listener();

	for (int reset = 0; reset < 2; reset++) {
		int fd = tcp_socket();

		/* The handshake's last ACK waits for the FIN, so that siw cannot accept between. */
		set_option(fd, IPPROTO_TCP, TCP_QUICKACK, 0);
		must(!shutdown(tcp_connect(fd), SHUT_WR), "shutdown");
		if (reset) {
			struct linger now = { .l_onoff = 1 };

			must(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &now, sizeof(now)), "SO_LINGER");
			close(fd);
		} else {
			expect_close(fd);
		}
		expect_service(listener);
	}
	destroy(listener);
}

static void no_request(void)
{
	struct rdma_cm_id *listener = rdma_listener();
	int silent = tcp_connect(tcp_socket()), leaving = tcp_connect(tcp_socket());

	send_frame(leaving, "MPA ID Req Frame", 0, 8, 4);
	expect_service(listener);
	must(!shutdown(leaving, SHUT_WR), "shutdown");
	expect_close(leaving);
	expect_close(silent);
	destroy(listener);
}

/* An urgent byte does for certain what two segments of a header do in a race. */
static void stall(void)
{
	struct rdma_cm_id *listener = rdma_listener();
	int fd = tcp_connect(tcp_socket());

	expect_service(listener);
	must(send(fd, "M", 1, MSG_OOB) == 1, "send");
	expect_service(listener);
	close(fd);
	destroy(listener);
}

/* A siw device cannot go while a process has it open, so a child listens. */
static void silent(const char *command)
{
	int fd = tcp_socket(), status;
	pid_t child = fork();

	if (!child) {
		struct rdma_cm_id *listener = rdma_listener();

		tcp_connect(fd);
		expect_service(listener);
		exit(0);
	}
	must(child > 0 && waitpid(child, &status, 0) == child, "fork");
	if (status || system(command))
		errx(1, "the listener or the command failed");
	expect_close(fd);
}

static void expect_failure_without_data(struct rdma_cm_id *client)
{
	struct event event = next_event(client->channel, DEADLINE_MS);

	if (event.len ||
	    (event.type != RDMA_CM_EVENT_REJECTED && event.type != RDMA_CM_EVENT_CONNECT_ERROR))
		errx(1, "%s with %d bytes", name_of(&event), event.len);
	destroy(client);
}

/* With 252 bytes or more, the length in siw's own frame wraps. */
static void reject(uint8_t length)
{
	struct rdma_cm_id *listener = rdma_listener(), *client = rdma_client();
	static const char data[UINT8_MAX];

	must(!rdma_reject(next_request(listener), data, length), "rdma_reject");
	expect_failure_without_data(client);
}

static void reply(const char *name)
{
	const struct reply *reply = replies;
	int listener = tcp_socket(), fd;
	struct mpa_frame request;
	struct rdma_cm_id *client;

	while (strcmp(reply->name, name))
		if (!(++reply)->name)
			errx(2, "%s is not in the table", name);
	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	must(!bind(listener, (struct sockaddr *)&address, sizeof(address)) && !listen(listener, 1),
	     "listening");
	client = rdma_client();
	fd = accept(listener, NULL, NULL);
	must(read(fd, &request, sizeof(request)) > 0, "reading the request");
	send_frame(fd, "MPA ID Rep Frame", reply->flags, reply->announced, reply->sent);
	if (reply->sent && reply->sent < reply->announced)
		close(fd);
	expect_failure_without_data(client);
}

int main(int argc, char **argv)
{
	if (argc < 3 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
		errx(2, "usage: siw_faults ADDRESS MODE [ARGUMENT]");
	address.sin_port = htons(PORT);

	if (!strcmp(argv[2], "health-check") && argc == 3)
		health_check();
	else if (!strcmp(argv[2], "no-request") && argc == 3)
		no_request();
	else if (!strcmp(argv[2], "stall") && argc == 3)
		stall();
	else if (!strcmp(argv[2], "silent") && argc == 4)
		silent(argv[3]);
	else if (!strcmp(argv[2], "reject") && argc == 4)
		reject(atoi(argv[3]));
	else if (!strcmp(argv[2], "reply") && argc == 4)
		reply(argv[3]);
	else
		errx(2, "unknown mode, or the wrong arguments for it");
	return 0;
}
