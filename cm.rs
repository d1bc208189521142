// SPDX-License-Identifier: GPL-2.0

//! The connection manager.
