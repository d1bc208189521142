// SPDX-License-Identifier: GPL-2.0
/* Subscribers that rebuild the tables from events alone, and a log that tests read. */

#include <linux/delay.h>
#include <linux/rtnetlink.h>
#include <linux/xarray.h>

#include "gid_test.h"

struct watcher {
	void *subscription;
	struct mutex lock; /* Protects entries and the counts. */
	/* A struct answer for each entry that is present, by the entry's address. */
	struct xarray entries;
	unsigned long present, counts[CHANGE_RESYNC + 1];
	atomic_t inside;
	bool logged;
};

static bool stalled;

static char notes_text[3072];
static struct seq_buf notes = { .buffer = notes_text, .size = sizeof(notes_text) };
static DEFINE_MUTEX(notes_lock);

void note(const char *format, ...)
{
	struct va_format text = { .fmt = format };
	va_list args;

	guard(mutex)(&notes_lock);
	va_start(args, format);
	text.va = &args;
	seq_buf_printf(&notes, "%s%pV", notes.len ? ", " : "", &text);
	va_end(args);
}

void take_notes(struct seq_buf *out)
{
	guard(mutex)(&notes_lock);
	seq_buf_puts(out, seq_buf_str(&notes));
	seq_buf_clear(&notes);
}

/* Refuses devices whose names ask for it. */
int gid_test_client(struct ib_device *device, bool added)
{
	note("%s %s", added ? "add" : "remove", device->name);
	return strstr(device->name, "refuse") ? -EPERM : 0;
}

static void forget_all(struct watcher *w)
{
	unsigned long key;
	struct answer *a;

	xa_for_each(&w->entries, key, a)
		kfree(xa_erase(&w->entries, key));
	w->present = 0;
}

static void apply(struct watcher *w, enum change change, void *entry)
{
	unsigned long key = (unsigned long)entry / sizeof(long);
	struct answer seen = {}, *a;

	if (change == CHANGE_REPLAYED || change == CHANGE_RESYNC) {
		if (change == CHANGE_RESYNC)
			forget_all(w);
		if (w->logged)
			note("%s", change == CHANGE_RESYNC ? "resync" : "replayed");
		return;
	}

	gid_rs_show(entry, &seen);
	if (w->logged)
		note("%c%u:%pI6c", change == CHANGE_ADDED ? '+' : '-', seen.index, &seen.gid);
	if (change == CHANGE_ADDED) {
		a = kmemdup(&seen, sizeof(seen), GFP_KERNEL | __GFP_NOFAIL);
		if (xa_insert(&w->entries, key, a, GFP_KERNEL | __GFP_NOFAIL)) {
			fault("%pI6c was added twice", &seen.gid);
			kfree(a);
			return;
		}
		w->present++;
		return;
	}
	a = xa_erase(&w->entries, key);
	if (!a || !seen.stale)
		fault("%pI6c was removed, but is %s", &seen.gid, a ? "not stale" : "unknown");
	w->present -= !!a;
	kfree(a);
}

void gid_test_changed(void *context, u32 change, void *entry)
{
	struct watcher *w = context;

	if (atomic_inc_return(&w->inside) != 1)
		fault("a subscriber's callbacks overlap");
	while (READ_ONCE(stalled))
		msleep(20);
	/* Under churn RTNL is always taken, and waiting for it each time would only cause resyncs. */
	if (w->logged || change == CHANGE_REPLAYED) {
		rtnl_lock();
		rtnl_unlock();
	}
	scoped_guard(mutex, &w->lock) {
		apply(w, change, entry);
		w->counts[change]++;
	}
	atomic_dec(&w->inside);
}

static void free_watcher(struct watcher *w)
{
	forget_all(w);
	xa_destroy(&w->entries);
	kfree(w);
}

struct watcher *watch(bool logged)
{
	struct watcher *w = kzalloc_obj(*w);
	int err;

	if (!w)
		return ERR_PTR(-ENOMEM);
	mutex_init(&w->lock);
	xa_init(&w->entries);
	w->logged = logged;
	w->subscription = gid_rs_subscribe(w, &err);
	if (w->subscription)
		return w;
	/* If only boxing the subscription failed, it may have delivered entries. */
	free_watcher(w);
	return ERR_PTR(err);
}

void unwatch(struct watcher *w)
{
	gid_rs_unsubscribe(w->subscription);
	if (atomic_read(&w->inside))
		fault("a callback outlived its subscription");
	free_watcher(w);
}

void watch_stall(bool stall)
{
	WRITE_ONCE(stalled, stall);
}

static bool mirrors(struct watcher *w, const struct ib_uverbs_gid_entry *row)
{
	unsigned long key;
	struct answer *a;

	xa_for_each(&w->entries, key, a)
		if (a->port == row->port_num && a->index == row->gid_index &&
		    a->type == row->gid_type && !memcmp(&a->gid, &row->gid, sizeof(a->gid)))
			return true;
	return false;
}

/* Returns -EAGAIN while what the events have told differs from ib_core's tables. */
int watch_check(struct watcher *w)
{
	struct ib_uverbs_gid_entry *rows;
	struct ib_device *device;
	unsigned long total = 0;
	unsigned int slot;
	bool same = true;
	ssize_t count;

	for (slot = 0; slot < MAX_DEVICES; slot++) {
		device = device_at(slot);
		if (!device)
			continue;
		rows = core_table(device, &count);
		ib_device_put(device);
		if (!rows)
			return -ENOMEM;
		total += count;
		scoped_guard(mutex, &w->lock)
			while (same && count--)
				same = mirrors(w, &rows[count]);
		kvfree(rows);
	}
	guard(mutex)(&w->lock);
	return same && total == w->present && w->counts[CHANGE_REPLAYED] ? 0 : -EAGAIN;
}

void watch_status(struct watcher *w, struct seq_buf *out)
{
	guard(mutex)(&w->lock);
	seq_buf_printf(out, " added=%lu removed=%lu replays=%lu resyncs=%lu inside=%d",
		       w->counts[CHANGE_ADDED], w->counts[CHANGE_REMOVED],
		       w->counts[CHANGE_REPLAYED], w->counts[CHANGE_RESYNC], atomic_read(&w->inside));
}
