// SPDX-License-Identifier: GPL-2.0

//! The test consumer's Rust half: the safe API behind the functions that `gid_test.h` declares.
//!
//! C passes valid pointers, which arrive here as references and boxes.

// Handles are opaque pointers to C.
#![allow(improper_ctypes, improper_ctypes_definitions)]

mod answer;

use answer::{
    Answer,
    Question, //
};
use core::ptr::NonNull;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::{
        aref::ARef,
        rcu,
        Arc, //
    },
};
use rdma_cm_rs::{
    ah_attr::{
        AhAttr,
        GlobalRoute, //
    },
    device::{
        Client,
        Device,
        DeviceRef,
        Registration, //
    },
    gid_cache::{
        self,
        Event,
        GidAttr,
        PinnedGid,
        Subscriber,
        Subscription, //
    },
    net::NetDevice,
};

extern "C" {
    fn gid_test_changed(context: usize, change: u32, entry: Option<&GidAttr>);
    fn gid_test_client(device: &Device, added: bool) -> c_int;
}

fn boxed<T>(make: impl FnOnce() -> Result<T>, err: &mut c_int) -> Option<KBox<T>> {
    let result = make().and_then(|value| Ok(KBox::new(value, GFP_ATOMIC)?));
    result.inspect_err(|error| *err = error.to_errno()).ok()
}

#[no_mangle]
extern "C" fn gid_rs_ask(question: &Question<'_>, answer: &mut Answer) {
    answer.err = from_result(|| question.answer(answer).map(|()| 0));
}

#[no_mangle]
extern "C" fn gid_rs_hold(
    question: &Question<'_>,
    answer: &mut Answer,
) -> Option<NonNull<GidAttr>> {
    let held = question.hold(answer).map(ARef::into_raw);
    held.inspect_err(|error| answer.err = error.to_errno()).ok()
}

#[no_mangle]
extern "C" fn gid_rs_show(entry: &GidAttr, answer: &mut Answer) {
    answer.describe(entry);
}

/// # Safety
///
/// `entry` is from [`gid_rs_hold`], and is not used again.
#[no_mangle]
unsafe extern "C" fn gid_rs_drop(entry: NonNull<GidAttr>) {
    // SAFETY: By the safety requirements.
    drop(unsafe { ARef::from_raw(entry) });
}

#[no_mangle]
extern "C" fn gid_rs_pin(entry: &GidAttr, err: &mut c_int) -> Option<KBox<PinnedGid>> {
    boxed(|| entry.pin(), err)
}

#[no_mangle]
extern "C" fn gid_rs_show_pin(pin: &PinnedGid, answer: &mut Answer) {
    answer.describe_pin(pin);
}

#[no_mangle]
extern "C" fn gid_rs_pin_attr(pin: &PinnedGid) -> *const c_void {
    pin.as_raw()
}

#[no_mangle]
extern "C" fn gid_rs_use_pin(pin: &PinnedGid) -> c_int {
    from_result(|| {
        let route = GlobalRoute::new(pin.gid());
        let first = AhAttr::roce(pin.try_clone()?, route, [2, 0, 0, 0, 0, 1])?;
        first.try_clone()?.replace(&first).map(|()| 0)
    })
}

#[no_mangle]
extern "C" fn gid_rs_drop_pin(_pin: KBox<PinnedGid>) {}

/// C: `struct ib_uverbs_gid_entry`.
#[repr(C)]
struct Row {
    gid: [u8; 16],
    index: u32,
    port: u32,
    gid_type: u32,
    ifindex: i32,
}

fn fill<'a>(rows: &mut [Row], entries: impl Iterator<Item = &'a GidAttr>) -> Result<c_int> {
    let guard = rcu::read_lock();
    let mut rows = rows.iter_mut();
    let mut count = 0;
    for entry in entries {
        *rows.next().ok_or(E2BIG)? = Row {
            gid: entry.gid().to_bytes(),
            index: entry.index(),
            port: entry.port(),
            gid_type: answer::type_number(entry.gid_type()),
            ifindex: entry.netdev_any_state(&guard).map_or(0, |it| it.ifindex()),
        };
        count += 1;
    }
    Ok(count)
}

/// # Safety
///
/// `rows` points to `max` rows that nothing else uses.
#[no_mangle]
unsafe extern "C" fn gid_rs_list(device: &Device, port: u32, rows: *mut Row, max: usize) -> c_int {
    // SAFETY: By the safety requirements.
    let rows = unsafe { core::slice::from_raw_parts_mut(rows, max) };
    from_result(|| fill(rows, gid_cache::entries(device, port, &rcu::read_lock())?))
}

/// # Safety
///
/// As for [`gid_rs_list`].
#[no_mangle]
unsafe extern "C" fn gid_rs_table(device: &Device, rows: *mut Row, max: usize) -> c_int {
    // SAFETY: By the safety requirements.
    let rows = unsafe { core::slice::from_raw_parts_mut(rows, max) };
    from_result(|| {
        let table = gid_cache::query_table(device)?;
        fill(rows, table.iter().map(|entry| &**entry))
    })
}

#[no_mangle]
extern "C" fn gid_rs_hold_netdev(entry: &GidAttr) -> Option<NonNull<NetDevice>> {
    let netdev = entry.netdev(&rcu::read_lock()).map(ARef::from);
    netdev.map(ARef::into_raw).ok()
}

/// # Safety
///
/// `netdev` is from [`gid_rs_hold_netdev`], and is not used again.
#[no_mangle]
unsafe extern "C" fn gid_rs_drop_netdev(netdev: NonNull<NetDevice>) {
    // SAFETY: By the safety requirements.
    drop(unsafe { ARef::from_raw(netdev) });
}

/// Holds the address of a `struct watcher`.
struct Watcher(usize);

impl Subscriber for Watcher {
    fn event(&mut self, event: Event<'_>) {
        let (change, entry) = match event {
            Event::Added(entry) => (0, Some(entry)),
            Event::Removed(entry) => (1, Some(entry)),
            Event::Replayed => (2, None),
            Event::Resync => (3, None),
            _ => return,
        };
        // SAFETY: C frees the watcher only after it has dropped the subscription.
        unsafe { gid_test_changed(self.0, change, entry) };
    }
}

#[no_mangle]
extern "C" fn gid_rs_subscribe(context: usize, err: &mut c_int) -> Option<KBox<Subscription>> {
    boxed(|| Subscription::new(Watcher(context)), err)
}

#[no_mangle]
extern "C" fn gid_rs_unsubscribe(_subscription: KBox<Subscription>) {}

/// Its data is the device's index.
struct Noter;

impl Client for Noter {
    type Data = u32;
    const NAME: &'static CStr = c"gid_test_noter";

    fn add(&self, device: &DeviceRef) -> Result<Arc<u32>> {
        let data = Arc::new(device.index(), GFP_KERNEL)?;
        // SAFETY: It only reads the device's name.
        to_result(unsafe { gid_test_client(device, true) })?;
        Ok(data)
    }

    fn remove(&self, device: &Device, data: Arc<u32>) {
        assert_eq!(*data, device.index());
        // SAFETY: It only reads the device's name.
        unsafe { gid_test_client(device, false) };
    }
}

#[no_mangle]
extern "C" fn gid_rs_register(err: &mut c_int) -> Option<KBox<Registration<Noter>>> {
    boxed(|| Registration::new(Noter), err)
}

#[no_mangle]
extern "C" fn gid_rs_client_data(registration: &Registration<Noter>, device: &Device) -> c_int {
    from_result(|| {
        let data = registration.devices().get(device)?;
        (*data == device.index()).then_some(0).ok_or(EIO)
    })
}

#[no_mangle]
extern "C" fn gid_rs_unregister(_registration: KBox<Registration<Noter>>) {}
