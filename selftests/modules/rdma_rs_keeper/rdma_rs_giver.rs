// SPDX-License-Identifier: GPL-2.0

//! Makes one of each handle on the device of 192.0.2.1, and gives them to `rdma_rs_keeper`.
//!
//! The generic code behind them is instantiated here, and goes when this module does.

#![forbid(unsafe_code)]

use core::net::Ipv4Addr;
use keeper::{
    Gift,
    Idle, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};
use rdma_cm_rs::{
    ah_attr::{
        AhAttr,
        GlobalRoute, //
    },
    cm::*,
    device::Registration,
    gid_cache::Subscription,
    verbs::*, //
};

module! {
    type: Giver,
    name: "rdma_rs_giver",
    description: "Gives its handles to another module",
    license: "GPL",
}

const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const GROUP: Ipv4Addr = Ipv4Addr::new(233, 252, 0, 1);

struct Giver;

impl kernel::Module for Giver {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let bind = |qp_type| Endpoint::new::<Self>(qp_type)?.bind((HOST, 0).into());
        let listener = bind(QpType::Rc)?.listen(1, Idle)?;
        let (mode, timeout) = (MulticastMode::Full, Delta::from_secs(20));
        let (membership, _) =
            bind(QpType::Ud)?.join_multicast(GROUP.into(), mode, Idle, timeout)?;

        let device = listener.device()?;
        let pd = Pd::new::<Self>(&device)?;
        let cq = Cq::new::<Self>(&device, CqInit::new(2))?;
        let handler = Arc::new(Idle, GFP_KERNEL)?;
        let qp = Qp::new(QpType::Ud, &QpInit::new(&pd, &cq), handler)?;
        qp.modify(&QpAttr::new(QpState::Init).port(1).pkey_index(0).qkey(1))?;
        qp.post_recv(KVec::from_elem(0, 64, GFP_KERNEL)?)?;
        let source = listener.source_entry()?.pin()?;
        let address = AhAttr::roce(source, GlobalRoute::new(HOST.into()), [2; 6])?;

        keeper::keep(Gift {
            registration: Registration::new(Idle)?,
            subscription: Subscription::new(Idle)?,
            endpoint: Endpoint::new::<Self>(QpType::Rc)?,
            ah: Ah::new(&pd, &address)?,
            listener,
            membership,
            address,
            qp,
            cq,
            pd,
        })?;
        Ok(Self)
    }
}
