// SPDX-License-Identifier: GPL-2.0

//! The RDMA transport of the kernel's NVMe target, in the place of `nvmet-rdma`.
//!
//! `docs/nvme-target.md` is its manual.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod nvmet;

#[forbid(unsafe_code)]
mod accept;
#[forbid(unsafe_code)]
mod adapter;
#[forbid(unsafe_code)]
mod address;
#[forbid(unsafe_code)]
mod barrier;
#[forbid(unsafe_code)]
mod capsule;
#[forbid(unsafe_code)]
mod command;
#[forbid(unsafe_code)]
mod ending;
#[forbid(unsafe_code)]
mod fit;
#[forbid(unsafe_code)]
mod link;
#[forbid(unsafe_code)]
mod outbox;
#[forbid(unsafe_code)]
mod port;
#[forbid(unsafe_code)]
mod staging;
#[forbid(unsafe_code)]
#[path = "../text.rs"]
mod text;
#[forbid(unsafe_code)]
#[path = "../wire.rs"]
mod wire;

use kernel::prelude::*;

module! {
    type: Target,
    name: "nvmet_rdma_rs",
    description: "NVMe over RDMA target in Rust",
    license: "GPL",
}

rdma_cm_rs::flag_param!(USE_SRQ = "use_srq", "Receive through shared receive queues");
rdma_cm_rs::number_param!(
    SRQ_SIZE = "srq_size",
    "Depth of the shared receive queues of ports that are enabled later, at least 256",
    default: 1024,
    least: 256,
);

const C_MODULE: &CStr = c"nvmet_rdma";

type Target = nvmet::Registration<link::Link>;
