# SPDX-License-Identifier: GPL-2.0
#
# Finds what this kernel's crate lacks, for compat.rs, by the names in its metadata.

kernel-crate := $(firstword $(wildcard $(objtree)/rust/libkernel.rmeta \
	$(dir $(lastword $(MAKEFILE_LIST)))../metadata/libkernel.rmeta) /dev/null)
lacks = $(shell grep -qaF $(1) $(kernel-crate) || echo --cfg rdma_cm_rs_lacks_$(2))

compat-flags := $(call lacks,SpinLockIrqBackend,spinlock_irq) $(call lacks,ESTALE,errors)
