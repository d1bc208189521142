// SPDX-License-Identifier: GPL-2.0
/*
 * rdma_hold_connection [-l] ADDRESS PORT
 *
 * Makes one RC connection, or with -l accepts one, and says nothing on it until
 * the peer or the device goes away.
 */

#include <err.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include <rdma/rdma_verbs.h>

int main(int argc, char **argv)
{
	struct ibv_qp_init_attr attr = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *info;
	bool passive = argc == 4 && !strcmp(argv[1], "-l");
	struct rdma_cm_event *event;
	static char buffer[64];
	struct rdma_cm_id *id;
	struct ibv_mr *mr;

	if (argc != 3 + passive)
		errx(2, "usage: %s [-l] ADDRESS PORT", argv[0]);
	hints.ai_flags = passive ? RAI_PASSIVE : 0;
	if (rdma_getaddrinfo(argv[1 + passive], argv[2 + passive], &hints, &info) ||
	    rdma_create_ep(&id, info, NULL, &attr))
		err(1, "endpoint");
	if (passive && (rdma_listen(id, 1) || rdma_get_request(id, &id)))
		err(1, "listen");

	mr = rdma_reg_msgs(id, buffer, sizeof(buffer));
	if (!mr || rdma_post_recv(id, NULL, buffer, sizeof(buffer), mr))
		err(1, "receive");
	if (passive ? rdma_accept(id, NULL) : rdma_connect(id, NULL))
		err(1, "connect");
	/* For siw, ib_uverbs may wait for this process before rdma_cm sends its event. */
	while (!poll(&(struct pollfd){ .fd = id->channel->fd, .events = POLLIN }, 1, 200))
		if (access(id->verbs->device->dev_path, F_OK))
			return 0;
	if (rdma_get_cm_event(id->channel, &event))
		err(1, "event");
	return event->event != RDMA_CM_EVENT_DISCONNECTED &&
	       event->event != RDMA_CM_EVENT_DEVICE_REMOVAL;
}
