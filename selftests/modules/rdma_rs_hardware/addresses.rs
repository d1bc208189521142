// SPDX-License-Identifier: GPL-2.0

//! Address attributes that an adapter cannot give, or must not be given.

use crate::*;

/// Attributes that lead from a local address back to it.
pub(crate) struct Kept {
    queues: Queues,
    entry: ARef<GidAttr>,
    attr: AhAttr,
}

impl Kept {
    pub(crate) fn new(ip: IpAddr) -> Result<Self> {
        let id = bind(ip)?;
        let entry = id.source_entry()?;
        Ok(Self {
            queues: Queues::of(&id)?,
            attr: AhAttr::resolve(entry.pin()?, entry.gid())?,
            entry,
        })
    }

    /// Waits until the address is gone, and prints what each verb then makes of the attributes.
    pub(crate) fn use_stale(self, reply: &mut Reply) -> Result {
        until(|| self.entry.is_stale())?;
        let handle = Ah::new(&self.queues.pd, &self.attr).map(drop);

        let qp = self.queues.qp(QpType::Rc, Actor::arc(idle)?)?;
        let rtr = ready_to_receive(self.attr, qp.num(), 1024);
        reply.line(fmt!("{handle:?} {:?}", qp.modify(&rtr)));
        Ok(())
    }
}

/// Sends a datagram from `ip` to itself, and asks its completion for the way back.
pub(crate) fn reply(ip: IpAddr) -> Result {
    let (Kept { queues, attr, .. }, (latest, theirs)) = (Kept::new(ip)?, shared(Bag::new()?)?);
    let actor = Actor::arc(move |call| {
        if let Call::Received(_, buffer, completion) = call {
            let _ = theirs.put((buffer, *completion));
        }
    })?;
    let qp = queues.qp(QpType::Ud, actor)?;
    start_datagrams(&qp)?;
    qp.post_recv(zeros(NETWORK_HEADER_LEN + 8)?)?;
    let request = SendRequest::new(zeros(8)?);
    qp.post_send(request.to(&Ah::new(&queues.pd, &attr)?, qp.num(), QKEY))?;

    let (buffer, completion) = latest.wait()?;
    AhAttr::from_completion(queues.pd.device(), 1, &completion, &buffer).map(drop)
}
