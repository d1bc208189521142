# SPDX-License-Identifier: GPL-2.0

obj-m := rdma_cm_rs.o

# The crate's object cannot share its path with the module's.
crate := crate/rdma_cm_rs.o
helper-sources := $(sort $(wildcard $(src)/sys/helpers/*.c))
helpers := $(patsubst %.c,sys/helpers/%.o,$(notdir $(helper-sources)))

rdma_cm_rs-y := $(crate) $(helpers) sys/trace.o sys/signatures.o sys/exports.o

ccflags-y := -I$(src)/include -I$(src)/sys -I$(obj)/sys
targets += sys/bindings_generated.rs sys/exports_generated.h
clean-files += librdma_cm_rs.rmeta

# Only Rust calls the helpers, and bindgen reads their definitions.
$(foreach helper,$(helpers), \
	$(eval CFLAGS_$(helper) := -Wno-missing-prototypes -Wno-missing-declarations))

include $(src)/sys/compat.mk

# A digest of the source goes into each symbol's name. A consumer that was built against other
# source then fails to load, and does not run on types whose layout has changed.
crate-roots := $(wildcard $(src)/*.rs)
crate-digest := $(shell find $(crate-roots) $(wildcard $(crate-roots:.rs=)) -name '*.rs' ! -name '*generated*' | \
	LC_ALL=C sort | xargs cat | sha256sum | cut -c-16)

# Rust consumers compile against the metadata. KUNIT=1 adds the unit tests.
RUSTFLAGS_$(crate) := --emit=metadata=$(obj)/librdma_cm_rs.rmeta -Cmetadata=$(crate-digest) $(compat-flags) \
	$(if $(filter 1,$(KUNIT)),--cfg rdma_cm_rs_kunit)

# A macro of the kernel crate's includes this file from $OBJTREE. Installed headers lack it.
branch-asm := sys/rust/kernel/generated_arch_static_branch_asm.rs
RUSTC_OR_CLIPPY := OBJTREE=$(abspath $(obj))/sys $(RUSTC_OR_CLIPPY)
targets += $(branch-asm)

$(obj)/$(branch-asm): $(src)/sys/static_branch.rs.S FORCE
	$(call if_changed_dep,rustc_rs_rs_S)

export RDMA_CM_RS_BINDINGS := $(abspath $(obj))/sys/bindings_generated.rs

$(obj)/$(crate): $(src)/rdma_cm_rs.rs $(obj)/sys/bindings_generated.rs $(obj)/$(branch-asm) FORCE
	+$(call if_changed_rule,rustc_o_rs)

include $(src)/sys/bindgen.mk

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = \
	$(call run-bindgen,$(src)/sys/bindgen_parameters) $(addprefix -include ,$(helper-sources)); \
	sed -Ei 's/pub fn rdma_rs_helper_(\w*)/$(pound)[link_name = "rdma_rs_helper_\1"] pub fn \1/; \
		s/pub const RDMA_RS_CONST_/pub const /' $@

$(obj)/sys/bindings_generated.rs: $(src)/sys/bindings.h $(src)/sys/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

# Generic and inline code is compiled into each consumer, and refers from there
# to the crate's private symbols and to the helpers. Not to those of `module!`,
# whose sections the loader discards.
exporters := $(addprefix $(obj)/,$(crate) $(helpers))

quiet_cmd_exports = EXPORTS $@
      cmd_exports = \
	$(NM) -p --defined-only $(exporters) | \
	awk '$$2 ~ /^[TRDB]$$/ && $$3 ~ /^(_R|rdma_rs_)/ && $$3 !~ /__module_init/ \
		{ print "EXPORT(" $$3 ");" }' >$@

$(obj)/sys/exports_generated.h: $(exporters) FORCE
	$(call if_changed,exports)

$(obj)/sys/exports.o: $(obj)/sys/exports_generated.h

ifdef CONFIG_MODVERSIONS
# exports.c knows no types, so the checksums come from the defining objects.
$(obj)/sys/exports.o: private cmd_gensymtypes_c = \
	$(call getexportsymbols,\1) | $(objtree)/scripts/gendwarfksyms/gendwarfksyms $(exporters)
endif
