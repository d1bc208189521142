/* SPDX-License-Identifier: GPL-2.0 */
/* What plugin.c uses of QEMU's plugin interface, version 4. Debian has no package with its header. */
#ifndef BENCH_QEMU_H
#define BENCH_QEMU_H

#include <stddef.h>
#include <stdint.h>

#define PLUGIN_VERSION	4
#define READS_REGISTERS	1

/* GLib's GArray and GByteArray. */
struct array {
	void *data;
	unsigned int len;
};

struct register_descriptor {
	void *handle;
	const char *name, *feature;
};

typedef void (*vcpu_cb)(uint64_t id, unsigned int cpu);
typedef void (*translation_cb)(uint64_t id, void *block);
typedef void (*execution_cb)(unsigned int cpu, void *data);

struct array *g_byte_array_new(void);

void qemu_plugin_register_vcpu_init_cb(uint64_t id, vcpu_cb cb);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, translation_cb cb);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, execution_cb cb, int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(void *insn, execution_cb cb, int flags, void *data);
size_t qemu_plugin_tb_n_insns(const void *block);
uint64_t qemu_plugin_tb_vaddr(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
size_t qemu_plugin_insn_data(const void *insn, void *to, size_t len);
struct array *qemu_plugin_get_registers(void);
int qemu_plugin_read_register(void *handle, struct array *to);

#endif /* BENCH_QEMU_H */
