// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>

/* The name by which the core asks for NVMF_TRTYPE_RDMA when a port is enabled. */
MODULE_ALIAS("nvmet-transport-1");
