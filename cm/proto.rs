// SPDX-License-Identifier: GPL-2.0

//! What rdma_cm and the peer are told, and what they say: addresses, parameters, private data,
//! rejects, and the view of a `struct rdma_cm_id` that reads them.
//!
//! It takes no lock, and uses nothing else of `cm`.

mod addr;
mod data;
mod id_ref;
mod params;
mod reason;
mod reject;
mod wire;

pub use self::{
    addr::IbAddr,
    id_ref::{
        GidPair,
        IdRef, //
    },
    params::{
        ConnParams,
        DatagramPeer,
        PeerParams,
        Reply, //
    },
    reason::CloseReason,
    reject::{
        RejectReason,
        Rejection,
        RejectionKind, //
    },
};

pub(crate) use self::id_ref::End;

pub(super) use self::{
    data::PrivateData,
    reject::Gist,
    wire::{
        has_ip_header,
        SetupMessage,
        Wire, //
    },
};
