// SPDX-License-Identifier: GPL-2.0
/*
 * gid_fuzz SEED COUNT SECRET WORD...
 *
 * Puts random questions to /dev/rdma_gid, made of its keys, the WORDs and noise. Each answer must
 * be well formed and must not have SECRET in it. Prints how many there were of each kind.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/peer.h"

#define LONGEST_QUESTION 4096

static const char * const keys[] = {
	"to", "to", "netdev", "vrf", "dev", "dev", "exact", "not-dev", "not-exact", "port",
};

static const char * const oddities[] = {
	"", "=", "-", "0", "1", "1", "+1", "-1", "4294967295", "4294967296", "::", "0.0.0.0", "::1",
	"127.0.0.1", "255.255.255.255", "224.0.0.1", "ff02::1", "fe80::9", "fec0::9", "lo", "r",
};

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static size_t make_question(char *text, char **words, int count)
{
	int fields = random() % 50 ? random() % 4 : random() % 600;
	size_t len = 0;

	while (fields-- && len < 2 * LONGEST_QUESTION)
		len += 1 + sprintf(text + len, "%s=%.100s", keys[random() % COUNT(keys)],
				   random() % 3 ? words[random() % count] :
						  oddities[random() % COUNT(oddities)]);
	while (len && random() % 4 == 0)
		text[random() % len] = random() % 2 ? random() : 0;
	return len && random() % 16 == 0 ? random() % len : len;
}

/* Writes it in pieces. Only a question that is too long is refused. */
static bool put(int fd, const char *text, size_t len)
{
	for (size_t at = 0, piece; at < len; at += piece) {
		piece = random() % 4 ? len - at : 1 + random() % (len - at);
		if (at + piece > LONGEST_QUESTION) {
			must(write(fd, text + at, piece) < 0 && errno == E2BIG, "a long question");
			return false;
		}
		must(write(fd, text + at, piece) == piece, "write");
	}
	return true;
}

static void get(int fd, char *text, size_t room)
{
	ssize_t got;

	do {
		must(room > 512, "a long answer");
		got = read(fd, text, 1 + random() % 512);
		must(got >= 0, "read");
		text += got;
		room -= got;
	} while (got);
	*text = 0;
}

/* Returns the last line, once each has been found to have the right number of words. */
static const char *check(char *answer)
{
	static const struct { const char *start; int spaces; } kinds[] = {
		{ "refused ", 1 }, { "term ", 1 }, { "route ", 2 }, { "port ", 3 },
		{ "entry ", 10 }, { "outcome ", 3 },
	};
	const char *last = "";

	for (char *line = strsep(&answer, "\n"); answer; line = strsep(&answer, "\n")) {
		int spaces = 0, wanted = -1;

		for (char *it = line; *it; it++)
			spaces += *it == ' ';
		for (int i = 0; i < COUNT(kinds); i++)
			if (!strncmp(line, kinds[i].start, strlen(kinds[i].start)))
				wanted = kinds[i].spaces;
		if (spaces != wanted)
			errx(1, "a bad line: %s", line);
		last = line;
	}
	return last;
}

int main(int argc, char **argv)
{
	static char question[3 * LONGEST_QUESTION], answer[1 << 20];
	int chosen = 0, unusable = 0, refused = 0, overlong = 0;

	if (argc < 5)
		errx(2, "see the top of gid_fuzz.c for the usage");
	srandom(atoi(argv[1]));
	for (int round = atoi(argv[2]); round--;) {
		int fd = open("/dev/rdma_gid", O_RDWR);
		const char *last;

		must(fd >= 0, "/dev/rdma_gid");
		overlong += !put(fd, question, make_question(question, argv + 4, argc - 4));
		get(fd, answer, sizeof(answer));
		must(write(fd, "x", 1) < 0 && errno == EBUSY, "a second question");
		close(fd);
		if (strstr(answer, argv[3]))
			errx(1, "the secret is in:\n%s", answer);
		last = check(answer);
		if (!strncmp(last, "refused", 7))
			refused++;
		else if (strncmp(last, "outcome", 7))
			errx(1, "the last line is: %s", last);
		else if (strstr(last, " route ") || strstr(last, " no-destination "))
			chosen++;
		else
			unusable++;
	}
	printf("chosen=%d unusable=%d refused=%d overlong=%d\n", chosen, unusable, refused, overlong);
	return 0;
}
