/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The control file of a test module in C: debugfs MODULE/control, which `ctl`
 * in lib.sh talks to. A write is one command. Reading the same open file then
 * gives the reply, and a last line that is "ok" or the error's name.
 *
 * Include this from one file of the module. Commands may run concurrently.
 */
#ifndef SELFTESTS_CONTROL_H
#define SELFTESTS_CONTROL_H

#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/seq_buf.h>
#include <linux/slab.h>
#include <linux/string.h>

#define CONTROL_REPLY_SIZE	(128 * 1024)
#define CONTROL_STATUS_SIZE	32

/* Gets at least one word, may sleep, prints whole lines, and returns 0 or an errno. */
typedef int (*control_handler)(int argc, char **argv, struct seq_buf *reply);

static control_handler control_run;
static struct dentry *control_dir;

struct control_reply {
	size_t len;
	char text[CONTROL_REPLY_SIZE + CONTROL_STATUS_SIZE];
};

static int control_open(struct inode *inode, struct file *file)
{
	struct control_reply *reply = kvmalloc(sizeof(*reply), GFP_KERNEL);

	if (!reply)
		return -ENOMEM;
	reply->len = 0;
	file->private_data = reply;
	return 0;
}

static int control_release(struct inode *inode, struct file *file)
{
	kvfree(file->private_data);
	return 0;
}

static ssize_t control_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	struct control_reply *reply = file->private_data;
	struct seq_buf out;
	char *line, **argv;
	int argc, err;

	line = memdup_user_nul(from, len);
	if (IS_ERR(line))
		return PTR_ERR(line);
	argv = argv_split(GFP_KERNEL, line, &argc);
	kfree(line);
	if (!argv)
		return -ENOMEM;

	seq_buf_init(&out, reply->text, CONTROL_REPLY_SIZE);
	err = argc ? control_run(argc, argv, &out) : -EINVAL;
	argv_free(argv);
	if (seq_buf_has_overflowed(&out))
		err = -E2BIG;

	reply->len = seq_buf_used(&out);
	if (reply->len && reply->text[reply->len - 1] != '\n')
		reply->text[reply->len++] = '\n';
	reply->len += scnprintf(reply->text + reply->len, CONTROL_STATUS_SIZE - 1,
				err < 0 ? "%pe" : "ok", ERR_PTR(err));
	*pos = 0;
	return len;
}

static ssize_t control_read(struct file *file, char __user *to, size_t len, loff_t *pos)
{
	struct control_reply *reply = file->private_data;

	return simple_read_from_buffer(to, len, pos, reply->text, reply->len);
}

static const struct file_operations control_fops = {
	.owner = THIS_MODULE,
	.open = control_open,
	.release = control_release,
	.write = control_write,
	.read = control_read,
};

static inline void control_create(control_handler handler)
{
	control_run = handler;
	control_dir = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("control", 0600, control_dir, NULL, &control_fops);
}

static inline void control_remove(void)
{
	debugfs_remove(control_dir);
}

#endif /* SELFTESTS_CONTROL_H */
