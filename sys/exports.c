// SPDX-License-Identifier: GPL-2.0
/*
 * Exports the crate's symbols, its C entry points and its helpers.
 */

#include <linux/export.h>

#define EXPORT(name) extern int name; EXPORT_SYMBOL_GPL(name)

#include "exports_generated.h"
