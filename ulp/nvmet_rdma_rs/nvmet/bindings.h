/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/inet.h>
#include <linux/nvme-rdma.h>
#include <nvmet.h>
