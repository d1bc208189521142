/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The disk that nvme_bad_target.c serves and nvme_victim.c checks.
 */
#ifndef NVME_VICTIM_H
#define NVME_VICTIM_H

#include "nvme_host.h"

#define DISK_LEN	(1 << 20)
/* No partition table is looked for at these. */
#define VICTIM		(DISK_LEN / 4)
#define BYSTANDER	(DISK_LEN / 2)
#define TRIGGER		(DISK_LEN / 4 * 3)
/* It is too long for a capsule, and ends within a page. */
#define IO_LEN		6144
#define PAGE		4096
#define LONGEST		(32 * PAGE)

static inline void fill(unsigned char *buffer, size_t offset, size_t len, int generation)
{
	for (size_t i = 0; i < len; i += 4)
		put(buffer + i, generation << 24 | (offset + i), 4);
}

#endif
