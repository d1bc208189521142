// SPDX-License-Identifier: GPL-2.0
/*
 * rds_gids FROM TO
 *
 * Sends one RDS datagram between two local IPv4 addresses, and then prints
 * "SOURCE DESTINATION SGID DGID" for each RDS connection that uses RDMA.
 */
#include <arpa/inet.h>
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include <linux/rds.h>

#define PORT 4000
#define DEADLINE_MS 30000

static int bound_socket(const char *text, struct sockaddr_in *addr)
{
	int transport = RDS_TRANS_IB;
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);

	*addr = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(PORT) };
	if (inet_pton(AF_INET, text, &addr->sin_addr) != 1)
		errx(2, "%s is not an IPv4 address", text);
	if (fd < 0 || setsockopt(fd, SOL_RDS, SO_RDS_TRANSPORT, &transport, sizeof(transport)))
		err(1, "RDS socket");
	if (bind(fd, (struct sockaddr *)addr, sizeof(*addr)))
		err(1, "bind to %s", text);
	return fd;
}

static void print_address(int family, const void *addr, char end)
{
	char text[INET6_ADDRSTRLEN];

	printf("%s%c", inet_ntop(family, addr, text, sizeof(text)), end);
}

int main(int argc, char **argv)
{
	struct rds_info_rdma_connection info[8];
	struct pollfd receiver = { .events = POLLIN };
	static const char message[] = "over RDMA";
	socklen_t size = sizeof(info);
	char got[sizeof(message)];
	struct sockaddr_in from, to;
	int sender;

	if (argc != 3)
		errx(2, "usage: rds_gids FROM TO");
	sender = bound_socket(argv[1], &from);
	receiver.fd = bound_socket(argv[2], &to);

	if (sendto(sender, message, sizeof(message), 0, (struct sockaddr *)&to, sizeof(to)) < 0)
		err(1, "send");
	if (poll(&receiver, 1, DEADLINE_MS) != 1)
		errx(1, "the datagram did not arrive");
	if (recv(receiver.fd, got, sizeof(got), 0) != sizeof(got) || strcmp(got, message))
		errx(1, "the datagram arrived damaged");

	if (getsockopt(sender, SOL_RDS, RDS_INFO_IB_CONNECTIONS, info, &size) < 0)
		err(1, "RDS_INFO_IB_CONNECTIONS");
	for (size_t i = 0; i < size / sizeof(*info); i++) {
		print_address(AF_INET, &info[i].src_addr, ' ');
		print_address(AF_INET, &info[i].dst_addr, ' ');
		print_address(AF_INET6, info[i].src_gid, ' ');
		print_address(AF_INET6, info[i].dst_gid, '\n');
	}
	return 0;
}
