// SPDX-License-Identifier: GPL-2.0

//! Connects the queues of a controller, and ends them.

use crate::{
    commands::*,
    fit::Fit,
    nvme::{
        Request,
        *, //
    },
    wire::*,
    Host, //
};
use kernel::{
    fmt,
    prelude::*,
    sync::Arc,
    time::Delta, //
};
use rdma_cm_rs::{
    cm::*,
    compat::{EBADMSG, EOPNOTSUPP},
    device::DeviceRef,
    verbs::*,
};

const RESOLVE_TIMEOUT: Delta = Delta::from_secs(3);
const CONNECT_TIMEOUT: Delta = Delta::from_secs(30);

/// One queue's connection.
pub(crate) struct Queue {
    sender: Sender,
    cq: Cq,
    connection: Connection,
}

/// The handler of that connection.
struct CmHandler(Arc<Commands>);

impl ConnectionHandler for CmHandler {
    fn event(&mut self, _id: &Id, event: Event<'_>) {
        match event {
            Event::AddrChange => self
                .0
                .fail(fmt!("the local address has moved to another link")),
            Event::Unreachable => self.0.fail(fmt!("the next hop has changed")),
            Event::Closing(reason) => self.0.ended(fmt!("the connection has ended: {reason}")),
            _ => {}
        }
    }
}

impl Transport for Queue {
    fn connect(ctrl: &Arc<Ctrl<Self>>, config: QueueConfig) -> Result<Self> {
        let QueueConfig {
            depth,
            controller_id,
            capsule_len,
            ..
        } = config;
        let log = |why: fmt::Arguments<'_>| ctrl.recover(config.id, fmt!("cannot connect: {why}"));
        let endpoint = Endpoint::new::<Host>(QpType::Rc);
        let endpoint = endpoint.inspect_err(|error| log(fmt!("there is no id: {error:?}")))?;
        let id = Id::clone(&endpoint);
        let explain = |why: fmt::Arguments<'_>| {
            id.close_because(why);
            log(why);
        };
        let typed = ctrl
            .service_type
            .map_or(Ok(()), |it| id.set_service_type(it));
        let route =
            typed.and_then(|()| endpoint.resolve_addr(ctrl.source, ctrl.target, RESOLVE_TIMEOUT));
        let route = route.and_then(|it| it.resolve_route(RESOLVE_TIMEOUT));
        let mut route = route.inspect_err(|_| log(fmt!("{}", id.cause())))?;

        let device = route
            .device()
            .inspect_err(|_| log(fmt!("{}", id.cause())))?;
        let (fit, name) = (Fit::of(&device), device.name());
        let mut equip = || {
            let send_depth = fit.send_depth(depth);
            let vector = u32::from(config.id.saturating_sub(1)).checked_rem(fit.vectors);
            let context = if config.is_polled {
                PollContext::Direct
            } else {
                PollContext::Softirq
            };
            let cq = CqInit::new(send_depth + depth).vector(vector.unwrap_or(0));
            let cq = Cq::new::<Host>(&device, cq.poll_context(context))?;
            // With a domain of its own, no other connection can use its keys.
            let pd = Pd::new::<Host>(&device)?;
            let commands = Commands::new(ctrl, &id, config)?;
            let pool = MrPool::with_messages(
                &pd,
                config.tags,
                fit.capacity.pages,
                SQE_LEN,
                commands.clone(),
            )?;
            let init = QpInit::new(&pd, &cq)
                .send_depth(send_depth)
                .recv_depth(depth);
            let init = init.send_sges(1 + fit.data_segments).regions(&pool);
            let receiver = Receiver {
                commands: commands.clone(),
                pool: pool.clone(),
            };
            let qp = route.create_qp(&init, Arc::new(receiver, GFP_KERNEL)?)?;
            for _ in 0..depth {
                let buffer = DmaBuffer::new(&device, KVec::from_elem(0, CQE_LEN, GFP_KERNEL)?)?;
                qp.post_recv(KBox::new(buffer, GFP_KERNEL)?)?;
            }
            Ok((
                cq,
                Sender {
                    qp,
                    pool,
                    commands,
                    capsule_len,
                    fit,
                },
            ))
        };
        let (cq, sender) = equip().inspect_err(|&error| match error {
            EOPNOTSUPP => explain(fmt!("{name} cannot register memory as a host needs")),
            _ => explain(fmt!("{name} cannot make a queue of {}: {error:?}", depth)),
        })?;

        let message = Wish {
            id: config.id,
            depth,
            controller_id,
        }
        .message();
        let handler = CmHandler(sender.commands.clone());
        let params = ConnParams::new()
            .responder_resources(fit.reads)
            .private_data(&message);
        let connected = route.connect_wait(&params, handler, CONNECT_TIMEOUT);
        let (connection, reply) = connected.inspect_err(|reason| {
            let data = match reason {
                CloseReason::Rejected(rejection) => rejection.consumer_data(),
                _ => None,
            };
            match data.and_then(answer_field).filter(|&it| it != 0) {
                Some(status) => explain(fmt!("the target refuses: {}", Refusal(status))),
                None => log(fmt!("{}", id.cause())),
            }
        })?;
        // Only its format counts. A target may have fewer receives than it has been asked for.
        if answer_field(reply.private_data()).is_none() {
            explain(fmt!("the target's reply has an unknown format"));
            return Err(EBADMSG);
        }
        sender.commands.open();
        Ok(Self {
            sender,
            cq,
            connection,
        })
    }

    fn device(&self) -> &DeviceRef {
        self.cq.device()
    }

    fn capacity(&self) -> Capacity {
        self.sender.fit.capacity
    }

    #[inline(always)]
    fn submit(&self, request: Request) -> Result<(), (Request, Obstacle)> {
        self.sender.submit(request)
    }

    fn request_event(&self) {
        self.sender.request_event();
    }

    fn poll(&self) -> bool {
        self.cq.poll(u16::MAX).is_ok_and(|count| count > 0)
    }

    fn fail(&self, why: fmt::Arguments<'_>) {
        self.sender.commands.fail(why);
    }

    fn close(&self) {
        self.sender.commands.close();
        self.connection.close();
        // The id would close it too, but only after its handler has run, which memory can hold up.
        self.sender.qp.close();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // The crate logs a device that will not give a request up. That one then never completes.
        let _ = self.sender.qp.disconnect();
    }
}
