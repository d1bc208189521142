// SPDX-License-Identifier: GPL-2.0

//! The questions and answers of `gid_test.h`, and how the safe API answers them.

use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        rcu, //
    },
};
use rdma_cm_rs::{
    device::Device,
    gid_cache::{
        self,
        Basis,
        Family,
        Gid,
        GidAttr,
        GidType,
        L2Fields,
        PinnedGid,
        SelectError,
        Selection,
        Selector, //
    },
    net::{
        Namespace,
        NetDevice, //
    },
};

const OP_GET: u32 = 0;
const OP_QUERY: u32 = 1;
const OP_FIND_PORT: u32 = 2;
const OP_FIND: u32 = 3;
const OP_FILTER: u32 = 4;
const OP_SELECT: u32 = 5;

#[repr(C)]
pub(crate) struct Question<'a> {
    device: &'a Device,
    netdev: Option<&'a NetDevice>,
    vrf: Option<&'a NetDevice>,
    namespace: Option<&'a Namespace>,
    gid: [u8; 16],
    subnet: [u8; 16],
    op: u32,
    port: u32,
    /// A negative slot from C becomes one that is too high.
    index: u32,
    gid_type: i32,
    prefix_len: i32,
    family: u32,
    irqs_off: u32,
}

#[repr(C)]
pub(crate) struct Answer {
    gid: [u8; 16],
    netdev: *mut c_void,
    netdev_any_state: *mut c_void,
    hw_context: usize,
    pub(crate) err: i32,
    reason: u32,
    basis: u32,
    port: u32,
    index: u32,
    gid_type: u32,
    stale: u32,
    l2_err: i32,
    vlan: u16,
    mac: [u8; 6],
    netdev_name: [u8; 16],
}

pub(crate) fn type_number(gid_type: GidType) -> u32 {
    match gid_type {
        GidType::Ib => 0,
        GidType::RoceV1 => 1,
        GidType::RoceV2 => 2,
        _ => u32::MAX,
    }
}

/// Returns the `enum rdma_rs_select_reason`, or zero.
fn reason_number(error: SelectError) -> u32 {
    match error {
        SelectError::NoEntries => 1,
        SelectError::Namespace => 2,
        SelectError::Netdev => 3,
        SelectError::GidType => 4,
        SelectError::Family => 5,
        SelectError::Subnet => 6,
        SelectError::LinkDown => 7,
        SelectError::Tentative => 8,
        SelectError::SlotTooHigh => 9,
        SelectError::NoRoute => 10,
        SelectError::NotOurs => 11,
        _ => 0,
    }
}

/// Returns the `enum rdma_rs_select_basis`, or zero.
fn basis_number(basis: Basis) -> u32 {
    match basis {
        Basis::Route => 1,
        Basis::NoDestination => 2,
        Basis::NoRoute => 3,
        Basis::OtherDevice => 4,
        Basis::UnusableSource => 5,
        _ => 0,
    }
}

impl Question<'_> {
    fn gid_type(&self) -> GidType {
        match self.gid_type {
            0 => GidType::Ib,
            1 => GidType::RoceV1,
            _ => GidType::RoceV2,
        }
    }

    fn look_up<'g>(&'g self, guard: &'g rcu::Guard) -> Result<&'g GidAttr> {
        let (device, port, gid) = (self.device, self.port, &Gid::from_bytes(self.gid));
        match self.op {
            OP_GET => gid_cache::get(device, port, self.index, guard),
            OP_FIND_PORT => {
                gid_cache::find_by_port(device, port, gid, self.gid_type(), self.netdev, guard)
            }
            OP_FIND => gid_cache::find(device, gid, self.gid_type(), self.netdev, guard),
            OP_FILTER => {
                gid_cache::find_by_filter(device, port, gid, |it| it.index() >= self.index, guard)
            }
            _ => Err(EINVAL),
        }
    }

    fn select(&self) -> Result<Selection, SelectError> {
        let mut selector = Selector::new(self.device);
        if self.port != 0 {
            selector = selector.port(self.port);
        }
        if let Some(namespace) = self.namespace {
            selector = selector.namespace(namespace);
        }
        if let Some(netdev) = self.netdev {
            selector = selector.netdev(netdev);
        }
        if let Some(vrf) = self.vrf {
            selector = selector.vrf(vrf);
        }
        if self.family != 0 {
            selector = selector.family(if self.family == 4 {
                Family::V4
            } else {
                Family::V6
            });
        }
        if self.gid_type >= 0 {
            selector = selector.gid_type(self.gid_type());
        }
        if let Ok(prefix_len) = self.prefix_len.try_into() {
            selector = selector.subnet(Gid::from_bytes(self.subnet), prefix_len);
        }
        if self.gid != [0; 16] {
            selector = selector.destination(Gid::from_bytes(self.gid));
        }
        selector.choose()
    }

    pub(crate) fn hold(&self, answer: &mut Answer) -> Result<ARef<GidAttr>> {
        if self.op != OP_SELECT {
            return self.look_up(&rcu::read_lock()).map(ARef::from);
        }
        let best = self
            .select()
            .inspect_err(|&why| answer.reason = reason_number(why))?;
        answer.basis = basis_number(best.basis);
        Ok(best.entry)
    }

    pub(crate) fn answer(&self, answer: &mut Answer) -> Result {
        match self.op {
            OP_QUERY => {
                answer.gid = gid_cache::query(self.device, self.port, self.index)?.to_bytes();
            }
            OP_SELECT => {
                let entry = self.hold(answer)?;
                answer.describe(&entry);
            }
            _ => answer.describe(self.look_up(&rcu::read_lock())?),
        }
        Ok(())
    }
}

impl Answer {
    pub(crate) fn describe(&mut self, entry: &GidAttr) {
        self.gid = entry.gid().to_bytes();
        self.port = entry.port();
        self.index = entry.index();
        self.gid_type = type_number(entry.gid_type());
        self.stale = entry.is_stale().into();
        self.set_l2(entry.l2_fields());

        let guard = rcu::read_lock();
        self.netdev = self.name_netdev(entry.netdev(&guard));
        self.netdev_any_state = self.name_netdev(entry.netdev_any_state(&guard));
    }

    pub(crate) fn describe_pin(&mut self, pin: &PinnedGid) {
        self.gid = pin.gid().to_bytes();
        self.port = pin.port();
        self.index = pin.index();
        self.gid_type = type_number(pin.gid_type());
        self.stale = pin.is_stale().into();
        self.set_l2(pin.l2_fields());
        self.hw_context = pin.hw_context().addr();
    }

    fn set_l2(&mut self, fields: Result<L2Fields>) {
        match fields {
            Ok(fields) => (self.vlan, self.mac) = (fields.vlan_id.unwrap_or(0xffff), fields.mac),
            Err(error) => self.l2_err = error.to_errno(),
        }
    }

    fn name_netdev(&mut self, netdev: Result<&NetDevice>) -> *mut c_void {
        match netdev {
            Ok(netdev) => {
                let name = netdev.name();
                let name = name.as_cstr().to_bytes();
                self.netdev_name[..name.len()].copy_from_slice(name);
                netdev.as_raw()
            }
            Err(error) => ptr::without_provenance_mut(error.to_errno() as usize),
        }
    }
}
