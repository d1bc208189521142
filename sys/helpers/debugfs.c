// SPDX-License-Identifier: GPL-2.0
/*
 * Without CONFIG_DEBUG_FS these are inline functions that do nothing.
 */

#include <linux/debugfs.h>

struct dentry *rdma_rs_helper_debugfs_add_dir(const char *name)
{
	return debugfs_create_dir(name, NULL);
}

void rdma_rs_helper_debugfs_add_listing(struct device *dev, const char *name, struct dentry *dir,
					int (*show)(struct seq_file *file, void *unused))
{
	debugfs_create_devm_seqfile(dev, name, dir, show);
}

void rdma_rs_helper_debugfs_add_file(const char *name, umode_t mode, struct dentry *dir,
				     const struct debugfs_short_fops *fops)
{
	debugfs_create_file(name, mode, dir, NULL, fops);
}

void rdma_rs_helper_debugfs_remove_dir(struct dentry *dir)
{
	debugfs_remove(dir);
}
