// SPDX-License-Identifier: GPL-2.0

//! Why an id ended, in an operator's words. It holds no byte of a peer's, unless a consumer has quoted one.

use kernel::{
    fmt,
    prelude::*, //
};

use crate::{
    cm::proto::{
        CloseReason,
        Gist,
        RejectReason, //
    },
    compat::{
        EADDRINUSE,
        EADDRNOTAVAIL,
        ECONNRESET,
        EHOSTUNREACH,
        ENETUNREACH,
        ESHUTDOWN, //
    },
    sys::Name,
    verbs::Status, //
};

/// What a consumer has said of an end, in printable ASCII.
#[derive(Clone, Copy)]
pub(in crate::cm) struct Comment(Name<96>);

impl Comment {
    pub(in crate::cm) fn new(text: fmt::Arguments<'_>) -> Self {
        let text = Name::<96>::format(text);
        let printable = |&byte: &u8| {
            if (b' '..=b'~').contains(&byte) {
                byte
            } else {
                b'?'
            }
        };
        Self(Name::new(text.as_cstr().to_bytes().iter().map(printable)))
    }
}

/// What an id was doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Idle,
    Binding,
    Listening,
    ResolvingAddress,
    AddressResolved,
    ResolvingRoute,
    Routed,
    MakingQp,
    /// It is a request that has no answer yet.
    Requested,
    Connecting,
    Accepting,
    Established,
}

impl Activity {
    fn words(self) -> &'static str {
        match self {
            Self::Idle => "before connecting or listening",
            Self::Binding => "while binding",
            Self::Listening => "while listening",
            Self::ResolvingAddress => "while resolving the address",
            Self::ResolvingRoute => "while resolving the route",
            Self::AddressResolved | Self::Routed => "before connecting",
            Self::MakingQp => "while making the QP",
            Self::Requested => "before the request was answered",
            Self::Connecting => "while connecting",
            Self::Accepting => "while accepting",
            Self::Established => "while established",
        }
    }
}

/// What ended it.
#[derive(Clone, Copy)]
pub(in crate::cm) enum Ending {
    Local,
    Disconnected,
    Unreachable,
    DeviceRemoved,
    Failed(Error),
    /// With the length of the private data.
    RejectedByPeer(Gist, usize),
    RejectedHere(RejectReason, usize),
}

impl From<&CloseReason> for Ending {
    fn from(reason: &CloseReason) -> Self {
        match reason {
            CloseReason::Local => Self::Local,
            CloseReason::Disconnected => Self::Disconnected,
            CloseReason::Unreachable => Self::Unreachable,
            CloseReason::DeviceRemoved => Self::DeviceRemoved,
            CloseReason::Failed(error) => Self::Failed(*error),
            CloseReason::Rejected(it) => Self::RejectedByPeer(it.gist(), it.private_data().len()),
        }
    }
}

/// The kind of an end. As a number, it indexes what is kept for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Failed,
    Rejected,
    Closed,
}

impl Outcome {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Closed => "closed",
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Cause {
    pub(in crate::cm) activity: Activity,
    pub(in crate::cm) ending: Ending,
    /// The first request of its QP that failed other than by a flush.
    pub(in crate::cm) request: Option<Status>,
    pub(in crate::cm) comment: Option<Comment>,
}

impl Cause {
    pub(crate) fn outcome(&self) -> Outcome {
        use Activity::*;

        match (self.ending, self.activity) {
            (Ending::RejectedByPeer(..) | Ending::RejectedHere(..), _)
            | (Ending::Local, Requested) => Outcome::Rejected,
            (
                Ending::Local | Ending::Disconnected,
                Idle | Listening | AddressResolved | Routed | Established,
            ) if self.request.is_none() && self.comment.is_none() => Outcome::Closed,
            _ => Outcome::Failed,
        }
    }

    fn meaning(&self, error: Error) -> &'static str {
        use Activity::*;

        match (self.activity, error) {
            (_, ENOMEM) => "out of memory",
            (_, EINTR) => "a signal ended the wait",
            (_, ESHUTDOWN) => "the module is unloading",
            (_, EADDRINUSE) => "the port is in use",
            (_, ENETUNREACH | EHOSTUNREACH) => "no route to the peer",
            (Binding, EADDRNOTAVAIL) => "no netdev has the address, or the port is in use",
            (ResolvingAddress, EADDRNOTAVAIL) => "no usable source address",
            (Binding | ResolvingAddress, ENODEV) => {
                "no RDMA device has a GID for the source address"
            }
            (ResolvingAddress, ETIMEDOUT) => {
                "the next hop does not answer ARP or neighbour discovery"
            }
            (ResolvingRoute, ETIMEDOUT) => "the subnet administrator does not answer",
            (ResolvingRoute, EINVAL) => "there is no such path",
            (MakingQp, EINVAL) => "the device cannot make such a QP",
            (_, ETIMEDOUT) => "the peer did not answer in time",
            (_, ECONNRESET) => "the peer reset the connection",
            _ => "a call failed",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.activity.words())?;
        match self.ending {
            Ending::Local if self.activity == Activity::Requested => f.write_str("dropped here"),
            Ending::Local => f.write_str("closed here"),
            Ending::Disconnected => f.write_str("disconnected"),
            Ending::Unreachable => f.write_str("the peer does not answer"),
            Ending::DeviceRemoved => f.write_str("the device was removed"),
            Ending::Failed(error) => write!(f, "{} ({error:?})", self.meaning(error)),
            Ending::RejectedByPeer(gist, len) => f.write_fmt(fmt!("{gist}, with {len} bytes")),
            Ending::RejectedHere(reason, len) => f.write_fmt(fmt!(
                "rejected here: {} ({}), with {len} bytes",
                reason.name(),
                reason.0
            )),
        }?;
        if let Some(status) = self.request {
            f.write_fmt(fmt!("; a request had failed: {status}"))?;
        }
        match self.comment {
            Some(Comment(text)) => f.write_fmt(fmt!("; {text}")),
            None => Ok(()),
        }
    }
}

#[cfg(rdma_cm_rs_kunit)]
#[kernel::macros::kunit_tests(rdma_cm_rs_cause)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_is_cut_and_cannot_break_its_row() {
        let Comment(text) = Comment::new(fmt!("{}", "a\nb\x1b[2J\u{e9}"));
        assert!(text.as_cstr() == c"a?b?[2J??");
        let Comment(text) = Comment::new(fmt!("{:200}", 1));
        assert_eq!(text.as_cstr().to_bytes().len(), 95);
    }
}
