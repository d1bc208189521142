/* SPDX-License-Identifier: GPL-2.0 */
/*
 * One question can be put to ib_core, to the C entry points or to the Rust API,
 * and all three answer in one form. answer.rs mirrors these structures.
 */
#ifndef GID_TEST_H
#define GID_TEST_H

#include <linux/netdevice.h>
#include <linux/seq_buf.h>
#include <rdma_cm_rs.h>

enum api { API_CORE, API_C, API_RUST, API_PIN };
enum op { OP_GET, OP_QUERY, OP_FIND_PORT, OP_FIND, OP_FILTER, OP_SELECT };

struct question {
	struct ib_device *device;
	struct net_device *ndev;
	struct net_device *vrf;
	struct net *net;
	/* For OP_SELECT the destination, or zero. */
	union ib_gid gid;
	union ib_gid subnet;
	u32 op;
	u32 port;
	/* For OP_FILTER the lowest slot that passes. */
	s32 index;
	/* Negative if there is none, like prefix_len. */
	s32 type;
	s32 prefix_len;
	/* 0, 4 or 6. */
	u32 family;
	/* Whether to ask with interrupts off. */
	u32 irqs_off;
};

struct answer {
	union ib_gid gid;
	/* These two are ERR_PTR()s or NULL, or valid only for comparison. */
	struct net_device *ndev;
	struct net_device *ndev_any_state;
	unsigned long hw_context;
	s32 err;
	u32 reason;
	u32 basis;
	u32 port;
	u32 index;
	u32 type;
	u32 stale;
	s32 l2_err;
	u16 vlan;
	u8 mac[ETH_ALEN];
	char ndev_name[IFNAMSIZ];
};

enum change { CHANGE_ADDED, CHANGE_REMOVED, CHANGE_REPLAYED, CHANGE_RESYNC };

/* Rust. A handle is an ARef<GidAttr> or a boxed PinnedGid. */
void gid_rs_ask(const struct question *q, struct answer *a);
void *gid_rs_hold(const struct question *q, struct answer *a);
void gid_rs_show(void *entry, struct answer *a);
void gid_rs_drop(void *entry);
void *gid_rs_pin(void *entry, int *err);
void gid_rs_show_pin(void *pin, struct answer *a);
const struct ib_gid_attr *gid_rs_pin_attr(void *pin);
int gid_rs_use_pin(void *pin);
void gid_rs_drop_pin(void *pin);
int gid_rs_list(struct ib_device *device, u32 port, struct ib_uverbs_gid_entry *rows, size_t max);
int gid_rs_table(struct ib_device *device, struct ib_uverbs_gid_entry *rows, size_t max);
struct net_device *gid_rs_hold_netdev(void *entry);
void gid_rs_drop_netdev(struct net_device *ndev);
void *gid_rs_subscribe(void *context, int *err);
void gid_rs_unsubscribe(void *subscription);
void *gid_rs_register(int *err);
int gid_rs_client_data(void *registration, struct ib_device *device);
void gid_rs_unregister(void *registration);

/* Called from Rust. */
void gid_test_changed(void *context, u32 change, void *entry);
int gid_test_client(struct ib_device *device, bool added);

/* ask.c */
const struct ib_gid_attr *attr_hold(enum api api, const struct question *q, struct answer *a);
void attr_show(enum api api, const struct ib_gid_attr *attr, struct answer *a);
void attr_drop(enum api api, const struct ib_gid_attr *attr);
unsigned int attr_refs(const struct ib_gid_attr *attr);
void ask(enum api api, const struct question *q, struct answer *a);
void print_answer(struct seq_buf *out, enum api api, const struct question *q,
		  const struct answer *a);

/* devices.c. Each device that these return needs an ib_device_put(). */
#define MAX_DEVICES 64
struct ib_device *device_at(unsigned int slot);
struct ib_device *device_named(const char *name);
struct ib_uverbs_gid_entry *core_table(struct ib_device *device, ssize_t *count);
int devices_init(void);
void devices_exit(void);
extern atomic_long_t events, events_checked;
extern bool check_events, behind_allowed;

/* compare.c */
int compare_port(struct ib_device *device, u32 port, bool in_handler);
int compare_all(void);
void compare_exit(void);
extern atomic_long_t comparisons;

/* watch.c */
struct watcher;
struct watcher *watch(bool logged);
void unwatch(struct watcher *w);
void watch_stall(bool stall);
int watch_check(struct watcher *w);
void watch_status(struct watcher *w, struct seq_buf *out);
__printf(1, 2) void note(const char *format, ...);
void take_notes(struct seq_buf *out);

/* parse.c. release_question() undoes a parse_question() that succeeded. */
int parse_api(const char *word);
int parse_question(int argc, char **argv, struct question *q);
void release_question(struct question *q);

/* readers.c */
int readers_start(const struct question *anchor);
void readers_stop(void);
void readers_status(struct seq_buf *out);

/* Logs a wrong answer. */
#define wrong(format, ...) ({ pr_err_ratelimited("gid_test: " format "\n", ##__VA_ARGS__); -EBADE; })

/* Also counts it, where there is no caller to tell. */
extern atomic_long_t faults;
#define fault(...) ({ atomic_long_inc(&faults); wrong(__VA_ARGS__); })

#endif
