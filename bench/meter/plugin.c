// SPDX-License-Identifier: GPL-2.0
/*
 * A plugin for QEMU that counts every instruction of an x86-64 guest with one CPU, while
 * switch.c has it on. Unlike a timer, it also sees where interrupts are off.
 *
 * Switching it off writes RESULT, whose lines are "INSTRUCTIONS OWNER FUNCTION". A count has one
 * line. A profile needs the guest's /proc/kallsyms in SYMBOLS, and names functions as
 * "module:name". The owner is the innermost function on the stack that is in a module other than
 * ib_core, so a module also owns the locks, allocations and verbs that it calls.
 */

#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "marks.h"
#include "qemu.h"

#define SYMBOLS		"/mnt/kallsyms"
#define RESULT		"/mnt/result"
#define MAX_SYMBOLS	(1 << 19)
#define MAX_PAIRS	(1 << 18)
#define STACK_SIZE	(16 << 10)
#define STACKS		32749
#define MAX_FRAMES	96

int qemu_plugin_version = PLUGIN_VERSION;

static struct symbol {
	uint64_t address;
	char *name;
	bool owns;
} symbols[MAX_SYMBOLS] = { { 0, "-" } };
static unsigned int symbol_count, generation;

/* A translated block. Its symbol is that of the table of @generation. */
struct block {
	uint64_t address;
	unsigned int instructions, symbol, generation;
};

/* The owners that may be on one kernel stack, outermost first. */
static struct stack {
	uint64_t base;
	unsigned int depth;
	struct {
		uint64_t pointer;
		unsigned int symbol;
	} frames[MAX_FRAMES];
} stacks[STACKS];

static struct pair {
	unsigned int owner, symbol;
	uint64_t count;
} pairs[MAX_PAIRS];

static enum meter_mode mode;
static uint64_t total;
static unsigned int stacks_used, pairs_used;
static void *stack_register;
static struct array *register_value;

static int by_address(const void *a, const void *b)
{
	const struct symbol *x = a, *y = b;

	return (x->address > y->address) - (x->address < y->address);
}

static void read_symbols(void)
{
	FILE *file = fopen(SYMBOLS, "r");
	char line[1024], name[512], module[64], both[600], type;
	uint64_t address;

	if (!file)
		err(1, SYMBOLS);
	while (symbol_count > 1)
		free(symbols[--symbol_count].name);
	for (symbol_count = 1; symbol_count < MAX_SYMBOLS && fgets(line, sizeof(line), file);) {
		int words = sscanf(line, "%" SCNx64 " %c %511s [%63[^]]", &address, &type, name,
				   module);

		if (words < 3 || !strchr("tTwW", type))
			continue;
		snprintf(both, sizeof(both), "%s:%s", words == 4 ? module : "vmlinux", name);
		symbols[symbol_count++] = (struct symbol){
			address, strdup(both), words == 4 && strcmp(module, "ib_core"),
		};
	}
	fclose(file);
	qsort(symbols + 1, symbol_count - 1, sizeof(*symbols), by_address);
	generation++;
}

static unsigned int symbol_at(uint64_t address)
{
	unsigned int low = 0, high = symbol_count;

	while (high - low > 1) {
		unsigned int middle = (low + high) / 2;

		*(symbols[middle].address <= address ? &low : &high) = middle;
	}
	return low;
}

/* Notes that @symbol runs now, and returns its owner. */
static unsigned int owner_of(unsigned int symbol)
{
	bool owns = symbols[symbol].owns;
	struct stack *stack;
	uint64_t pointer;

	register_value->len = 0;
	qemu_plugin_read_register(stack_register, register_value);
	memcpy(&pointer, register_value->data, sizeof(pointer));
	stack = &stacks[pointer / STACK_SIZE % STACKS];
	while (stack->base && stack->base != pointer / STACK_SIZE)
		stack = stack == stacks + STACKS - 1 ? stacks : stack + 1;
	if (!stack->base && !owns)
		return 0;
	if (!stack->base && ++stacks_used == STACKS)
		errx(1, "too many stacks");
	stack->base = pointer / STACK_SIZE;

	/* A frame at the stack pointer itself has made a tail call. */
	while (stack->depth && stack->frames[stack->depth - 1].pointer < pointer + owns)
		stack->depth--;
	if (owns && stack->depth < MAX_FRAMES) {
		stack->frames[stack->depth].pointer = pointer;
		stack->frames[stack->depth++].symbol = symbol;
	}
	return stack->depth ? stack->frames[stack->depth - 1].symbol : 0;
}

static void execute(unsigned int cpu, void *data)
{
	struct block *block = data;
	unsigned int owner = 0, at;

	total += block->instructions;
	if (mode != METER_PROFILE)
		return;
	if (block->generation != generation) {
		block->symbol = symbol_at(block->address);
		block->generation = generation;
	}
	if (block->symbol)
		owner = owner_of(block->symbol);
	at = (owner * 40503 + block->symbol * 2654435761U) % MAX_PAIRS;
	while (pairs[at].count && (pairs[at].owner != owner || pairs[at].symbol != block->symbol))
		at = (at + 1) % MAX_PAIRS;
	if (!pairs[at].count && ++pairs_used == MAX_PAIRS)
		errx(1, "too many functions");
	pairs[at] = (struct pair){ owner, block->symbol, pairs[at].count + block->instructions };
}

static void write_result(void)
{
	FILE *file = fopen(RESULT, "w");

	if (!file)
		err(1, RESULT);
	if (mode == METER_COUNT)
		fprintf(file, "%" PRIu64 " - -\n", total);
	for (struct pair *it = pairs; mode == METER_PROFILE && it < pairs + MAX_PAIRS; it++)
		if (it->count)
			fprintf(file, "%" PRIu64 " %s %s\n", it->count, symbols[it->owner].name,
				symbols[it->symbol].name);
	fclose(file);
}

static void set_mode(unsigned int cpu, void *data)
{
	enum meter_mode next = (uintptr_t)data;

	if (next == METER_OFF)
		write_result();
	if (next == METER_PROFILE) {
		read_symbols();
		memset(stacks, 0, sizeof(stacks));
		memset(pairs, 0, sizeof(pairs));
		stacks_used = 0;
		pairs_used = 0;
	}
	total = 0;
	mode = next;
}

/* QEMU does not say when it drops a block, so its record is never freed. */
static void translate(uint64_t id, void *tb)
{
	struct block *block = calloc(1, sizeof(*block));

	if (!block)
		err(1, "calloc");
	block->address = qemu_plugin_tb_vaddr(tb);
	block->instructions = qemu_plugin_tb_n_insns(tb);
	qemu_plugin_register_vcpu_tb_exec_cb(tb, execute, READS_REGISTERS, block);

	for (unsigned int i = 0; i < block->instructions; i++) {
		void *insn = qemu_plugin_tb_get_insn(tb, i);
		uint8_t bytes[8];
		uint32_t displacement;
		uintptr_t next;

		if (qemu_plugin_insn_data(insn, bytes, 8) != 7 || memcmp(bytes, "\x0f\x1f\x80", 3))
			continue;
		memcpy(&displacement, bytes + 3, sizeof(displacement));
		next = displacement - METER_MARK;
		if (next <= METER_PROFILE)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, set_mode, 0, (void *)next);
	}
}

static void find_stack_register(uint64_t id, unsigned int cpu)
{
	struct array *all = qemu_plugin_get_registers();
	struct register_descriptor *each = all->data;

	for (unsigned int i = 0; i < all->len; i++)
		if (!strcmp(each[i].name, "rsp"))
			stack_register = each[i].handle;
	register_value = g_byte_array_new();
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	qemu_plugin_register_vcpu_init_cb(id, find_stack_register);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
	return 0;
}
