// SPDX-License-Identifier: GPL-2.0

//! Which entries a question is about, and which of them its asker may see.

use super::question::{
    Question,
    Term, //
};
use crate::{
    device::DeviceRef,
    gid_cache::{
        self,
        carries,
        is_link_local,
        GidAttr,
        Standing,
        Survey, //
    },
    net::{
        Namespace,
        NetDevice, //
    },
};
use core::ptr;
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    fs::LocalFile,
    prelude::*,
    sync::{
        aref::ARef,
        rcu, //
    },
    task::might_sleep,
};

/// How much a term has matched. Least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Found {
    Nothing,
    /// A device, which lacks the port.
    Device,
    /// A netdev, which no port serves.
    Netdev,
    Port,
}

/// A term, and what its name stands for.
struct Meaning<'a> {
    term: &'a Term<'a>,
    /// A device has just this name.
    is_device: bool,
    netdev: Option<ARef<NetDevice>>,
    found: Found,
    /// How it covers all the entries of the port at hand.
    covers: Option<Standing>,
}

impl Meaning<'_> {
    fn meet(&mut self, device: &DeviceRef, port: u32) {
        let (name, wanted) = (device.name(), self.term.name.to_bytes());
        let name = name.as_cstr().to_bytes();
        let covers = match &self.netdev {
            Some(netdev) => device.is_on(port, netdev).then_some(Standing::Aside),
            None if name == wanted => Some(Standing::Named),
            None if self.term.is_exact || !name.starts_with(wanted) => None,
            None if self.is_device => Some(Standing::Aside),
            None => Some(Standing::Named),
        };
        self.covers = covers.filter(|_| self.term.port.is_none_or(|it| it == port));
        self.found = self.found.max(match (covers, self.covers) {
            (None, _) => Found::Nothing,
            (_, None) => Found::Device,
            _ => Found::Port,
        });
    }

    /// Tells whether it names the netdev of `entry`, which is `netdev`.
    fn names(&self, entry: &GidAttr, netdev: Option<&NetDevice>) -> bool {
        let is_link = |link: &NetDevice| match entry.ip() {
            Some(_) => netdev.is_some_and(|it| ptr::eq(it, link)),
            None => carries(link, entry.gid(), netdev, &rcu::read_lock()),
        };
        self.term.port.is_none_or(|it| it == entry.port())
            && self.netdev.as_deref().is_some_and(is_link)
    }
}

/// A port that a question is about.
pub(super) struct Port<'a> {
    pub(super) device: &'a DeviceRef,
    pub(super) number: u32,
    /// A term has the whole name of its device, or of one of its netdevs.
    pub(super) is_named: bool,
    /// How many findings it has.
    pub(super) findings: usize,
}

pub(super) struct Scope<'a> {
    question: &'a Question<'a>,
    namespace: &'a Namespace,
    file: &'a LocalFile,
    meanings: KVec<Meaning<'a>>,
    pub(super) ports: KVVec<Port<'a>>,
}

/// Returns the devices that the reader of `file` may see. Sleeps.
pub(super) fn devices(namespace: &Namespace, file: &LocalFile) -> Result<KVVec<DeviceRef>> {
    let sees_all = Namespace::initial().is_administered(file);
    let mut devices = gid_cache::devices()?;
    devices.retain(|it| sees_all || it.is_in(namespace));
    Ok(devices)
}

impl<'a> Scope<'a> {
    pub(super) fn new(
        question: &'a Question<'a>,
        devices: &[DeviceRef],
        namespace: &'a Namespace,
        file: &'a LocalFile,
    ) -> Result<Self> {
        let mut meanings = KVec::with_capacity(question.terms.len(), GFP_KERNEL_ACCOUNT)?;
        for term in &question.terms {
            let is_device = devices.iter().any(|it| it.name().as_cstr() == term.name);
            let netdev = NetDevice::by_name(namespace, term.name).ok();
            let netdev = netdev.filter(|_| !is_device);
            meanings.push_within_capacity(Meaning {
                term,
                is_device,
                found: netdev.as_ref().map_or(Found::Nothing, |_| Found::Netdev),
                netdev,
                covers: None,
            })?;
        }
        Ok(Self {
            question,
            namespace,
            file,
            meanings,
            ports: KVVec::new(),
        })
    }

    /// Returns the netdev that the question names, if it has no other term.
    pub(super) fn sole_netdev(&self) -> Option<ARef<NetDevice>> {
        match &self.meanings[..] {
            [it] if !it.term.excludes => it.netdev.clone(),
            _ => None,
        }
    }

    /// Returns how much each term has matched.
    pub(super) fn found(&self) -> impl Iterator<Item = Found> + use<'_, 'a> {
        self.meanings.iter().map(|it| it.found)
    }

    fn may_see(&self, netdev: &NetDevice) -> bool {
        netdev.is_in(self.namespace, &rcu::read_lock())
            || netdev
                .namespace()
                .is_some_and(|it| it.is_administered(self.file))
    }

    /// Returns `None` for an entry that is not to be listed, and whether a term names its netdev.
    fn standing(
        &mut self,
        entry: &GidAttr,
        netdev: Option<&NetDevice>,
    ) -> Option<(Standing, bool)> {
        // A netdev's default GID is no reason to pass over the address of its VLAN.
        let is_default = entry.ip().is_some() && is_link_local(entry.gid());
        let is_telling = !is_default || self.question.destination.is_some_and(is_link_local);
        let wants_all = self.meanings.iter().all(|it| it.term.excludes);
        let (mut best, mut is_named) = (wants_all.then_some(Standing::Named), false);
        for it in &mut self.meanings {
            let names = it.names(entry, netdev);
            if names {
                it.found = Found::Port;
            }
            match it.term.excludes {
                true if names => return None,
                true => {}
                false => {
                    is_named |= names;
                    best = best.max(it.covers).max(match names {
                        true if is_telling => Some(Standing::Named),
                        true => Some(Standing::Aside),
                        false => it.netdev.as_ref().map(|_| Standing::Off),
                    });
                }
            }
        }
        Some((best?, is_named))
    }

    /// Adds the entries of a port to `survey`. Sleeps.
    pub(super) fn visit(
        &mut self,
        survey: &mut Survey<'_>,
        device: &'a DeviceRef,
        number: u32,
    ) -> Result {
        self.meanings
            .iter_mut()
            .for_each(|it| it.meet(device, number));
        let covering = || self.meanings.iter().filter(|it| it.covers.is_some());
        if covering().any(|it| it.term.excludes) {
            return Ok(());
        }
        let name = device.name();
        let mut is_named =
            covering().any(|it| it.netdev.is_some() || it.term.name == name.as_cstr());

        // Each entry has a read-side section of its own, as a namespace may have many rules.
        let mut entries =
            KVVec::with_capacity(device.gid_table_len(number)? as usize, GFP_KERNEL_ACCOUNT)?;
        match gid_cache::entries(device, number, &rcu::read_lock()) {
            // Its removal has begun.
            Err(error) if error == ENODEV => return Ok(()),
            all => all?.try_for_each(|it| entries.push_within_capacity(ARef::from(it)))?,
        }
        let before = survey.findings.len();
        for entry in &entries {
            might_sleep();
            if current!().signal_pending() {
                return Err(ERESTARTSYS);
            }
            let netdev = match entry.netdev_any_state(&rcu::read_lock()) {
                Err(error) if error == EINVAL => continue,
                netdev => netdev.ok().map(ARef::<NetDevice>::from),
            };
            let netdev = netdev.as_deref();
            if !netdev.is_none_or(|it| self.may_see(it)) {
                continue;
            }
            if let Some((standing, names)) = self.standing(entry, netdev) {
                is_named |= names;
                survey.add(device, entry, netdev, standing)?;
            }
        }
        let port = Port {
            device,
            number,
            is_named,
            findings: survey.findings.len() - before,
        };
        Ok(self.ports.push(port, GFP_KERNEL_ACCOUNT)?)
    }
}
