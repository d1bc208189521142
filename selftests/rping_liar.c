// SPDX-License-Identifier: GPL-2.0
/*
 * rping_liar ADDRESS: serves one client as `rping -s` does, but changes the last
 * letter of the second string that it writes back.
 */

#include <endian.h>
#include <err.h>
#include <string.h>
#include <rdma/rdma_verbs.h>

struct advert {
	__be64 address;
	__be32 key;
	__be32 size;
};

static struct {
	struct advert advert;
	char string[4096];
} memory;

static void must(int failed, const char *what)
{
	if (failed)
		err(1, "%s", what);
}

static void await_send(struct rdma_cm_id *id)
{
	struct ibv_wc wc;

	must(rdma_get_send_comp(id, &wc) != 1 || wc.status, "a send");
}

/* Reads or writes what the client names next, and tells it to go ahead. */
static void serve(struct rdma_cm_id *id, struct ibv_mr *mr, typeof(rdma_post_read) *post)
{
	struct advert *advert = &memory.advert;
	struct ibv_wc wc;

	must(rdma_get_recv_comp(id, &wc) != 1 || wc.status, "a receive");
	must(post(id, NULL, memory.string, be32toh(advert->size), mr, 0, be64toh(advert->address),
		  be32toh(advert->key)), "a transfer");
	await_send(id);
	must(rdma_post_recv(id, NULL, advert, sizeof(*advert), mr), "rdma_post_recv");
	must(rdma_post_send(id, NULL, memory.string, sizeof(*advert), mr, 0), "rdma_post_send");
	await_send(id);
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_cm_id *listener, *id;
	struct rdma_addrinfo *address;
	struct ibv_mr *mr;

	if (argc != 2)
		errx(2, "usage: rping_liar ADDRESS");
	must(rdma_getaddrinfo(argv[1], "7174", &hints, &address), "rdma_getaddrinfo");
	must(rdma_create_ep(&listener, address, NULL, &attr), "rdma_create_ep");
	must(rdma_listen(listener, 1) || rdma_get_request(listener, &id), "listening");
	mr = rdma_reg_msgs(id, &memory, sizeof(memory));
	must(!mr || rdma_post_recv(id, NULL, &memory.advert, sizeof(memory.advert), mr), "set-up");
	must(rdma_accept(id, NULL), "rdma_accept");

	for (int round = 0;; round++) {
		serve(id, mr, rdma_post_read);
		if (round == 1)
			memory.string[strlen(memory.string) - 1] ^= 1;
		serve(id, mr, rdma_post_write);
	}
}
