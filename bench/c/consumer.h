/* SPDX-License-Identifier: GPL-2.0 */
#ifndef BENCH_CONSUMER_H
#define BENCH_CONSUMER_H

#include <rdma/rdma_cm.h>

s64 time_requests(struct ib_device *device, const char *kind, unsigned int count);

int open_connections(struct sockaddr *address, unsigned int count);
void close_connections(void);

#endif /* BENCH_CONSUMER_H */
