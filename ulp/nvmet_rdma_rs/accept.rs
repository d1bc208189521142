// SPDX-License-Identifier: GPL-2.0

//! Turns a host's request into a queue, and follows its connection.

use crate::{
    adapter::{
        Adapters,
        Claim, //
    },
    capsule::Capsule,
    fit::Fit,
    link::{
        Link,
        QpHandler,
        Queue, //
    },
    nvmet::{
        self,
        spec,
        PortConfig,
        QueueConfig, //
    },
    wire::*,
    Target,
};
use kernel::{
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
    verbs::*, //
};

/// The handler of a port's listener.
#[derive(Clone)]
pub(crate) struct Acceptor {
    id: u16,
    port: nvmet::Port,
    adapters: Adapters,
    wanted: Fit,
    wants_protection: bool,
    /// The indices of the devices about which the log has been told.
    reported: Arc<Mutex<KVec<u32>>>,
}

impl Acceptor {
    pub(crate) fn new(
        port: nvmet::Port,
        config: &PortConfig,
        adapters: &Adapters,
        wanted: Fit,
    ) -> Result<Self> {
        Ok(Self {
            id: config.id,
            port,
            adapters: adapters.clone(),
            wanted,
            wants_protection: config.wants_protection,
            reported: Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)?,
        })
    }

    pub(crate) fn close_queues(&self) {
        self.port.close_queues();
    }

    /// Returns the port's sizes on `device`, and logs once what the port does not get there. Sleeps.
    ///
    /// There are none if the operator counts on T10 protection that `device` has.
    pub(crate) fn fit(&self, device: &Device) -> Option<Fit> {
        let (id, fit) = (self.id, self.wanted.on(device));
        let is_refused = self.wants_protection && Limits::of(device).has(Capability::Integrity);
        let mut reported = self.reported.lock();
        if !reported.contains(&device.index()) {
            // Without memory it is only logged again.
            let _ = reported.push(device.index(), GFP_KERNEL);
            let name = device.name();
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
            is_admin: wish.is_admin(),
            max_depth: fit.depth,
            mdts: fit.mdts,
        };
        let id = Id::clone(request);
        let link = Link::new(id, qp, equipment.shared, device, fit, &sizes);
        let queue = nvmet::Queue::new(&self.port, config, link)?;
        handler.queue.populate(queue.clone());
        Ok(CmHandler { queue, _claim })
    }

    fn judge(
        &self,
        request: &mut ConnectRequest,
        data: &[u8],
    ) -> Result<(Wish, Limits, CmHandler), Refusal> {
        let device = request.device().map_err(|_| Refusal::NO_RESOURCES)?;
        let fit = self.fit(&device).ok_or(Refusal::NO_RESOURCES)?;
        let wish = Wish::parse(data, |id| match u32::from(id) {
            0 => Some(spec::NVME_AQ_DEPTH),
            id => (id <= spec::NVMET_NR_QUEUES).then_some(fit.depth),
        })?;
        if request.params().initiator_depth == 0 {
            return Err(Refusal::READ_DEPTH);
        }
        let handler = self.prepare(request, &device, fit, wish).map_err(|error| {
            pr_err!("cannot make a queue of depth {}: {error:?}\n", wish.depth);
            Refusal::NO_RESOURCES
        })?;
        Ok((wish, Limits::of(&device), handler))
    }
}

impl ListenHandler for Acceptor {
    fn request(&mut self, mut request: ConnectRequest, data: &[u8]) {
        let answered: Result = match self.judge(&mut request, data) {
            Ok((wish, limits, handler)) => {
                let granted = wish.granted();
                let params = ConnParams::new()
                    .depths_for(request.params(), &limits)
                    .responder_resources(0)
                    .private_data(&granted);
                let connection = request.accept(&params, handler);
                connection.map(Connection::detach).map_err(Error::from)
            }
            Err(refusal) => {
                pr_debug!("rejecting {:?}: {refusal}\n", request.peer_addr());
                let rejected = request.reject(&refusal.message(), RejectReason::CONSUMER_DEFINED);
                rejected.map_err(Error::from)
            }
        };
        if let Err(error) = answered {
            pr_debug!("cannot answer a request: {error:?}\n");
        }
    }

    fn event(&mut self, id: &Id, event: Event<'_>) {
        // The port then listens again.
        if matches!(event, Event::AddrChange) {
            id.close();
        }
    }
}

/// The handler of a queue's connection. The queue ends with it.
struct CmHandler {
    queue: Queue,
    _claim: Claim,
}

impl ConnectionHandler for CmHandler {
    fn event(&mut self, _id: &Id, event: Event<'_>) {
        if matches!(
            event,
            Event::AddrChange | Event::Unreachable | Event::Closing(_)
        ) {
            self.queue.close();
        }
    }
}

impl Drop for CmHandler {
    fn drop(&mut self) {
        self.queue.close();
    }
}
