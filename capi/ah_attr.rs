// SPDX-License-Identifier: GPL-2.0

//! The C entry points for address attributes.
