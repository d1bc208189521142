# SPDX-License-Identifier: GPL-2.0
#
# The kselftests. KSRC is a kernel source tree, for lib.mk and the runner:
#
#   make KSRC=~/linux INSTALL_PATH=/opt/kselftest/rdma_cm_rs install_runner
#   /opt/kselftest/run_kselftest.sh

KSRC ?= /lib/modules/$(shell uname -r)/source
kselftest := $(KSRC)/tools/testing/selftests

ifeq ($(wildcard $(kselftest)/lib.mk),)
$(error $(KSRC) has no tools/testing/selftests: name a kernel source tree with KSRC=)
endif

TEST_PROGS := $(filter-out lib.sh,$(sort $(wildcard *.sh)))
TEST_FILES := lib.sh $(wildcard lib)
TEST_GEN_FILES := $(basename $(wildcard *.c))
LOCAL_HDRS := $(wildcard *.h lib/*.h)

CFLAGS += -O2 -Wall
LDLIBS += -lrdmacm -libverbs -lpthread

OUTPUT ?= $(CURDIR)
include $(kselftest)/lib.mk

# Installs the tests, and the kernel's runner in the directory above them.
install_runner: install
	cp -r $(kselftest)/run_kselftest.sh $(kselftest)/kselftest $(INSTALL_PATH)/..
	printf '$(notdir $(INSTALL_PATH)):%s\n' $(TEST_PROGS) >$(INSTALL_PATH)/../kselftest-list.txt

.PHONY: install_runner
