// SPDX-License-Identifier: GPL-2.0
/*
 * nvme_victim DISK read|write: the I/O at which nvme_bad_target.c aims its faults. It reads or
 * writes VICTIM beside a read of BYSTANDER, repaints the first buffer once that is over,
 * reads TRIGGER, and prints `waiting`. After SIGUSR1 it checks all of its pages, and
 * that the disk works. It fails on an I/O error and on any wrong byte.
 */

#define _GNU_SOURCE
#include <linux/aio_abi.h>
#include <signal.h>
#include <sys/syscall.h>

#include "lib/nvme_victim.h"

#define PAINT		0xa5

/* The buffers, each between painted pages, and what all those bytes should be. */
static _Alignas(PAGE) unsigned char pages[3][4 * PAGE], model[3][4 * PAGE];
static aio_context_t aio;
static int disk, pending;

static void start_io(int index, int opcode, size_t offset)
{
	struct iocb *list, iocb = {
		.aio_data = index, .aio_lio_opcode = opcode, .aio_fildes = disk,
		.aio_buf = (uintptr_t)pages[index] + PAGE, .aio_nbytes = IO_LEN,
		.aio_offset = offset,
	};

	fill(model[index] + PAGE, offset, IO_LEN, opcode == IOCB_CMD_PWRITE ? 2 : 1);
	if (opcode == IOCB_CMD_PWRITE)
		memcpy(pages[index], model[index], sizeof(*pages));
	list = &iocb;
	must(syscall(SYS_io_submit, aio, 1, &list) == 1, "io_submit");
	pending |= 1 << index;
}

/* Waits for that buffer's I/O if it has any, and compares it and the pages around it. */
static void check_buffer(int index)
{
	struct io_event event;

	while (pending & 1 << index) {
		must(syscall(SYS_io_getevents, aio, 1, 1, &event, NULL) == 1, "io_getevents");
		if (event.res != IO_LEN)
			errx(1, "the I/O of buffer %d gave %d", (int)event.data, (int)event.res);
		pending &= ~(1 << event.data);
	}
	for (int i = 0; i < sizeof(*pages); i++)
		if (pages[index][i] != model[index][i])
			errx(1, "byte %d of buffer %d is %#x, not %#x", i - PAGE, index,
			     pages[index][i], model[index][i]);
}

static void read_back(size_t offset, size_t len, int generation, bool writes)
{
	static _Alignas(PAGE) unsigned char got[LONGEST], want[LONGEST];

	fill(want, offset, len, generation);
	must(!writes || pwrite(disk, want, len, offset) == len, "pwrite");
	must(pread(disk, got, len, offset) == len, "pread");
	if (memcmp(got, want, len))
		errx(1, "the %zu bytes at %zu are wrong", len, offset);
}

static void check(const char *path, bool writes)
{
	sigset_t go_on;
	int number;

	sigemptyset(&go_on);
	sigaddset(&go_on, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go_on, NULL);
	disk = open(path, O_RDWR | O_DIRECT);
	must(disk >= 0 && !syscall(SYS_io_setup, 3, &aio), path);
	memset(pages, PAINT, sizeof(pages));
	memset(model, PAINT, sizeof(model));

	start_io(1, IOCB_CMD_PREAD, BYSTANDER);
	start_io(0, writes ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD, VICTIM);
	check_buffer(0);
	memset(pages[0], PAINT, sizeof(*pages));
	memset(model[0], PAINT, sizeof(*model));
	start_io(2, IOCB_CMD_PREAD, TRIGGER);
	check_buffer(2);
	check_buffer(1);

	puts("waiting");
	sigwait(&go_on, &number);
	read_back(VICTIM, IO_LEN, 1 + writes, false);
	read_back(0, PAGE, 3, true);
	read_back(0, LONGEST, 4, true);
	must(!fsync(disk), "fsync");
	for (int i = 0; i < 3; i++)
		check_buffer(i);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: nvme_victim DISK read|write");
	setlinebuf(stdout);
	check(argv[1], !strcmp(argv[2], "write"));
	return 0;
}
