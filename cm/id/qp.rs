// SPDX-License-Identifier: GPL-2.0

//! The queue pair of an id.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    guard::HandlerGuard,
    inner::IdInner,
    mailbox::QueuePair, //
};
use crate::{
    cm::{
        diag::Activity,
        proto::{
            ConnParams,
            PeerParams,
            SetupMessage, //
        },
    },
    sys::bindings,
    verbs::{
        self,
        CmQpRef,
        ForId,
        Qp,
        QpInit,
        QpType, //
    },
};

impl IdInner {
    fn lock_without_qp(&self) -> Result<HandlerGuard<'_>> {
        let id = self.lock()?.lock_handler();
        let has_qp = self.mailbox.lock().qp().is_some();
        if has_qp {
            Err(EEXIST)
        } else {
            Ok(id)
        }
    }

    /// The caller has locked the id, so teardown finds the claim and ends it.
    fn set_qp<H: verbs::Handler>(self: &Arc<Self>, qp: &Qp<H>, qp_ref: Option<CmQpRef>) {
        let (num, connected) = (qp.num(), qp.qp_type() == QpType::Rc);
        self.update(|mailbox| {
            mailbox.set_qp(QueuePair {
                num,
                connected,
                qp_ref,
            })
        });
    }

    /// Calls `rdma_create_qp`. The id has a route, and so a device.
    pub(in crate::cm) fn create_qp<H: verbs::Handler>(
        self: &Arc<Self>,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<Qp<H>> {
        let id = self.lock_without_qp()?;
        id.device().ok_or(ENODEV)?;
        // SAFETY: The guard outlives this, and the id is bound and without a QP. Both teardown and
        // a recall make rdma_cm forget the QP first.
        let for_id = unsafe { ForId::new(id.as_ptr(), self.as_cm_owner()) };
        // The clone keeps a failure from running the consumer's destructor under our locks.
        let made = Qp::for_id(for_id, init, handler.clone());
        let (qp, qp_ref) = self.noting(Activity::MakingQp, made)?;
        self.set_qp(&qp, Some(qp_ref));
        Ok(qp)
    }

    pub(in crate::cm) fn use_qp<H: verbs::Handler>(self: &Arc<Self>, qp: &Qp<H>) -> Result {
        let device = qp.device()?;
        let id = self.lock_without_qp()?;
        let connected = qp.qp_type() == QpType::Rc;
        if connected == id.is_datagram() || id.device().ok_or(ENODEV)?.as_ptr() != device.as_ptr() {
            return Err(EINVAL);
        }
        // iw_cm looks an RC QP up by its number.
        let qp_ref = connected.then(|| qp.lend(self.as_cm_owner())).transpose()?;
        self.set_qp(qp, qp_ref);
        Ok(())
    }

    /// Returns the id's hold on its QP, if it has one.
    pub(in crate::cm) fn qp_ref(&self) -> Option<CmQpRef> {
        self.mailbox.lock().qp_ref().cloned()
    }

    /// Lets the QP send, since rdma_cm has made its connection. Sleeps.
    pub(in crate::cm) fn note_connected(&self) {
        self.qp_ref().inspect(CmQpRef::note_connected);
    }

    /// Notes a peer that serves no RDMA read.
    pub(in crate::cm) fn note_peer_depth(&self, peer: &PeerParams) {
        if let (0, Some(qp_ref)) = (peer.initiator_depth, self.mailbox.lock().qp_ref()) {
            qp_ref.limit_reads(0);
        }
    }

    /// Checks that the id can send `message` with `params`. The result points into them.
    pub(in crate::cm) fn conn_param(
        &self,
        params: &ConnParams<'_>,
        message: SetupMessage,
    ) -> Result<bindings::rdma_conn_param> {
        let id = self.lock()?.lock_handler();
        let qp_num = self.mailbox.lock().qp().map(|qp| qp.num);
        let qp_num = match (qp_num, message) {
            (Some(num), _) => num,
            // A UD connect only asks for the peer's QP.
            (None, SetupMessage::Connect) if id.is_datagram() => 0,
            (None, _) => return Err(EINVAL),
        };
        let mut raw = params.lower(&id, message, qp_num)?;
        if let Some(qp_ref) = self.mailbox.lock().qp_ref() {
            raw.srq = qp_ref.has_srq().into();
            qp_ref.limit_reads(raw.initiator_depth);
        }
        Ok(raw)
    }
}
