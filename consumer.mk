# SPDX-License-Identifier: GPL-2.0
#
# What a consumer of rdma_cm_rs, in Rust or C, includes from its Kbuild:
#
#   RDMA_CM_RS ?= /lib/modules/$(KERNELRELEASE)/rdma_cm_rs
#   include $(RDMA_CM_RS)/consumer.mk
#   obj-m := my_ulp.o
#
# RDMA_CM_RS is an installed copy, or a checkout in which `make` has run.

rdma-cm-rs := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))

# `make clean` reads this file too, without the kernel's configuration.
ifdef CONFIG_MODULES
ifeq ($(wildcard $(rdma-cm-rs)/Module.symvers),)
$(error rdma_cm_rs is not built in $(rdma-cm-rs): run make there first)
endif
endif

ccflags-y += -I$(rdma-cm-rs)/include
rustflags-y += -L $(rdma-cm-rs) --extern rdma_cm_rs
KBUILD_EXTRA_SYMBOLS += $(rdma-cm-rs)/Module.symvers

# Where the kernel's headers lack Rust metadata, use what `make metadata` made.
ifeq ($(wildcard $(objtree)/rust/libkernel.rmeta),)
# Only x86's target is a file. A parent directory that included this one too has exported it.
rustflags-remove-y += --target=%.json
RUSTFLAGS_MODULE := $(filter-out --target=%,$(RUSTFLAGS_MODULE)) -L $(rdma-cm-rs)/metadata \
	$(addprefix --target=,$(wildcard $(rdma-cm-rs)/metadata/target.json))
RUSTC_OR_CLIPPY := OBJTREE=$(rdma-cm-rs)/metadata $(RUSTC_OR_CLIPPY)
endif
