// SPDX-License-Identifier: GPL-2.0
/*
 * The devices that do the adapters' DMA.
 *
 * With swiotlb=force every mapping is a bounce buffer. They see memory
 * where the linear map has it, so a DMA address is also the bounce buffer's
 * virtual one. rxe takes it for that, and never touches the consumer's bytes.
 */

#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/swiotlb.h>

#include "quirks.h"

enum dma_kind {
	/* A bounce buffer has the offset of the bytes in their page. */
	KEEPING,
	/* It has any, as for a real adapter: no RDMA driver asks for more. */
	MOVING,
	/* See merge.c. */
	MERGING,
	KINDS
};

static bool direct;
module_param(direct, bool, 0444);
MODULE_PARM_DESC(direct, "Work without bounce buffers, as a benchmark wants");

static const char * const kind_names[KINDS] = { KBUILD_MODNAME, "moving", "merging" };
static struct device *devices[KINDS];

/* root_device_unregister() undoes this, and frees the range map. */
static struct device *create_dma_device(enum dma_kind kind)
{
	struct device *dev = root_device_register(kind_names[kind]);
	static struct device_dma_parameters parameters[KINDS];
	struct bus_dma_region *map;

	if (IS_ERR(dev))
		return dev;
	if (!direct && !is_swiotlb_force_bounce(dev)) {
		dev_err(dev, "boot with swiotlb=force\n");
		root_device_unregister(dev);
		return ERR_PTR(-ENODEV);
	}

	/* An empty region ends the map. */
	map = kcalloc(2, sizeof(*map), GFP_KERNEL | __GFP_NOFAIL);
	map->size = __pa(high_memory - 1) + 1;
	map->dma_start = (unsigned long)high_memory - map->size;
	dev->dma_range_map = map;

	dev->coherent_dma_mask = DMA_BIT_MASK(64);
	dev->dma_mask = &dev->coherent_dma_mask;
	dev->dma_parms = &parameters[kind];
	if (kind == KEEPING)
		dma_set_min_align_mask(dev, PAGE_SIZE - 1);
	dma_set_max_seg_size(dev, dma_max_mapping_size(dev));
	if (kind == MERGING)
		merge_lists(dev);
	return dev;
}

int create_dma_devices(void)
{
	for (int kind = 0; kind < KINDS; kind++) {
		struct device *dev = create_dma_device(kind);

		if (IS_ERR(dev)) {
			destroy_dma_devices();
			return PTR_ERR(dev);
		}
		devices[kind] = dev;
	}
	return 0;
}

void destroy_dma_devices(void)
{
	for (int kind = 0; kind < KINDS && devices[kind]; kind++)
		root_device_unregister(devices[kind]);
}

/* An adapter's name says what kind of DMA it has. */
struct device *dma_device_for(const char *name)
{
	for (int kind = MOVING; kind < KINDS; kind++)
		if (strstr(name, kind_names[kind]))
			return devices[kind];
	return devices[KEEPING];
}

/* The device may write at @addr. */
void check_line(struct adapter *adapter, u64 addr)
{
	if (shows(adapter, INCOHERENT) && !dev_is_dma_coherent(adapter->ibdev->dma_device) &&
	    !IS_ALIGNED(addr, dma_get_cache_alignment()))
		complain(adapter, "a cache line was shared with the CPU");
}

/* A virtual address would work too, so it has to be looked for. */
void check_mapped(struct ib_pd *pd, const struct ib_sge *sges, int count)
{
	struct adapter *adapter = to_adapter(pd->device);
	struct device *dev = pd->device->dma_device;

	for (int i = 0; i < count; i++) {
		if (!sges[i].length || sges[i].lkey != pd->local_dma_lkey)
			continue;
		if (direct || get_dma_ops(dev) ||
		    swiotlb_find_pool(dev, dma_to_phys(dev, sges[i].addr)))
			atomic_inc(&adapter->requests);
		else
			complain(adapter, "a buffer was posted without being mapped");
	}
}
