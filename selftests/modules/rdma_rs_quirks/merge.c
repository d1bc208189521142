// SPDX-License-Identifier: GPL-2.0
/*
 * DMA that merges the entries of a scatter list, as an IOMMU does. rxe needs
 * virtual addresses, so each merged segment is a copy in adjacent pages.
 */

#include <linux/dma-map-ops.h>

#include "quirks.h"

#ifdef CONFIG_ARCH_HAS_DMA_OPS

#define MAX_SEGMENT	(15 * PAGE_SIZE)

static dma_addr_t map_phys(struct device *dev, phys_addr_t phys, size_t size,
			   enum dma_data_direction dir, unsigned long attrs)
{
	return (uintptr_t)phys_to_virt(phys);
}

static void unmap_sg(struct device *dev, struct scatterlist *list, int entries,
		     enum dma_data_direction dir, unsigned long attrs)
{
	struct scatterlist *segment;
	size_t skip = 0;
	int i;

	for_each_sg(list, segment, entries, i) {
		void *bytes = ib_virt_dma_to_ptr(sg_dma_address(segment));
		size_t len = sg_dma_len(segment);

		if (!len)
			break;
		if (dir != DMA_TO_DEVICE)
			sg_pcopy_from_buffer(list, entries, bytes, len, skip);
		free_pages_exact(PTR_ALIGN_DOWN(bytes, PAGE_SIZE), offset_in_page(bytes) + len);
		skip += len;
	}
}

static int map_sg(struct device *dev, struct scatterlist *list, int entries,
		  enum dma_data_direction dir, unsigned long attrs)
{
	struct scatterlist *entry, *segment = NULL;
	int i, segments = 0;
	size_t skip = 0;

	/* For now a segment's address is its offset in a page. */
	for_each_sg(list, entry, entries, i) {
		size_t end = segment ? sg_dma_address(segment) + sg_dma_len(segment) : 0;

		sg_dma_len(entry) = 0;
		if (!segment || entry->offset || !PAGE_ALIGNED(end) || end >= MAX_SEGMENT) {
			segment = segment ? sg_next(segment) : list;
			sg_dma_address(segment) = offset_in_page(entry->offset);
			segments++;
		}
		sg_dma_len(segment) += entry->length;
	}
	for_each_sg(list, segment, segments, i) {
		size_t offset = sg_dma_address(segment), len = sg_dma_len(segment);
		void *pages = alloc_pages_exact(offset + len, GFP_ATOMIC);

		if (!pages) {
			sg_dma_len(segment) = 0;
			unmap_sg(dev, list, i, DMA_TO_DEVICE, 0);
			return -ENOMEM;
		}
		skip += sg_pcopy_to_buffer(list, entries, pages + offset, len, skip);
		sg_dma_address(segment) = (uintptr_t)pages + offset;
	}
	return segments;
}

static const struct dma_map_ops merging_ops = {
	.map_phys = map_phys,
	.map_sg = map_sg,
	.unmap_sg = unmap_sg,
};

void merge_lists(struct device *dev)
{
	set_dma_ops(dev, &merging_ops);
}

#else

void merge_lists(struct device *dev)
{
}

#endif
