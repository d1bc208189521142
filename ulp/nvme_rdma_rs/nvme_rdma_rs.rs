// SPDX-License-Identifier: GPL-2.0

//! The RDMA transport of the kernel's NVMe host, in the place of `nvme-rdma`.
//!
//! `docs/nvme-host.md` is its manual.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod nvme;

#[forbid(unsafe_code)]
mod commands;
#[forbid(unsafe_code)]
mod fit;
#[forbid(unsafe_code)]
mod queue;
#[forbid(unsafe_code)]
#[path = "../text.rs"]
mod text;
#[forbid(unsafe_code)]
#[path = "../wire.rs"]
mod wire;

use self::{
    commands::*,
    fit::Fit,
    nvme::{
        Request,
        *, //
    },
    queue::Queue,
    text::failure_of,
    wire::*,
};
use kernel::{
    fmt,
    prelude::*,
    sync::Arc, //
};
use rdma_cm_rs::{
    cm::*,
    device::DeviceRef,
    verbs::*, //
};

module! {
    type: Host,
    name: "nvme_rdma_rs",
    description: "NVMe over RDMA host in Rust",
    license: "GPL",
}

rdma_cm_rs::flag_param!(
    REGISTER_ALWAYS = "register_always",
    "Is accepted for nvme-rdma's sake: memory is always registered",
    default: true,
);

const C_MODULE: &CStr = c"nvme_rdma";

type Host = Registration<Queue>;
