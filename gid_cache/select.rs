// SPDX-License-Identifier: GPL-2.0

//! Chooses a source GID.

use super::{
    constraints::{
        Constraints,
        Scene, //
    },
    entries,
    Basis,
    CoreRef,
    Family,
    Gid,
    GidAttr,
    GidType,
    SelectError, //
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
        rcu, //
    },
};

/// The constraints on a source GID. Any context.
///
/// It never chooses an entry of another namespace or of a link that is down, an address that is not
/// this host's, is tentative or failed duplicate detection, or a slot above 255. With a
/// [`destination`](Self::destination) it never chooses an entry that cannot reach that. Among the
/// rest it prefers, in this order:
///
/// 1. An entry that is known to have a route, and then one in the sender's VRF.
/// 2. The address from which the kernel would send to the destination, as `ip route get` shows it,
///    and then the netdev of that route.
/// 3. The destination's subnet.
/// 4. RoCE v2.
/// 5. An address that is not link-local, one that the netdev has, and IPv4.
/// 6. The lowest port and slot.
///
/// If the winner is on another netdev than the kernel's route, the address from which the kernel
/// would send through that one comes first. The cost is linear in the entries.
///
/// With interrupts or softirqs off, only the kernel's FIB can be asked. No route can be known then
/// past an IPv6 `throw` route, nor for IPv6 at all unless the kernel has `CONFIG_NFT_FIB_IPV6=m`.
/// `docs/from-c.md` has the other differences.
///
/// # Examples
///
/// ```
/// use core::net::Ipv4Addr;
/// use rdma_cm_rs::{device::Device, gid_cache::{Basis, PinnedGid, Selector}};
///
/// fn source(device: &Device, peer: Ipv4Addr) -> Result<PinnedGid> {
///     let best = Selector::new(device).destination(peer).choose();
///     let best = best.inspect_err(|why| pr_warn!("no source GID: {}\n", why))?;
///     if best.basis == Basis::NoRoute {
///         pr_warn!("the source GID is a guess: {}\n", best.basis);
///     }
///     best.entry.pin()
/// }
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Selector<'a> {
    device: &'a Device,
    port: Option<u32>,
    constraints: Constraints<'a>,
}

/// A source GID, and how it was chosen.
#[derive(Clone)]
#[non_exhaustive]
pub struct Selection {
    /// The best entry.
    pub entry: ARef<GidAttr>,
    /// Whether a route or the ranking decided.
    pub basis: Basis,
}

impl<'a> Selector<'a> {
    /// Starts with every port of `device`.
    pub fn new(device: &'a Device) -> Self {
        Self {
            device,
            port: None,
            constraints: Constraints::default(),
        }
    }

    /// Allows only this port.
    pub fn port(mut self, port: u32) -> Self {
        self.port = Some(port);
        self
    }

    /// Allows only this namespace, and uses its routes. The default is that of the
    /// [`netdev`](Self::netdev) or the [`vrf`](Self::vrf), or else the initial one. InfiniBand
    /// entries have no netdev, and are in every namespace.
    pub fn namespace(mut self, namespace: &'a Namespace) -> Self {
        self.constraints.namespace = Some(namespace);
        self
    }

    /// Allows only this netdev, and routes as a sender that is bound to it: `ip route get … oif`.
    pub fn netdev(mut self, netdev: &'a NetDevice) -> Self {
        self.constraints.netdev = Some(netdev);
        self
    }

    /// Allows only the netdevs of this VRF, and uses its routes: `ip route get … vrf`.
    ///
    /// A netdev that is no VRF has none, which gives [`SelectError::Netdev`].
    pub fn vrf(mut self, vrf: &'a NetDevice) -> Self {
        self.constraints.vrf = Some(vrf);
        self
    }

    /// Allows only RoCE entries of this family.
    pub fn family(mut self, family: Family) -> Self {
        self.constraints.wishes.family = Some(family);
        self
    }

    /// Allows only this type, and those of other calls of this method.
    pub fn gid_type(mut self, gid_type: GidType) -> Self {
        self.constraints.wishes.allow(gid_type);
        self
    }

    /// Allows only this subnet. `prefix_len` is at most 32 for IPv4, and 128 otherwise.
    pub fn subnet(mut self, address: impl Into<Gid>, prefix_len: u8) -> Self {
        self.constraints.wishes.subnet = Some((address.into(), prefix_len));
        self
    }

    /// Allows only entries from whose address a route leads to `address` through their netdev.
    ///
    /// That is how ib_core routes a QP. RoCE v1 and a link-local IPv6 source cannot pass a gateway.
    /// An InfiniBand entry needs such a route on its IPoIB netdev, and an iWARP entry on its netdev
    /// or a VLAN of that. An InfiniBand GID and a multicast group need no route.
    pub fn destination(mut self, address: impl Into<Gid>) -> Self {
        self.constraints.wishes.destination = Some(address.into());
        self
    }

    /// Returns the best entry, or the constraint that removed the last candidates.
    pub fn select(&self) -> Result<ARef<GidAttr>, SelectError> {
        self.choose().map(|it| it.entry)
    }

    /// As [`Selector::select`], and also says whether a route decided.
    pub fn choose(&self) -> Result<Selection, SelectError> {
        let guard = rcu::read_lock();
        let scene = Scene::new(&self.constraints);
        let (entry, basis) = scene.decide(|contest| {
            for port in self.ports() {
                for entry in entries(self.device, port, &guard)? {
                    let netdev = match entry.netdev_any_state(&guard) {
                        Err(error) if error == EINVAL => continue,
                        netdev => netdev.ok(),
                    };
                    let what = (entry.gid(), entry.gid_type(), port, entry.index());
                    let it = scene.candidate(self.device, what, netdev, &guard);
                    contest.enter(entry, &it, || scene.probe(self.device, &it, netdev, &guard));
                }
            }
            Ok(())
        })?;
        let entry = entry.into();
        Ok(Selection { entry, basis })
    }

    /// As [`Selector::choose`], but from ib_core's own table.
    ///
    /// # Safety
    ///
    /// The device does not finish unregistering during the call, or while the result lives.
    pub(crate) unsafe fn choose_in_core(&self) -> Result<(CoreRef<'a>, Basis), SelectError> {
        let guard = rcu::read_lock();
        let scene = Scene::new(&self.constraints);
        scene.decide(|contest| {
            for port in self.ports() {
                for index in 0..self.device.gid_table_len(port)? {
                    // SAFETY: The caller keeps the device registered while the result lives.
                    let Ok(attr) = (unsafe { CoreRef::get(self.device, port, index) }) else {
                        continue;
                    };
                    let netdev = attr.netdev(&guard);
                    let what = (attr.key().gid, attr.gid_type(), port, index);
                    // A RoCE entry without a netdev is being deleted.
                    if netdev.is_some() || attr.gid_type() == GidType::Ib {
                        let it = scene.candidate(self.device, what, netdev, &guard);
                        contest.enter(attr, &it, || scene.probe(self.device, &it, netdev, &guard));
                    }
                }
            }
            Ok(())
        })
    }

    fn ports(&self) -> RangeInclusive<u32> {
        self.port.map_or(self.device.ports(), |port| port..=port)
    }
}
