// SPDX-License-Identifier: GPL-2.0
/*
 * Loads and unloads rdma_cm_rs with less of a gap than two processes leave.
 *
 * usage: gid_unload FILE.ko LINK CYCLES
 *
 * Just before each unload it changes LINK's MAC, on which ib_core deletes and
 * adds all of the link's GIDs, so that work and RCU callbacks are pending. Every
 * other cycle also holds the debugfs files open across the unload.
 */

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/module.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FILES 7
static const char * const names[FILES] = {
	"gids", "history", "pins", "stats", "references", "connections", "connection_history",
};

static void change_mac(int sock, const char *link, int cycle)
{
	struct ifreq request = { .ifr_hwaddr = { ARPHRD_ETHER, { 2, 0, 0, 0, 1, cycle } } };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", link);
	if (ioctl(sock, SIOCSIFHWADDR, &request))
		err(1, "changing the MAC of %s", link);
}

static void settle(void)
{
	int fd = open("/sys/kernel/debug/rdma_rs_settle", O_WRONLY);

	if (fd < 0 || write(fd, "1", 1) < 0)
		err(1, "settling");
	close(fd);
}

static void open_files(int *files)
{
	char path[64], byte;

	for (size_t i = 0; i < FILES; i++) {
		snprintf(path, sizeof(path), "/sys/kernel/debug/rdma_cm_rs/%s", names[i]);
		files[i] = open(path, O_RDONLY);
		if (files[i] < 0 || read(files[i], &byte, 1) != 1)
			err(1, "%s", path);
	}
}

/* What a read gives is up to debugfs, but it must not reach the unloaded module. */
static void use_and_close(int *files)
{
	char text[4096];

	for (size_t i = 0; i < FILES; i++) {
		lseek(files[i], 0, SEEK_SET);
		if (read(files[i], text, sizeof(text)) < 0 && errno != EIO)
			err(1, "reading %s", names[i]);
		close(files[i]);
	}
}

static int unload(void)
{
	return syscall(SYS_delete_module, "rdma_cm_rs", O_NONBLOCK);
}

int main(int argc, char **argv)
{
	int sock = socket(AF_INET, SOCK_DGRAM, 0), files[FILES], module, flags, busy;

	if (argc != 4)
		errx(2, "usage: gid_unload FILE.ko LINK CYCLES");
	flags = strcmp(strrchr(argv[1], '.') ?: "", ".ko") ? MODULE_INIT_COMPRESSED_FILE : 0;

	for (int cycle = 0; cycle < atoi(argv[3]); cycle++) {
		module = open(argv[1], O_RDONLY);
		if (module < 0 || syscall(SYS_finit_module, module, "", flags))
			err(1, "loading %s", argv[1]);
		close(module);
		if (cycle % 2)
			open_files(files);

		change_mac(sock, argv[2], cycle);
		if (cycle % 3)
			settle();
		busy = unload();
		if (busy && (errno != EWOULDBLOCK || !(cycle % 2)))
			err(1, "unloading");

		/* An open file may keep the module in, but only until it is closed. */
		if (cycle % 2)
			use_and_close(files);
		if (busy && unload())
			err(1, "unloading after closing the files");
	}
	return 0;
}
