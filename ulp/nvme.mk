# SPDX-License-Identifier: GPL-2.0
#
# The rules of both NVMe transports. `core` is nvme or nvmet: it names the module, and the
# folder that wraps the kernel's core.
#
# NVME_SOURCE is the kernel's drivers/nvme, for the cores' private headers. `make nvme` and
# `make nvmet` find it.

include $(RDMA_CM_RS)/consumer.mk
include $(src)/../../sys/bindgen.mk

obj-m := $(core)_rdma_rs.o

NVME_SOURCE ?= $(srctree)/drivers/nvme
ccflags-y += -I$(NVME_SOURCE)
bindings := $(core)/bindings_generated.rs
targets += $(bindings)

export NVME_BINDINGS := $(abspath $(obj))/$(bindings)

$(obj)/$(core)_rdma_rs.o: $(obj)/$(bindings)

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = $(call run-bindgen,$(src)/$(core)/bindgen_parameters)

$(obj)/$(bindings): $(src)/$(core)/bindings.h $(src)/$(core)/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)
