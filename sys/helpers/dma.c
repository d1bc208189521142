// SPDX-License-Identifier: GPL-2.0

#include <linux/dma-map-ops.h>
#include <linux/mm.h>
#include <linux/scatterlist.h>
#include <rdma/ib_verbs.h>

bool rdma_rs_helper_is_linear_addr(const void *addr)
{
	return virt_addr_valid(addr);
}

u64 rdma_rs_helper_ib_dma_map_single(struct ib_device *device, void *addr, size_t size,
				     enum dma_data_direction direction)
{
	return ib_dma_map_single(device, addr, size, direction);
}

u64 rdma_rs_helper_ib_dma_map_sg_entry(struct ib_device *device, struct scatterlist *sg,
				       unsigned int skip, size_t size)
{
	return ib_dma_map_page(device, sg_page(sg), sg->offset + skip, size, DMA_TO_DEVICE);
}

int rdma_rs_helper_ib_dma_mapping_error(struct ib_device *device, u64 addr)
{
	return ib_dma_mapping_error(device, addr);
}

void rdma_rs_helper_ib_dma_unmap_single(struct ib_device *device, u64 addr, size_t size,
					enum dma_data_direction direction)
{
	ib_dma_unmap_single(device, addr, size, direction);
}

size_t rdma_rs_helper_ib_dma_max_mapping_size(struct ib_device *device)
{
	return ib_uses_virt_dma(device) ? SIZE_MAX : dma_max_mapping_size(device->dma_device);
}

bool rdma_rs_helper_ib_dma_need_sync(struct ib_device *device, u64 addr)
{
	return !ib_uses_virt_dma(device) && dma_need_sync(device->dma_device, addr);
}

void rdma_rs_helper_ib_dma_sync_for_cpu(struct ib_device *device, u64 addr, size_t size)
{
	ib_dma_sync_single_for_cpu(device, addr, size, DMA_BIDIRECTIONAL);
}

void rdma_rs_helper_ib_dma_sync_for_device(struct ib_device *device, u64 addr, size_t size)
{
	ib_dma_sync_single_for_device(device, addr, size, DMA_BIDIRECTIONAL);
}

int rdma_rs_helper_ib_dma_map_sg(struct ib_device *device, struct scatterlist *sg, int nents,
				 enum dma_data_direction direction)
{
	return ib_dma_map_sg(device, sg, nents, direction);
}

void rdma_rs_helper_ib_dma_unmap_sg(struct ib_device *device, struct scatterlist *sg, int nents,
				    enum dma_data_direction direction)
{
	ib_dma_unmap_sg(device, sg, nents, direction);
}

bool rdma_rs_helper_ib_uses_virt_dma(struct ib_device *device)
{
	return ib_uses_virt_dma(device);
}

unsigned int rdma_rs_helper_ib_dma_cache_line(struct ib_device *device)
{
	if (ib_uses_virt_dma(device) || dev_is_dma_coherent(device->dma_device))
		return 1;
	return dma_get_cache_alignment();
}

struct page *rdma_rs_helper_linear_to_page(const void *addr)
{
	return virt_to_page(addr);
}

void *rdma_rs_helper_address_of_page(struct page *page)
{
	return page_address(page);
}

bool rdma_rs_helper_is_high_page(struct page *page)
{
	return PageHighMem(page);
}

void rdma_rs_helper_sg_set_page(struct scatterlist *sg, struct page *page, unsigned int len,
				unsigned int offset)
{
	sg_set_page(sg, page, len, offset);
}

void rdma_rs_helper_sg_mark_end(struct scatterlist *sg)
{
	sg_mark_end(sg);
}
