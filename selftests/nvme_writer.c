// SPDX-License-Identifier: GPL-2.0
/*
 * nvme_writer DISK: writes and reads back until SIGTERM, and then reads all once
 * more. It fails on an I/O error, and if a write that was acknowledged is lost.
 *
 * Each thread has its own extents, of 512 bytes to 128 KiB. Every word of one
 * holds its place and how often it has been written.
 */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define THREADS	6
#define EXTENTS	9
#define LONGEST	(512 << (EXTENTS - 1))

static atomic_bool stopped;
static int disk;

static uint64_t word(off_t offset, size_t index, uint32_t generation)
{
	return (uint64_t)generation << 32 | (offset + 8 * index);
}

static void put(uint64_t *buffer, off_t offset, ssize_t len, uint32_t generation)
{
	for (size_t i = 0; i < len / 8; i++)
		buffer[i] = word(offset, i, generation);
	if (pwrite(disk, buffer, len, offset) != len)
		err(1, "writing %zd bytes at %lld", len, (long long)offset);
}

static void check(uint64_t *buffer, off_t offset, ssize_t len, uint32_t generation)
{
	if (pread(disk, buffer, len, offset) != len)
		err(1, "reading %zd bytes at %lld", len, (long long)offset);
	for (size_t i = 0; i < len / 8; i++)
		if (buffer[i] != word(offset, i, generation))
			errx(1, "found %#lx, not %#lx", buffer[i], word(offset, i, generation));
}

static void *work(void *number)
{
	uint64_t *buffer = aligned_alloc(4096, LONGEST);
	off_t start = (uintptr_t)number * EXTENTS * LONGEST;
	uint32_t first = getpid() << 16, generation;

	for (generation = first;; generation++) {
		int is_last = stopped && generation != first;

		for (int i = 0; i < EXTENTS; i++) {
			if (generation != first)
				check(buffer, start + i * LONGEST, 512 << i, generation - 1);
			if (!is_last)
				put(buffer, start + i * LONGEST, 512 << i, generation);
		}
		if (is_last)
			return NULL;
	}
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];
	sigset_t term;
	int signal;

	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	sigprocmask(SIG_BLOCK, &term, NULL);
	if (argc != 2)
		errx(2, "usage: nvme_writer DISK");
	disk = open(argv[1], O_RDWR | O_DIRECT);
	if (disk < 0)
		err(1, "%s", argv[1]);

	for (uintptr_t i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], NULL, work, (void *)i))
			errx(1, "cannot start a thread");
	sigwait(&term, &signal);
	stopped = 1;
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
