# SPDX-License-Identifier: GPL-2.0
#
# Finds what this kernel's crate lacks, for compat.rs, by the names in its metadata.

kernel-crate := $(firstword $(wildcard $(objtree)/rust/libkernel.rmeta \
	$(dir $(lastword $(MAKEFILE_LIST)))../metadata/libkernel.rmeta) /dev/null)
lacks = $(shell grep -qaF $(1) $(kernel-crate) || echo --cfg rdma_cm_rs_lacks_$(2))

# Only its version tells which faults a kernel's siw has.
kernel-number := $(shell printf %d%03d%03d $(VERSION) $(PATCHLEVEL) $(or $(SUBLEVEL),0))

compat-flags := $(call lacks,SpinLockIrqBackend,spinlock_irq) $(call lacks,ESTALE,errors) \
	$(if $(call test-ge,$(kernel-number),7003008),--cfg rdma_cm_rs_since_7_3_8)
