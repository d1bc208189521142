// SPDX-License-Identifier: GPL-2.0

//! Owned address attributes.
