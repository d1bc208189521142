// SPDX-License-Identifier: GPL-2.0

//! Chooses a source GID.

use super::{
    entries,
    ranking::{
        Candidate,
        Contest,
        Wishes, //
    },
    CoreRef, Family, Gid, GidAttr, GidType, SelectError,
};
use crate::{
    device::Device,
    sys::net::{
        Namespace,
        NetDevice, //
    },
};
use core::ops::RangeInclusive;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        rcu::{
            self,
            Guard, //
        },
    },
};

/// The constraints on a source GID. Any context.
///
/// It never chooses an entry of another namespace or of a link that is down, an address that is
/// tentative or failed duplicate detection, or a slot above 255. Among the rest it prefers, in this
/// order: the destination's family, the destination's subnet, RoCE v2, an address that is not
/// link-local, and the lowest port and slot.
///
/// # Examples
///
/// ```
/// use core::net::Ipv4Addr;
/// use rdma_cm_rs::{device::Device, gid_cache::{PinnedGid, Selector}};
///
/// fn source(device: &Device, peer: Ipv4Addr) -> Result<PinnedGid> {
///     let best = Selector::new(device).destination(peer).select();
///     best.inspect_err(|why| pr_warn!("no source GID: {}\n", why))?.pin()
/// }
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Selector<'a> {
    device: &'a Device,
    port: Option<u32>,
    namespace: Option<&'a Namespace>,
    netdev: Option<&'a NetDevice>,
    wishes: Wishes,
}

impl<'a> Selector<'a> {
    /// Starts with every port of `device`.
    pub fn new(device: &'a Device) -> Self {
        Self {
            device,
            port: None,
            namespace: None,
            netdev: None,
            wishes: Wishes::default(),
        }
    }

    /// Allows only this port.
    pub fn port(mut self, port: u32) -> Self {
        self.port = Some(port);
        self
    }

    /// Allows only this namespace. The default is that of the [`netdev`](Self::netdev), or else the
    /// initial one. InfiniBand entries have no netdev, and are in every namespace.
    pub fn namespace(mut self, namespace: &'a Namespace) -> Self {
        self.namespace = Some(namespace);
        self
    }

    /// Allows only this netdev.
    pub fn netdev(mut self, netdev: &'a NetDevice) -> Self {
        self.netdev = Some(netdev);
        self
    }

    /// Allows only RoCE entries of this family.
    pub fn family(mut self, family: Family) -> Self {
        self.wishes.family = Some(family);
        self
    }

    /// Allows only this type, and those of other calls of this method.
    pub fn gid_type(mut self, gid_type: GidType) -> Self {
        self.wishes.allow(gid_type);
        self
    }

    /// Allows only this subnet. `prefix_len` is at most 32 for IPv4, and 128 otherwise.
    pub fn subnet(mut self, address: impl Into<Gid>, prefix_len: u8) -> Self {
        self.wishes.subnet = Some((address.into(), prefix_len));
        self
    }

    /// Prefers entries that suit this destination. It excludes none.
    pub fn destination(mut self, address: impl Into<Gid>) -> Self {
        self.wishes.destination = Some(address.into());
        self
    }

    /// Returns the best entry, or the constraint that removed the last candidates.
    pub fn select(&self) -> Result<ARef<GidAttr>, SelectError> {
        let guard = rcu::read_lock();
        let mut contest = Contest::new(&self.wishes)?;
        for port in self.ports() {
            for entry in entries(self.device, port, &guard)? {
                let netdev = match entry.netdev_any_state(&guard) {
                    Err(error) if error == EINVAL => continue,
                    netdev => netdev.ok(),
                };
                let what = (entry.gid(), entry.gid_type(), port, entry.index());
                self.enter(&mut contest, entry, what, netdev, &guard);
            }
        }
        contest.winner().map(ARef::from)
    }

    /// As [`Selector::select`], but from ib_core's own table.
    ///
    /// # Safety
    ///
    /// The device does not finish unregistering during the call, or while the result lives.
    pub(crate) unsafe fn select_in_core(&self) -> Result<CoreRef<'a>, SelectError> {
        let guard = rcu::read_lock();
        let mut contest = Contest::new(&self.wishes)?;
        for port in self.ports() {
            for index in 0..self.device.gid_table_len(port)? {
                // SAFETY: By the safety requirements.
                let Ok(attr) = (unsafe { CoreRef::get(self.device, port, index) }) else {
                    continue;
                };
                let netdev = attr.netdev(&guard);
                let what = (attr.key().gid, attr.gid_type(), port, index);
                // A RoCE entry without a netdev is being deleted.
                if netdev.is_some() || attr.gid_type() == GidType::Ib {
                    self.enter(&mut contest, attr, what, netdev, &guard);
                }
            }
        }
        contest.winner()
    }

    fn ports(&self) -> RangeInclusive<u32> {
        self.port.map_or(self.device.ports(), |port| port..=port)
    }

    fn enter<T>(
        &self,
        contest: &mut Contest<'_, T>,
        entry: T,
        (gid, gid_type, port, index): (Gid, GidType, u32, u32),
        netdev: Option<&NetDevice>,
        guard: &Guard,
    ) {
        let default = self.netdev.is_none().then(Namespace::initial);
        let namespace = self.namespace.or(default);
        let candidate = Candidate {
            gid,
            gid_type,
            index,
            in_namespace: netdev
                .zip(namespace)
                .is_none_or(|(it, net)| it.is_in(net, guard)),
            on_netdev: self
                .netdev
                .is_none_or(|it| Some(it.as_ptr()) == netdev.map(NetDevice::as_ptr)),
            link_up: match netdev {
                Some(netdev) => netdev.is_up() && netdev.has_carrier(),
                None => self.device.is_active(port),
            },
        };
        contest.enter(entry, &candidate, |ip| netdev?.address_state(ip, guard));
    }
}
