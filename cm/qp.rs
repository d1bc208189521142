// SPDX-License-Identifier: GPL-2.0

//! The queue pair of an id.

use kernel::{
    prelude::*,
    sync::{
        Arc,
        UniqueArc, //
    },
};

use super::{
    shared::{
        Fenced,
        Shared, //
    },
    wire::Message,
    ConnParams,
};
use crate::{
    sys::bindings,
    verbs::{
        self,
        Attachment,
        Loan,
        Qp,
        QpInit,
        QpType, //
    },
};

/// What keeps a QP in being for as long as rdma_cm or iw_cm may use it.
enum Hold {
    /// From `rdma_create_qp`.
    Made(Arc<Attachment>),
    /// The caller's own RC QP, which iw_cm looks up by number.
    Lent(Loan),
    /// The caller's own UD QP, of which only the number goes to the peer.
    Nothing,
}

/// The QP of an id. Dropping it may sleep, and has to wait until the id is destroyed.
pub(super) struct QueuePair {
    num: u32,
    /// It is an RC QP.
    pub(super) connected: bool,
    hold: Hold,
}

impl QueuePair {
    pub(super) fn attachment(&self) -> Option<Arc<Attachment>> {
        match &self.hold {
            Hold::Made(attachment) => Some(attachment.clone()),
            _ => None,
        }
    }

    pub(super) fn loan(&self) -> Option<&Loan> {
        match &self.hold {
            Hold::Made(attachment) => Some(attachment.loan()),
            Hold::Lent(loan) => Some(loan),
            Hold::Nothing => None,
        }
    }

    /// Returns whether this task runs one of the callbacks that teardown waits for.
    pub(super) fn in_callback(&self) -> bool {
        matches!(&self.hold, Hold::Made(attachment) if attachment.in_callback())
    }
}

impl Shared {
    fn lock_without_qp(&self) -> Result<Fenced<'_>> {
        let id = self.lock()?.fence();
        match self.mailbox.lock().qp {
            Some(_) => Err(EEXIST),
            None => Ok(id),
        }
    }

    /// Calls `rdma_create_qp`. The id has a route, and so a device.
    pub(super) fn create_qp<H: verbs::Handler>(
        &self,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<Qp<H>> {
        let room = UniqueArc::new_uninit(GFP_KERNEL)?;
        let id = self.lock_without_qp()?;
        id.device().ok_or(ENODEV)?;
        // The clone keeps a failure from running the consumer's destructor under our locks.
        // SAFETY: The id is valid, bound and without a QP. The attachment goes into the mailbox
        // under `calls`, and teardown takes it from there after `rdma_destroy_id`.
        let (qp, attachment) = unsafe { Qp::for_id(id.as_ptr(), init, handler.clone()) }?;
        self.mailbox.lock().qp = Some(QueuePair {
            num: qp.num(),
            connected: !id.is_datagram(),
            hold: Hold::Made(room.write(attachment).into()),
        });
        Ok(qp)
    }

    pub(super) fn use_qp<H: verbs::Handler>(&self, qp: &Qp<H>) -> Result {
        let device = qp.device()?;
        let id = self.lock_without_qp()?;
        let connected = qp.qp_type() == QpType::Rc;
        if connected == id.is_datagram() || id.device().ok_or(ENODEV)?.as_ptr() != device.as_ptr() {
            return Err(EINVAL);
        }
        let hold = if connected {
            Hold::Lent(qp.lend()?)
        } else {
            Hold::Nothing
        };
        self.mailbox.lock().qp = Some(QueuePair {
            num: qp.num(),
            connected,
            hold,
        });
        Ok(())
    }

    /// Checks that the id can send `message` with `params`. The result points into them.
    pub(super) fn conn_param(
        &self,
        params: &ConnParams<'_>,
        message: Message,
    ) -> Result<bindings::rdma_conn_param> {
        let id = self.lock()?.fence();
        let qp_num = match (&self.mailbox.lock().qp, message) {
            (Some(qp), _) => qp.num,
            // A UD connect only asks for the peer's QP.
            (None, Message::Connect) if id.is_datagram() => 0,
            (None, _) => return Err(EINVAL),
        };
        params.lower(&id, message, qp_num)
    }
}
