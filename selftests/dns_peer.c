// SPDX-License-Identifier: GPL-2.0
/*
 * dns_peer OWN_ADDRESS ADDRESS...: a name server for which every name has those
 * IPv4 addresses, and nothing else. It prints a line once it listens.
 */

#include <arpa/inet.h>
#include <arpa/nameser.h>

#include "lib/peer.h"

int main(int argc, char **argv)
{
	/* The question's name, the type, the class, no time to live, and the length. */
	static const unsigned char record[] = { 0xc0, 12, 0, ns_t_a, 0, ns_c_in, 0, 0, 0, 0, 0, 4 };
	struct sockaddr_in at = { .sin_family = AF_INET, .sin_port = htons(NS_DEFAULTPORT) };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	unsigned char message[2 * NS_PACKETSZ];

	must(argc > 2 && argc < 16 && inet_aton(argv[1], &at.sin_addr), "usage");
	must(!bind(fd, (void *)&at, sizeof(at)), "bind");
	puts("listening");
	fflush(stdout);
	for (;;) {
		socklen_t size = sizeof(at);
		ssize_t len = recvfrom(fd, message, NS_PACKETSZ, 0, (void *)&at, &size);
		HEADER *header = (HEADER *)message;
		int answers;

		must(len > NS_HFIXEDSZ + NS_QFIXEDSZ, "a question");
		/* A question ends with its type and its class. */
		answers = message[len - 3] == ns_t_a ? argc - 2 : 0;
		header->qr = 1;
		header->ra = 1;
		header->ancount = htons(answers);
		for (int i = 0; i < answers; i++, len += sizeof(record) + NS_INADDRSZ) {
			memcpy(message + len, record, sizeof(record));
			must(inet_pton(AF_INET, argv[2 + i], message + len + sizeof(record)) == 1,
			     argv[2 + i]);
		}
		must(sendto(fd, message, len, 0, (void *)&at, size) == len, "sendto");
	}
}
