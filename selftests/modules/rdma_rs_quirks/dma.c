// SPDX-License-Identifier: GPL-2.0
/*
 * The device that does the adapters' DMA.
 *
 * With swiotlb=force every mapping is a bounce buffer. This device sees memory
 * where the linear map has it, so a DMA address is also the bounce buffer's
 * virtual one. rxe takes it for that, and never touches the consumer's bytes.
 */

#include <linux/dma-direct.h>
#include <linux/swiotlb.h>

#include "quirks.h"

/* root_device_unregister() undoes this, and frees the range map. */
struct device *create_dma_device(void)
{
	struct device *dev = root_device_register(KBUILD_MODNAME);
	static struct device_dma_parameters parameters;
	struct bus_dma_region *map;

	if (IS_ERR(dev))
		return dev;
	if (!is_swiotlb_force_bounce(dev)) {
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
	dev->dma_parms = &parameters;
	/* A memory region is a list of pages, so bouncing must keep the offset in a page. */
	dma_set_min_align_mask(dev, PAGE_SIZE - 1);
	dma_set_max_seg_size(dev, dma_max_mapping_size(dev));
	return dev;
}

/* A virtual address would work too, so it has to be looked for. */
void check_mapped(struct ib_pd *pd, const struct ib_sge *sges, int count)
{
	struct adapter *adapter = to_adapter(pd->device);
	struct device *dev = pd->device->dma_device;

	for (int i = 0; i < count; i++) {
		if (!sges[i].length || sges[i].lkey != pd->local_dma_lkey)
			continue;
		if (swiotlb_find_pool(dev, dma_to_phys(dev, sges[i].addr)))
			atomic_inc(&adapter->requests);
		else
			complain(adapter, "a buffer was posted without being mapped");
	}
}
