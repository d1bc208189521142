// SPDX-License-Identifier: GPL-2.0

//! Protection domains, queues and buffers.
