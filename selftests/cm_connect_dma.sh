#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# cm_connect.sh through real DMA.
#
# sanitizers: no, cm_connect.sh runs there, and verbs_dma.sh and hardware.sh check the mappings

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/quirks.sh
. "$SELFTESTS/lib/quirks.sh"

through_dma cm_connect.sh
