#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# cm_connect.sh through real DMA.

# shellcheck source=selftests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/quirks.sh
. "$SELFTESTS/lib/quirks.sh"

through_dma cm_connect.sh
