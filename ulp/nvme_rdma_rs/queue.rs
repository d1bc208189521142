// SPDX-License-Identifier: GPL-2.0

//! Connects the queues of a controller, and ends them.

use crate::*;
use kernel::time::Delta;
use rdma_cm_rs::compat::{
    EBADMSG,
    EOPNOTSUPP, //
};

const RESOLVE_TIMEOUT: Delta = Delta::from_secs(3);
const CONNECT_TIMEOUT: Delta = Delta::from_secs(30);

/// One queue's connection.
pub(crate) struct Queue {
    sender: Sender,
    connection: Connection,
}

/// The handler of that connection.
struct CmHandler(Arc<Commands>);

impl ConnectionHandler for CmHandler {
    fn event(&mut self, _id: &Id, event: Event<'_>) {
        let Self(commands) = self;
        match event {
            Event::AddrChange => commands.fail(fmt!("the local address has moved")),
            Event::Unreachable => commands.fail(fmt!("the next hop has changed")),
            Event::Closing(reason) => commands.ended(fmt!("the connection has ended: {reason}")),
            _ => {}
        }
    }
}

/// Finds the device and the path to the target.
fn resolve(endpoint: Endpoint, ctrl: &Ctrl<Queue>) -> Result<(DeviceRef, RouteResolved)> {
    if let Some(service_type) = ctrl.service_type {
        endpoint.set_service_type(service_type)?;
    }
    let address = endpoint.resolve_addr(ctrl.source, ctrl.target, RESOLVE_TIMEOUT)?;
    Ok((address.device()?, address.resolve_route(RESOLVE_TIMEOUT)?))
}

/// Makes a queue pair with all that it needs, and posts its receives.
fn equip(route: &mut RouteResolved, device: &DeviceRef, commands: Arc<Commands>) -> Result<Sender> {
    let (config, fit) = (commands.config, Fit::of(device));
    let (depth, sends) = (config.depth, fit.send_depth(config.depth));
    let vector = u32::from(config.id.saturating_sub(1)).checked_rem(fit.vectors);
    let context = match config.is_polled {
        true => PollContext::Direct,
        false => PollContext::Softirq,
    };
    let cq = CqInit::new(sends + depth).vector(vector.unwrap_or(0));
    let cq = Cq::new::<Host>(device, cq.poll_context(context))?;
    // With a domain of its own, no other connection can use its keys.
    let (pd, pages) = (Pd::new::<Host>(device)?, fit.capacity.pages);
    let pool = MrPool::with_messages(&pd, config.tags, pages, SQE_LEN, commands.clone())?;
    let receiver = Arc::new(Receiver { commands, pool }, GFP_KERNEL)?;
    let init = QpInit::new(&pd, &cq).send_depth(sends).recv_depth(depth);
    let init = init.send_sges(1 + fit.data_segments);
    let qp = route.create_qp(&init.regions(&receiver.pool), receiver.clone())?;
    for _ in 0..depth {
        let buffer = DmaBuffer::new(device, KVec::from_elem(0, CQE_LEN, GFP_KERNEL)?)?;
        qp.post_recv(KBox::new(buffer, GFP_KERNEL)?)?;
    }
    let (commands, pool) = (receiver.commands.clone(), receiver.pool.clone());
    Ok(Sender {
        qp,
        cq,
        pool,
        commands,
        fit,
    })
}

/// Returns the target's reason, if it has rejected the queue and has given one.
fn refusal(reason: &CloseReason) -> Option<Refusal> {
    let CloseReason::Rejected(rejection) = reason else {
        return None;
    };
    Some(Refusal(answer_field(rejection.consumer_data()?)?)).filter(|it| it.0 != 0)
}

impl Transport for Queue {
    fn init() {
        if !REGISTER_ALWAYS.value() {
            pr_warn!("register_always=N is ignored: it would let a target reach all memory\n");
        }
    }

    fn connect(ctrl: &Arc<Ctrl<Self>>, config: QueueConfig) -> Result<Self> {
        let log = |why: fmt::Arguments<'_>| ctrl.recover(config.id, fmt!("cannot connect: {why}"));
        let endpoint = Endpoint::new::<Host>(QpType::Rc);
        let endpoint = endpoint.inspect_err(|error| log(fmt!("there is no id: {error:?}")))?;
        let id = Id::clone(&endpoint);
        let explain = |why: fmt::Arguments<'_>| {
            id.close_because(why);
            log(why);
        };
        let resolved = resolve(endpoint, ctrl);
        let (device, mut route) = resolved.inspect_err(|_| log(fmt!("{}", id.cause())))?;
        let (name, depth) = (device.name(), config.depth);
        let sender = Commands::new(ctrl, &id, config).and_then(|it| equip(&mut route, &device, it));
        let sender = sender.inspect_err(|&error| match error {
            EOPNOTSUPP => explain(fmt!("{name} cannot register memory as a host needs")),
            _ => explain(fmt!("{name} cannot make a queue of {depth}: {error:?}")),
        })?;

        let wish = Wish {
            id: config.id,
            depth,
            controller_id: config.controller_id,
        };
        let (message, handler) = (wish.message(), CmHandler(sender.commands.clone()));
        let params = ConnParams::new().responder_resources(sender.fit.reads);
        let connected =
            route.connect_wait(&params.private_data(&message), handler, CONNECT_TIMEOUT);
        let (connection, reply) = connected.inspect_err(|reason| match refusal(reason) {
            Some(refusal) => explain(fmt!("the target refuses: {refusal}")),
            None => log(fmt!("{}", id.cause())),
        })?;
        // Only its format counts. A target may have fewer receives than it has been asked for.
        if answer_field(reply.private_data()).is_none() {
            explain(fmt!("the target's reply has an unknown format"));
            return Err(EBADMSG);
        }
        sender.commands.set_open(true);
        Ok(Self { sender, connection })
    }

    fn device(&self) -> &DeviceRef {
        self.sender.cq.device()
    }

    fn capacity(&self) -> Capacity {
        self.sender.fit.capacity
    }

    fn config(&self) -> &QueueConfig {
        &self.sender.commands.config
    }

    fn counts(&self) -> Counts {
        self.sender.commands.counts()
    }

    #[inline(always)]
    fn submit(&self, request: Request) -> Result<(), (Request, Obstacle)> {
        self.sender.submit(request)
    }

    fn request_event(&self) {
        self.sender.request_event();
    }

    fn poll(&self) -> bool {
        self.sender.cq.poll(u16::MAX).is_ok_and(|count| count > 0)
    }

    fn fail(&self, why: fmt::Arguments<'_>) {
        self.sender.commands.fail(why);
    }

    fn close(&self) {
        self.sender.commands.set_open(false);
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
