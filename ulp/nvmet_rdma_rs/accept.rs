// SPDX-License-Identifier: GPL-2.0

//! Turns a host's request into a queue, or rejects it.

use crate::{
    adapter::Adapters,
    capsule::Capsule,
    ending::CmHandler,
    fit::Fit,
    link::{
        Link,
        QpHandler, //
    },
    nvmet::{
        self,
        spec,
        PortConfig,
        QueueConfig,
        Topic, //
    },
    wire::*,
    Target,
};
use core::net::SocketAddr;
use kernel::{
    fmt,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex,
        SetOnce, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    compat::ENOTCONN,
    device::{
        Device,
        DeviceRef, //
    },
    verbs::*,
    Name, //
};

/// The handler of a port's listener.
#[derive(Clone)]
pub(crate) struct Acceptor {
    port: nvmet::Port,
    adapters: Adapters,
    wanted: Fit,
    wants_protection: bool,
    /// The devices about which the log has been told.
    fitted: Arc<Mutex<KVec<Fitted>>>,
}

/// What [`Acceptor::fit`] has found for a device.
struct Fitted {
    index: u32,
    name: Name<64>,
    fit: Option<Fit>,
}

impl Acceptor {
    pub(crate) fn new(
        port: nvmet::Port,
        config: &PortConfig,
        adapters: &Adapters,
        wanted: Fit,
    ) -> Result<Self> {
        Ok(Self {
            port,
            adapters: adapters.clone(),
            wanted,
            wants_protection: config.wants_protection,
            fitted: Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)?,
        })
    }

    /// Ends the port's connections, and forgets the device that it was on.
    pub(crate) fn leave_device(&self, why: fmt::Arguments<'_>) {
        self.port.close_queues(why);
        self.fitted.lock().clear();
    }

    /// Calls `f` with each device's name and sizes. For a wildcard port the first is `*`, with the
    /// sizes that no device has reduced. It hears of no removal, so it leaves out devices without queues.
    pub(crate) fn for_each_fit(&self, f: impl Fn(&CStr, Option<Fit>)) {
        let fitted = self.fitted.lock();
        if self.port.is_wildcard() || fitted.is_empty() {
            f(c"*", Some(self.wanted));
        }
        let is_current = |it: &&Fitted| {
            !self.port.is_wildcard() || it.fit.is_none() || self.adapters.has(it.index)
        };
        fitted
            .iter()
            .filter(is_current)
            .for_each(|it| f(it.name.as_cstr(), it.fit));
    }

    /// Returns the port's sizes on `device`, and logs once what the port does not get there. Sleeps.
    ///
    /// There are none if the operator counts on T10 protection that `device` has.
    pub(crate) fn fit(&self, device: &Device) -> Option<Fit> {
        let (id, fit) = (self.port.id(), self.wanted.on(device));
        let is_refused = self.wants_protection && Limits::of(device).has(Capability::Integrity);
        let (index, name) = (device.index(), device.name());
        let mut fitted = self.fitted.lock();
        if !fitted.iter().any(|it| it.index == index && it.name == name) {
            // It takes the place of a device that has been renamed, or made anew.
            fitted.retain(|it| it.index != index && it.name != name);
            let new = Fitted {
                index,
                name,
                fit: (!is_refused).then_some(fit),
            };
            // Without memory it is only logged again.
            let _ = fitted.push(new, GFP_KERNEL);
            if is_refused {
                pr_err!("port {id}: param_pi_enable is refused: only nvmet-rdma can use the T10 protection of {name}\n");
            } else if self.wants_protection {
                pr_warn!("port {id}: param_pi_enable is ignored: {name} has no T10 protection\n");
            }
            fit.reductions(&self.wanted, |size, from, to| {
                pr_warn!("port {id}: {name} reduces {size} from {from} to {to}\n");
            });
        }
        (!is_refused).then_some(fit)
    }

    fn prepare(
        &self,
        request: &mut ConnectRequest,
        device: &DeviceRef,
        fit: Fit,
        wish: Wish,
    ) -> Result<CmHandler> {
        let sizes = fit.queue(device, wish.depth, wish.is_admin())?;
        let (equipment, _claim) = self.adapters.equip(device, &fit, wish.is_admin())?;
        // Its handler waits whenever a backend does, so no other queue may depend on it.
        let cq = CqInit::new(sizes.cq_entries).vector(equipment.vector);
        let cq = Cq::new::<Target>(device, cq)?;
        let init = QpInit::new(&equipment.pd, &cq)
            .send_depth(sizes.send_depth)
            .inline_size(CQE_LEN as u32)
            .transfers(sizes.transfers);
        let init = match &equipment.shared {
            Some(shared) => init.srq(&shared.srq),
            None => init
                .recv_depth(sizes.receives)
                .recv_sges(Capsule::segments(fit.data_size)),
        };
        let handler = QpHandler {
            queue: SetOnce::new(),
        };
        let handler = Arc::new(handler, GFP_KERNEL)?;
        let qp = request.create_qp(&init, handler.clone())?;
        for _ in 0..sizes.receives {
            qp.post_recv(Capsule::new(device, fit.data_size)?)?;
        }

        // The queue comes last. Its end closes the id, which a reject would still need.
        let config = QueueConfig {
            target: request.local_addr().ok_or(ENOTCONN)?.ip(),
            host: request.peer_addr().ok_or(ENOTCONN)?.ip(),
            id: wish.id,
            depth: wish.depth,
            max_depth: fit.depth,
            mdts: fit.mdts,
        };
        let id = Id::clone(request);
        let link = Link::new(id, qp, equipment.shared, device, fit, &sizes);
        let queue = nvmet::Queue::new(&self.port, config, link)?;
        handler.queue.populate(queue.clone());
        Ok(CmHandler { queue, _claim })
    }

    /// Logs why a request fails.
    fn report(&self, topic: Topic, peer: Option<SocketAddr>, why: fmt::Arguments<'_>) {
        if let Some(peer) = peer.filter(|_| self.port.may_log(topic)) {
            pr_err!(
                "port {}: rejecting host {:?}: {why}\n",
                self.port.id(),
                peer.ip()
            );
        }
    }

    fn judge(
        &self,
        request: &mut ConnectRequest,
        data: &[u8],
        report: impl Fn(fmt::Arguments<'_>),
    ) -> Result<(Wish, Limits, CmHandler), Refusal> {
        let lack = |why: fmt::Arguments<'_>| {
            report(why);
            Refusal::NO_RESOURCES
        };
        let device = request
            .device()
            .map_err(|_| lack(fmt!("its adapter has gone")))?;
        let name = device.name();
        let fit = self
            .fit(&device)
            .ok_or_else(|| lack(fmt!("param_pi_enable is refused on {name}")))?;
        let wish = Wish::parse(data, |id| match u32::from(id) {
            0 => Some(spec::NVME_AQ_DEPTH),
            id => (id <= spec::NVMET_NR_QUEUES).then_some(fit.depth),
        });
        let wish = wish
            .and_then(|wish| match request.params().initiator_depth {
                0 => Err(Refusal::READ_DEPTH),
                _ => Ok(wish),
            })
            .inspect_err(|refusal| report(fmt!("{}", *refusal)))?;
        let handler = self.prepare(request, &device, fit, wish).map_err(|error| {
            lack(fmt!(
                "{name} cannot make a queue of {}: {error:?}",
                wish.depth
            ))
        })?;
        Ok((wish, Limits::of(&device), handler))
    }
}

impl ListenHandler for Acceptor {
    fn request(&mut self, mut request: ConnectRequest, data: &[u8]) {
        let peer = request.peer_addr();
        let report = |why: fmt::Arguments<'_>| self.report(Topic::Reject, peer, why);
        match self.judge(&mut request, data, report) {
            Ok((wish, limits, handler)) => {
                let granted = wish.granted();
                let params = ConnParams::new()
                    .depths_for(request.params(), &limits)
                    .responder_resources(0)
                    .private_data(&granted);
                match request.accept(&params, handler).map_err(Error::from) {
                    Ok(connection) => connection.detach(),
                    Err(error) => report(fmt!("the accept has failed: {error:?}")),
                }
            }
            // If that fails too, the host has gone or the drop of the request rejects it.
            Err(refusal) => _ = request.reject(&refusal.message(), RejectReason::CONSUMER_DEFINED),
        }
    }

    fn overflowed(&mut self, count: u32, last_peer: Option<SocketAddr>) {
        let why = "the backlog is full, or memory is short";
        self.report(
            Topic::Overflow,
            last_peer,
            fmt!("{why} (the last of {count} such requests)"),
        );
    }

    fn event(&mut self, id: &Id, event: Event<'_>) {
        // The port then listens again.
        if matches!(event, Event::AddrChange) {
            id.close();
        }
    }
}
