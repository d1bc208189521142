/* SPDX-License-Identifier: GPL-2.0 */
/* Just enough netlink to change links, addresses and RDMA devices without a process each. */

#ifndef GID_NETLINK_H
#define GID_NETLINK_H

#include <err.h>
#include <errno.h>
#include <linux/netlink.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

struct message {
	struct nlmsghdr header;
	char body[8192];
};

static inline int nl_open(int protocol)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);

	if (fd < 0)
		err(1, "netlink socket");
	return fd;
}

static inline void *nl_end(struct message *m)
{
	return (char *)m + NLMSG_ALIGN(m->header.nlmsg_len);
}

static inline void nl_start(struct message *m, int type, int flags, const void *head, size_t len)
{
	m->header = (struct nlmsghdr){
		.nlmsg_len = NLMSG_LENGTH(len),
		.nlmsg_type = type,
		.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags,
	};
	memset(m->body, 0, 512);
	if (len)
		memcpy(m->body, head, len);
}

static inline struct nlattr *nl_put(struct message *m, int type, const void *data, size_t len)
{
	struct nlattr *attr = nl_end(m);

	attr->nla_type = type;
	attr->nla_len = NLA_HDRLEN + len;
	if (len)
		memcpy(attr + 1, data, len);
	m->header.nlmsg_len = NLMSG_ALIGN(m->header.nlmsg_len) + NLA_ALIGN(attr->nla_len);
	return attr;
}

static inline void nl_put_string(struct message *m, int type, const char *text)
{
	nl_put(m, type, text, strlen(text) + 1);
}

static inline void nl_put_u32(struct message *m, int type, uint32_t value)
{
	nl_put(m, type, &value, sizeof(value));
}

static inline struct nlattr *nl_nest(struct message *m, int type)
{
	return nl_put(m, type, NULL, 0);
}

static inline void nl_nest_end(struct message *m, struct nlattr *nest)
{
	nest->nla_len = (char *)nl_end(m) - (char *)nest;
}

/* Finds an attribute in a reply that has no header of its own. */
static inline const void *nl_attr(const struct nlmsghdr *reply, int type)
{
	const char *at = NLMSG_DATA(reply), *end = (const char *)reply + reply->nlmsg_len;

	while (at + NLA_HDRLEN <= end) {
		const struct nlattr *attr = (const void *)at;

		if (attr->nla_type == type)
			return attr + 1;
		at += NLA_ALIGN(attr->nla_len);
	}
	return NULL;
}

/* Sends @m, shows each reply to @each if given, and returns 0 or a negative errno. */
static inline int nl_talk(int fd, struct message *m,
			  void (*each)(const struct nlmsghdr *, void *), void *context)
{
	if (send(fd, m, m->header.nlmsg_len, 0) < 0)
		err(1, "netlink send");
	for (;;) {
		int len = recv(fd, m, sizeof(*m), 0);
		struct nlmsghdr *reply;

		if (len < 0)
			err(1, "netlink receive");
		for (reply = &m->header; NLMSG_OK(reply, len); reply = NLMSG_NEXT(reply, len)) {
			if (reply->nlmsg_type == NLMSG_DONE)
				return 0;
			if (reply->nlmsg_type == NLMSG_ERROR)
				return ((struct nlmsgerr *)NLMSG_DATA(reply))->error;
			if (each)
				each(reply, context);
		}
	}
}

#endif
