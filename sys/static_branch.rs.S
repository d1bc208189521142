/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The assembly that static_branch_unlikely! includes, with the operands that it names.
 */

#include <linux/jump_label.h>

// Cut here.

::kernel::concat_literals!(ARCH_STATIC_BRANCH_ASM("{symb} + {off} + {branch}", "{l_yes}"))
