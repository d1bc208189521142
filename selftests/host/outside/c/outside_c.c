// SPDX-License-Identifier: GPL-2.0
/* A consumer from another repository. It logs the first GID of each device. */

#include <linux/module.h>
#include <rdma_cm_rs.h>

static int outside_add(struct ib_device *device)
{
	const struct ib_gid_attr *attr = rdma_rs_get_gid_attr(device, 1, 0);

	if (IS_ERR(attr))
		return PTR_ERR(attr);
	pr_info("outside_c: %pI6\n", attr->gid.raw);
	rdma_rs_put_gid_attr(attr);
	return 0;
}

static struct ib_client outside_client = {
	.name = "outside_c",
	.add = outside_add,
};

static int __init outside_init(void)
{
	return ib_register_client(&outside_client);
}
module_init(outside_init);

static void __exit outside_exit(void)
{
	ib_unregister_client(&outside_client);
}
module_exit(outside_exit);

MODULE_DESCRIPTION("A C consumer built against an installed rdma_cm_rs");
MODULE_LICENSE("GPL");
