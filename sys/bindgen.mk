# SPDX-License-Identifier: GPL-2.0
#
# $(call run-bindgen,PARAMETERS) makes $@ from the header $<. Flags for the C
# compiler may follow it.

# libclang refuses many of gcc's flags, so it gets only those that decide what
# the headers declare and how types are laid out.
bindgen-c-flags = $(if $(CONFIG_CC_IS_CLANG),$(filter-out $(CC_FLAGS_LTO),$(c_flags)), \
	-Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h $(ccflags-y) \
	$(filter -D% -std=% -m32 -m64 -funsigned-char -fshort-wchar -fms-%,$(c_flags)) \
	--target=$(shell $(CC) -dumpmachine))

run-bindgen = $(BINDGEN) $< $(shell grep -Ev '^$(pound)|^$$' $(1)) -o $@ -- \
	$(bindgen-c-flags) -w -fno-builtin -D__BINDGEN__ -DMODULE
