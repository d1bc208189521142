// SPDX-License-Identifier: GPL-2.0

//! Turns a host's request into a queue, and follows its connection.

use crate::{
    adapter::{
        Adapters,
        Claim, //
    },
    capsule::{
        Capsule,
        MAX_TRANSFER, //
    },
    handshake::{
        Refusal,
        Wish, //
    },
    link::{
        Link,
        Wire,
        CQE_LEN, //
    },
    nvmet::{
        self,
        Queue, //
    },
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        Arc,
        SetOnce, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    compat::ENOTCONN,
    verbs::*, //
};

/// How many commands of a queue move their data at once. Others wait for room.
const IO_TRANSFERS: u32 = 32;
const ADMIN_TRANSFERS: u32 = 2;

/// The handler of a port's listener.
#[derive(Clone)]
pub(crate) struct Acceptor {
    pub(crate) port: nvmet::Port,
    pub(crate) adapters: Adapters,
    /// The most in-capsule data.
    pub(crate) data_size: u32,
    pub(crate) max_depth: u32,
}

impl Acceptor {
    fn prepare(&self, request: &mut ConnectRequest, wish: Wish) -> Result<Warden> {
        let (device, depth) = (request.device()?, wish.depth);
        let (count, data_size) = match wish.is_admin() {
            true => (ADMIN_TRANSFERS, 0),
            false => (IO_TRANSFERS, self.data_size),
        };
        let transfers = Transfers::new(count.min(depth), MAX_TRANSFER.div_ceil(PAGE_SIZE as u32));
        // With one to spare, a command too many arrives and is seen.
        let receives = depth + 1;
        // A response after a write takes two, beside those that are unsignalled.
        let send_depth = depth.max(3);
        let entries = send_depth + transfers.cq_entries(&device)?;
        let (equipment, _claim) =
            self.adapters
                .equip(&device, entries, receives, self.data_size)?;

        let init = QpInit::new(&equipment.pd, &equipment.cq)
            .send_depth(send_depth)
            .send_sges(2)
            .recv_depth(receives)
            .recv_sges(Capsule::segments(data_size))
            .inline_size(CQE_LEN as u32)
            .transfers(transfers);
        let init = equipment.srq.as_ref().map_or(init, |srq| init.srq(srq));
        let wire = Arc::new(
            Wire {
                queue: SetOnce::new(),
            },
            GFP_KERNEL,
        )?;
        let qp = request.create_qp(&init, wire.clone())?;
        if equipment.srq.is_none() {
            for _ in 0..receives {
                qp.post_recv(Capsule::new(&device, data_size)?)?;
            }
        }

        // The queue comes last. Its end closes the id, which a reject would still need.
        let addresses = request
            .local_addr()
            .zip(request.peer_addr())
            .ok_or(ENOTCONN)?;
        let link = Link::new(
            Id::clone(request),
            qp,
            equipment.srq.clone(),
            &device,
            depth,
            send_depth,
        );
        let queue = Queue::new(&self.port, (addresses.0.ip(), addresses.1.ip()), link)?;
        wire.queue.populate(queue.clone());
        Ok(Warden { queue, _claim })
    }

    fn judge(&self, request: &mut ConnectRequest, data: &[u8]) -> Result<(Wish, Warden), Refusal> {
        let wish = Wish::parse(data, self.max_depth)?;
        if request.params().initiator_depth == 0 {
            return Err(Refusal::ReadDepth);
        }
        let warden = self.prepare(request, wish).map_err(|error| {
            pr_err!("cannot make a queue of depth {}: {error:?}\n", wish.depth);
            Refusal::NoResources
        })?;
        Ok((wish, warden))
    }
}

impl ListenHandler for Acceptor {
    fn request(&mut self, mut request: ConnectRequest, data: &[u8]) {
        let answered: Result = match (self.judge(&mut request, data), request.device()) {
            (Ok((wish, warden)), Ok(device)) => {
                let granted = wish.granted();
                let params = ConnParams::new()
                    .depths_for(request.params(), &Limits::of(&device))
                    .responder_resources(0)
                    .private_data(&granted);
                let connection = request.accept(&params, warden);
                connection.map(Connection::detach).map_err(Error::from)
            }
            (judged, _) => {
                let refusal = judged.err().unwrap_or(Refusal::NoResources);
                pr_debug!("rejecting {:?}: {refusal:?}\n", request.peer_addr());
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
struct Warden {
    queue: Arc<Queue<Link>>,
    _claim: Claim,
}

impl ConnectionHandler for Warden {
    fn event(&mut self, _id: &Id, event: Event<'_>) {
        if matches!(
            event,
            Event::AddrChange | Event::Unreachable | Event::Closing(_)
        ) {
            self.queue.close();
        }
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        self.queue.close();
    }
}
