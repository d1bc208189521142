// SPDX-License-Identifier: GPL-2.0
/*
 * Exports the symbols of the keeper's crate.
 */

#include <linux/export.h>

#define EXPORT(name) extern int name; EXPORT_SYMBOL_GPL(name)

#include "exports_generated.h"
