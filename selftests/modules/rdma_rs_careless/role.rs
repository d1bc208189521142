// SPDX-License-Identifier: GPL-2.0

//! Runs a closure in any kind of callback.

use crate::*;

/// Who acts, and when. After a `~` each acts in its handler's destructor instead.
///
/// | Word | It acts |
/// |---|---|
/// | `listener` | in `Closing` |
/// | `subscription` | in its first event |
/// | `client` | in `remove` |
/// | `qp` | when its receive is flushed |
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub(crate) kind: &'static str,
    in_destructor: bool,
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let mut kinds = ["listener", "subscription", "client", "qp"].into_iter();
        Ok(Self {
            kind: kinds
                .find(|&it| it == word.trim_start_matches('~'))
                .ok_or(EINVAL)?,
            in_destructor: word.starts_with('~'),
        })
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

    /// Starts something that calls `act` once, as `role` says.
    pub(crate) fn cast(
        &self,
        role: Role,
        act: impl Fn() + Send + Sync + 'static,
    ) -> Result<(Cue, Handle)> {
        let acted = Count::new();
        let actor = Actor::new(move |call| {
            let is_cue = match call {
                Call::Drop => role.in_destructor,
                Call::Closing(..) | Call::Gid | Call::Remove(_) | Call::Received(..) => {
                    !role.in_destructor
                }
                _ => false,
            };
            if is_cue && acted.set(1) == 0 {
                act();
            }
        })?;
        match role.kind {
            "listener" => {
                let listener = bind(self.0)?.listen(1, actor)?;
                Ok((Cue::Id(Id::clone(&listener)), handle(listener)?))
            }
            "subscription" => Ok((Cue::None, handle(Subscription::new(actor)?)?)),
            "client" => Ok((Cue::None, handle(Registration::new(actor)?)?)),
            _ => {
                let qp = self.1.qp(QpType::Ud, Arc::new(actor, GFP_KERNEL)?)?;
                qp.post_recv(zeros(64)?)?;
                Ok((Cue::Qp(qp.clone()), handle(qp)?))
            }
        }
    }
}
