// SPDX-License-Identifier: GPL-2.0

//! Runs a closure in any kind of callback.

use crate::{
    links::{
        self,
        Queues, //
    },
    stage::Handle, //
};
use core::{
    net::IpAddr,
    str::FromStr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Full, //
        },
        Arc, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    device::*,
    gid_cache::{
        self,
        Subscriber,
        Subscription, //
    },
    verbs::*, //
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// Acts in `Closing`.
    Listener,
    /// Acts in its first event.
    Subscription,
    /// Acts in `remove`.
    Client,
    /// Acts when its receive is flushed.
    Qp,
}

/// `listener`, `subscription`, `client` or `qp`. After a `~` it acts in its handler's destructor.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub(crate) kind: Kind,
    in_destructor: bool,
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let kind = match word.trim_start_matches('~') {
            "listener" => Kind::Listener,
            "subscription" => Kind::Subscription,
            "client" => Kind::Client,
            "qp" => Kind::Qp,
            _ => return Err(EINVAL),
        };
        let in_destructor = word.starts_with('~');
        Ok(Self {
            kind,
            in_destructor,
        })
    }
}

/// A handler of any kind that acts once.
pub(crate) struct Actor {
    act: KBox<dyn Fn() + Send + Sync>,
    in_destructor: bool,
    acted: AtomicFlag,
}

impl Actor {
    fn called(&self) {
        if !self.in_destructor && !self.acted.xchg(true, Full) {
            (self.act)();
        }
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        if self.in_destructor {
            (self.act)();
        }
    }
}

impl ListenHandler for Actor {
    fn request(&mut self, _: ConnectRequest, _: &[u8]) {}

    fn event(&mut self, _: &Id, event: Event<'_>) {
        if let Event::Closing(_) = event {
            self.called();
        }
    }
}

impl Subscriber for Actor {
    fn event(&mut self, _: gid_cache::Event<'_>) {
        self.called();
    }
}

impl Client for Actor {
    type Data = ();
    const NAME: &'static CStr = c"actor";

    fn add(&self, _: &DeviceRef) -> Result<Arc<()>> {
        Ok(Arc::new((), GFP_KERNEL)?)
    }

    fn remove(&self, _: &Device, _: Arc<()>) {
        self.called();
    }
}

impl Handler for Actor {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {}

    fn received(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {
        self.called();
    }
}

/// What makes an actor act, where that is up to the consumer.
pub(crate) enum Cue {
    None,
    Id(Id),
    Qp(Qp<Actor>),
}

impl Cue {
    pub(crate) fn give(self) {
        match self {
            Self::None => (),
            Self::Id(id) => id.close(),
            Self::Qp(qp) => qp.close(),
        }
    }
}

/// An address, and queues on its device.
pub(crate) struct Site(IpAddr, Queues);

impl Site {
    pub(crate) fn new(host: IpAddr) -> Result<Self> {
        Ok(Self(host, Queues::at(host, 4)?))
    }

    /// Starts something that calls `act` as `role` says.
    pub(crate) fn cast(
        &self,
        role: Role,
        act: impl Fn() + Send + Sync + 'static,
    ) -> Result<(Handle, Cue)> {
        let actor = Actor {
            act: KBox::new(act, GFP_KERNEL)?,
            in_destructor: role.in_destructor,
            acted: AtomicFlag::new(false),
        };
        match role.kind {
            Kind::Listener => {
                let listener = links::bind(QpType::Rc, self.0)?.listen(1, actor)?;
                boxed(Cue::Id(Id::clone(&listener)), listener)
            }
            Kind::Subscription => boxed(Cue::None, Subscription::new(actor)?),
            Kind::Client => boxed(Cue::None, Registration::new(actor)?),
            Kind::Qp => {
                let qp = self.1.datagram_qp(actor)?;
                qp.post_recv(KVec::from_elem(0, 64, GFP_KERNEL)?)?;
                boxed(Cue::Qp(qp.clone()), qp)
            }
        }
    }
}

fn boxed(cue: Cue, handle: impl Send + 'static) -> Result<(Handle, Cue)> {
    Ok((KBox::new(handle, GFP_KERNEL)?, cue))
}
