# SPDX-License-Identifier: GPL-2.0
#
# The commands. Kbuild describes the module itself.

KDIR ?= /lib/modules/$(shell uname -r)/build
kbuild = $(MAKE) -C $(KDIR) RDMA_CM_RS=$(CURDIR)

all: ## build rdma_cm_rs.ko for KDIR with the host's tools
	$(kbuild) M=$(CURDIR) modules

samples: all ## build the samples likewise
	$(kbuild) M=$(CURDIR)/samples modules

test-modules: all ## build the selftests' modules likewise
	$(kbuild) M=$(CURDIR)/selftests/modules modules

test: ## run the tests in a guest; TESTS="a.sh b.sh" picks some
	@scripts/test $(TESTS)

bench stress:
	@scripts/$@

adopt:
	@scripts/adopt $(MODULES)

unadopt:
	@scripts/adopt --undo $(MODULES)

.PHONY: all samples test-modules test bench stress adopt unadopt
