// SPDX-License-Identifier: GPL-2.0

//! Choosing a source GID from C.

use super::stats::{
    count,
    count_fallback,
    Call, //
};
use crate::{
    device::Device,
    gid_cache::{
        Basis,
        CoreRef,
        Family,
        Gid,
        GidType,
        SelectError,
        Selection,
        Selector, //
    },
    sys::{
        bindings,
        net::{
            Namespace,
            NetDevice, //
        },
    },
};
use kernel::prelude::*;

check_signature!(rdma_rs_select_gid);

/// # Safety
///
/// Each pointer in `from` is null, or valid for `'a`.
unsafe fn selector<'a>(
    device: &'a Device,
    from: &bindings::rdma_rs_gid_selector,
) -> Result<Selector<'a>> {
    let mut to = Selector::new(device);
    if from.port_num != 0 {
        to = to.port(from.port_num);
    }
    // SAFETY: By the safety requirements; the type is transparent.
    if let Some(namespace) = unsafe { from.net.cast::<Namespace>().as_ref() } {
        to = to.namespace(namespace);
    }
    // SAFETY: Likewise.
    if let Some(netdev) = unsafe { from.ndev.cast::<NetDevice>().as_ref() } {
        to = to.netdev(netdev);
    }
    // SAFETY: Likewise.
    if let Some(vrf) = unsafe { from.vrf.cast::<NetDevice>().as_ref() } {
        to = to.vrf(vrf);
    }
    if !from.subnet.is_null() {
        // SAFETY: By the safety requirements. A GID in a packet may be unaligned.
        let subnet = unsafe { from.subnet.cast::<Gid>().read_unaligned() };
        to = to.subnet(subnet, from.prefix_len);
    }
    if !from.dgid.is_null() {
        // SAFETY: Likewise.
        to = to.destination(unsafe { from.dgid.cast::<Gid>().read_unaligned() });
    }
    for bit in (0..u32::BITS).filter(|bit| from.gid_types >> bit & 1 != 0) {
        to = to.gid_type(GidType::from_raw(bit));
    }
    match from.family.into() {
        bindings::AF_UNSPEC => Ok(to),
        bindings::AF_INET => Ok(to.family(Family::V4)),
        bindings::AF_INET6 => Ok(to.family(Family::V6)),
        _ => Err(EINVAL),
    }
}

/// # Safety
///
/// The caller may take references to the entries of `device`, which is that of `selector`.
unsafe fn select<'a>(
    device: &Device,
    selector: &Selector<'a>,
) -> Result<(CoreRef<'a>, Basis), SelectError> {
    match selector.choose() {
        Ok(Selection { entry, basis }) => {
            // SAFETY: By the safety requirements.
            let attr = unsafe { CoreRef::get(device, entry.port(), entry.index()) };
            if let Some(attr) = attr.ok().filter(|attr| entry.mirrors(attr)) {
                return Ok((attr, basis));
            }
        }
        Err(SelectError::Lookup(error)) if error != EINVAL => {}
        Err(error) => return Err(error),
    }
    count_fallback(Call::SelectGid);
    // SAFETY: By the safety requirements.
    unsafe { selector.choose_in_core() }
}

fn reason_of(error: SelectError) -> Option<bindings::rdma_rs_select_reason> {
    Some(match error {
        SelectError::NoEntries => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_NO_ENTRIES,
        SelectError::Namespace => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_NAMESPACE,
        SelectError::Netdev => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_NETDEV,
        SelectError::GidType => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_GID_TYPE,
        SelectError::Family => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_FAMILY,
        SelectError::Subnet => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_SUBNET,
        SelectError::LinkDown => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_LINK_DOWN,
        SelectError::NoRoute => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_NO_ROUTE,
        SelectError::NotOurs => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_NOT_OURS,
        SelectError::Tentative => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_TENTATIVE,
        SelectError::SlotTooHigh => bindings::rdma_rs_select_reason_RDMA_RS_SELECT_SLOT_TOO_HIGH,
        SelectError::Lookup(_) => return None,
    })
}

fn basis_of(basis: Basis) -> bindings::rdma_rs_select_basis {
    match basis {
        Basis::Route => bindings::rdma_rs_select_basis_RDMA_RS_BASIS_ROUTE,
        Basis::NoDestination => bindings::rdma_rs_select_basis_RDMA_RS_BASIS_NO_DESTINATION,
        Basis::NoRoute => bindings::rdma_rs_select_basis_RDMA_RS_BASIS_NO_ROUTE,
        Basis::OtherDevice => bindings::rdma_rs_select_basis_RDMA_RS_BASIS_OTHER_DEVICE,
        Basis::UnusableSource => bindings::rdma_rs_select_basis_RDMA_RS_BASIS_UNUSABLE_SOURCE,
    }
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_select_gid(
    device: *mut bindings::ib_device,
    constraints: *const bindings::rdma_rs_gid_selector,
    reason: *mut bindings::rdma_rs_select_reason,
) -> *const bindings::ib_gid_attr {
    count(Call::SelectGid);
    // SAFETY: The header asks for a valid device.
    let device = unsafe { Device::from_ptr(device) };
    // SAFETY: It asks for a valid selector or null.
    let constraints = unsafe { constraints.as_ref() };
    let selector = match constraints {
        // SAFETY: It asks for valid pointers or null.
        Some(constraints) => unsafe { selector(device, constraints) },
        None => Ok(Selector::new(device)),
    };
    let result = selector
        .map_err(SelectError::from)
        // SAFETY: It asks for what `rdma_get_gid_attr` needs.
        .and_then(|it| unsafe { select(device, &it) });
    let result = result.map(|(attr, basis)| {
        if let Some(out) = constraints.map(|it| it.basis).filter(|it| !it.is_null()) {
            // SAFETY: It asks for a valid pointer or null.
            unsafe { out.write(basis_of(basis)) };
        }
        attr.into_raw()
    });
    result.unwrap_or_else(|error| {
        if let Some(why) = reason_of(error).filter(|_| !reason.is_null()) {
            // SAFETY: It asks for a valid pointer or null.
            unsafe { reason.write(why) };
        }
        Error::from(error).to_ptr()
    })
}
