# SPDX-License-Identifier: GPL-2.0
#
# The commands; `make help` lists them. Kbuild describes the module itself.

KDIR ?= /lib/modules/$(shell uname -r)/build
export LLVM ?= $(if $(shell grep -s '^CONFIG_CC_IS_CLANG=y' $(KDIR)/include/config/auto.conf),1)

RDMA_CM_RS := $(CURDIR)
kbuild = $(MAKE) -C $(KDIR) RDMA_CM_RS=$(RDMA_CM_RS)
release = $(shell sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' $(KDIR)/include/generated/utsrelease.h)
prefix = $(DESTDIR)$(INSTALL_MOD_PATH)
modlib = $(abspath $(prefix)/lib/modules/$(or $(release),$(error $(KDIR) is not a kernel build: set KDIR)))

# Where the command goes. INSTALL_MOD_PATH is a root, or the /usr of one.
PREFIX ?= $(patsubst %/usr/usr/local,%/usr,$(INSTALL_MOD_PATH:%/=%)/usr/local)
command = $(DESTDIR)$(PREFIX)/bin/rdma-gid
manual = $(DESTDIR)$(PREFIX)/share/man/man8/rdma-gid.8

# Kbuild skips depmod for headers without a System.map, such as Debian's.
depmod = $(if $(DESTDIR),,test ! -e $(modlib)/modules.dep || depmod -b $(abspath $(prefix)/) $(release))

install-modules = $(kbuild) M=$(1) INSTALL_MOD_PATH=$(abspath $(prefix)) INSTALL_MOD_DIR=updates \
	DEPMOD=true modules_install

built-ulps = $(basename $(notdir $(wildcard ulp/*_rs/*.ko)))

# A transport that has replaced the kernel's loads only with the build of the crate that DKMS has made.
check-unreplaced = test -z "$(wildcard $(modlib)/updates/dkms/nvme*_rdma.ko*)" || { printf >&2 '%s\n' \
	'error: an NVMe transport of this kernel is replaced, and needs the rdma_cm_rs that DKMS has built.' \
	'       To upgrade both, repeat its `make replace-…`, or install the new packages.' \
	'       To go on, first run its `make restore-…`, or purge its package.'; exit 1; }

# As in consumer.mk, for headers that lack Rust metadata.
metadata-target = $(addprefix --target=,$(realpath metadata/target.json))
metadata-flags = $(if $(wildcard $(KDIR)/rust/libkernel.rmeta),, \
	rustflags-remove-y=--target=%.json RUSTFLAGS_MODULE='$(metadata-target) -L $(CURDIR)/metadata')

##: With this machine's tools, for the kernel in KDIR (LLVM=1 as usual)

all: ## build rdma_cm_rs.ko
	@scripts/check-kernel $(KDIR)
	+$(kbuild) M=$(CURDIR) $(metadata-flags) modules

metadata: ## regenerate Rust metadata that the kernel's headers lack (KSRC=)
	@scripts/make-metadata $(KDIR)

samples: all ## build the samples
	+$(kbuild) M=$(CURDIR)/samples modules

nvme: ## build the NVMe host, which needs the kernel's source (KSRC=)
nvmet: ## build the NVMe target, likewise

# The other is built again if it is there, so that `make install` finds both.
nvme nvmet:
	+@source=$$(scripts/nvme-headers $(KDIR) $@) && $(MAKE) all && \
		$(kbuild) M=$(CURDIR)/ulp NVME_SOURCE="$$source" \
			ONLY="$(addsuffix _rdma_rs,$@ $(filter nvme nvmet,$(MAKECMDGOALS))) $(built-ulps)" modules

# What DKMS runs, with RDMA_CM_RS set to its build of the crate.
nvme-rdma nvmet-rdma: %-rdma:
	+@source=$$(scripts/nvme-headers $(KDIR) $*) && \
		$(kbuild) M=$(CURDIR)/ulp NVME_SOURCE="$$source" ONLY=$*_rdma_rs modules
	+$(kbuild) M=$(CURDIR)/ulp/replacements CORES=$* modules

test-modules: all ## build the selftests' modules
	+$(kbuild) M=$(CURDIR)/selftests/modules modules

install: ## install the module, rdma-gid, the NVMe transports that are built, and what consumers need (DESTDIR=, INSTALL_MOD_PATH=, PREFIX=)
	@test -e rdma_cm_rs.ko || { echo 'error: nothing is built yet: run make first.' >&2; exit 1; }
	@$(check-unreplaced)
	+$(call install-modules,$(CURDIR))
	+$(if $(built-ulps),$(call install-modules,$(CURDIR)/ulp))
	scripts/install-dev $(modlib)/rdma_cm_rs
	install -D tools/rdma-gid $(command)
	install -D -m644 tools/rdma-gid.8 $(manual)
	$(depmod)

uninstall: ## undo that
	@$(check-unreplaced)
	rm -rf $(modlib)/rdma_cm_rs $(modlib)/updates/rdma_cm_rs.ko* $(modlib)/updates/nvme*_rdma_rs
	rm -f $(command) $(manual)
	test ! -d $(modlib)/updates || rmdir --ignore-fail-on-non-empty $(modlib)/updates
	$(depmod)

replace-nvme-rdma: ## make ours this machine's NVMe host transport, for later kernels too (needs DKMS)
replace-nvmet-rdma: ## likewise for the target
restore-nvme-rdma: ## go back to the kernel's own host transport
restore-nvmet-rdma: ## likewise for the target

replace-nvme-rdma replace-nvmet-rdma: replace-%-rdma:
	@scripts/replace $* $(KDIR)

restore-nvme-rdma restore-nvmet-rdma: restore-%-rdma:
	@scripts/replace $* --undo

deb: ## build the DKMS packages in build/
	@scripts/make-deb

adopt: ## rebuild the kernel's own RDMA modules on this one (MODULES="rdma_rxe ./dir")
	@scripts/adopt $(MODULES)

unadopt: ## undo that
	@scripts/adopt --undo $(MODULES)

##: With a toolchain and a guest of their own (KERNEL=stock, debug, 7.2, rt, arm64 or /path/to/build)

run: ## show the module at work
	@ONLY="$$(sed -n 's/^# modules: //p' scripts/guest/story)" scripts/vm -- scripts/guest/story

test: ## run the tests (TESTS="a.sh b.sh", MATCH=regex, ONLY="module directories", ALL=1)
	@scripts/test $(TESTS)

matrix: ## test on other kernels and on arm64 (ROWS="7.2 rt arm64 arm64-16k minimal headers")
	@scripts/matrix

stress: ## race lookups, connections and removals
	@scripts/stress

bench: ## count instructions, against ib_core
	@scripts/bench

lint: ## run clippy, rustfmt, checkpatch and shellcheck
	@scripts/lint

format: ## format the Rust code
	@scripts/lint --format

doc: ## build the API documentation in build/doc
	@scripts/doc

rust-analyzer: ## regenerate rust-project.json and what it points to
	@scripts/rust-analyzer

##: Tidying up

clean: ## remove what was built in this checkout
	rm -rf build metadata sys/rust
	find . -name .git -prune -o -type f \( -name '*.o' -o -name '*.ko' -o -name '*.mod' \
		-o -name '*.mod.c' -o -name '*.rmeta' -o -name '*_generated.*' -o -name '.*.cmd' \
		-o -name '.*.d' -o -name Module.symvers -o -name modules.order \) -exec rm {} +

clean-cache: ## remove the toolchain and the kernels from the cache
	rm -rf "$${XDG_CACHE_HOME:-$$HOME/.cache}/rdma_cm_rs"

help: ## print this
	@awk -F ':.*## ' '/^##: / { print "\n" substr($$0, 5) } NF == 2 && /^[a-z-]+:/ \
		{ printf "  %-19s %s\n", $$1, $$2 }' Makefile

# `make -j nvme nvmet` would run two builds in one directory.
.NOTPARALLEL:

.PHONY: all metadata samples nvme nvmet nvme-rdma nvmet-rdma test-modules install uninstall \
	replace-nvme-rdma replace-nvmet-rdma restore-nvme-rdma restore-nvmet-rdma deb adopt unadopt \
	run test matrix stress bench lint format doc rust-analyzer clean clean-cache help
