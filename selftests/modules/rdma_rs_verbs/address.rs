// SPDX-License-Identifier: GPL-2.0

//! Address attributes and handles, against ib_core's reference counts.

use crate::*;
use kernel::{
    bindings,
    error::from_err_ptr,
    workqueue::*, //
};

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// Returns attributes from `source` to itself.
pub(crate) fn roce(source: &Source) -> Result<AhAttr> {
    AhAttr::roce(source.pin()?, GlobalRoute::new(source.gid()), MAC)
}

pub(crate) fn is_from(attr: &AhAttr, source: &Source) -> bool {
    attr.sgid().map(PinnedGid::as_raw) == Some(source.probe.as_raw())
}

/// Prints the MAC address, hop limit, traffic class and destination.
pub(crate) fn describe(attr: &AhAttr, reply: &mut Reply) -> Result {
    let (Link::Roce { dmac }, Some(route)) = (attr.link(), attr.global_route()) else {
        return Err(EINVAL);
    };
    let [a, b, c, d, e, f] = dmac;
    reply.line(fmt!(
        "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x} hops={} class={} to={}",
        route.hop_limit,
        route.traffic_class,
        route.dgid
    ));
    Ok(())
}

pub(crate) fn show_move(a: &Source, b: &Source, reply: &mut Reply) -> Result {
    let mut show = |when: &str| {
        let (first, second) = (a.gid(), b.gid());
        let (m, n) = (a.refs(), b.refs());
        reply.line(fmt!("{when:<12} {first} held {m}, {second} held {n}"));
    };
    let src = roce(a)?;
    let mut dest = roce(b)?;
    check!(is_from(&dest, b));
    show("before");
    dest = src;
    show("dest = src");
    check!(is_from(&dest, a) && dest.global_route() == Some(GlobalRoute::new(a.gid())));
    drop(dest);
    show("drop(dest)");
    Ok(())
}

pub(crate) fn clone_and_replace(a: &Source, b: &Source) -> Result {
    let first = roce(a)?;
    let copy = first.try_clone()?;
    check!(a.refs() == 2 && is_from(&copy, a));
    let mut other = roce(b)?;
    other.replace(&first)?;
    check!(a.refs() == 3 && b.refs() == 0 && is_from(&other, a));
    other.replace(&copy)?;
    check!(a.refs() == 3);
    other.set_global_route(b.pin()?, GlobalRoute::new(b.gid()))?;
    check!(a.refs() == 2 && b.refs() == 1 && is_from(&other, b));

    let last = crate::atomically(|| {
        let last = other.try_clone();
        drop((first, copy, other));
        last
    });
    check!(a.refs() == 0 && b.refs() == 1);
    drop(last?);
    check!(b.refs() == 0);
    Ok(())
}

pub(crate) fn roce_fields(a: &Source) -> Result {
    let mut route = GlobalRoute::new(parse_gid("198.51.100.9")?);
    (route.flow_label, route.hop_limit, route.traffic_class) = (0xfffff, 9, 0x68);
    let mut attr = AhAttr::roce(a.pin()?, route, MAC)?;
    attr.set_service_level(15)?;
    attr.set_static_rate(7)?;
    check_err!(attr.set_service_level(16), EINVAL);
    check_err!(attr.set_static_rate(1), EINVAL);
    check!(attr.port() == a.port() && attr.service_level() == 15 && attr.static_rate() == 7);
    check!(attr.link() == Link::Roce { dmac: MAC } && attr.global_route() == Some(route));

    route.flow_label += 1;
    check_err!(AhAttr::roce(a.pin()?, route, MAC), EINVAL);
    let ipv6 = GlobalRoute::new(parse_gid("2001:db8::9")?);
    check_err!(AhAttr::roce(a.pin()?, ipv6, MAC), EINVAL);
    check_err!(AhAttr::infiniband(a.device(), a.port(), 1, 0), EINVAL);
    check!(a.refs() == 1);
    Ok(())
}

/// `ib` and `other` are on the InfiniBand and the RoCE port of one device.
pub(crate) fn infiniband(ib: &Source, other: &Source) -> Result {
    check_err!(AhAttr::infiniband(ib.device(), 0, 7, 0), EINVAL);
    check_err!(AhAttr::infiniband(ib.device(), 3, 7, 0), EINVAL);
    check_err!(AhAttr::infiniband(ib.device(), 1, 7, 0x80), EINVAL);
    check_err!(roce(ib), EINVAL);

    let pd = Pd::new::<TestModule>(ib.device())?;
    let mut attr = AhAttr::infiniband(ib.device(), 1, 0x1207, 3)?;
    let link = Link::InfiniBand {
        dlid: 0x1207,
        src_path_bits: 3,
    };
    check!(attr.link() == link && attr.global_route().is_none() && attr.sgid().is_none());
    drop(Ah::new(&pd, &attr.try_clone()?)?);

    let route = GlobalRoute::new(other.gid());
    check_err!(attr.set_global_route(other.pin()?, route), EINVAL);
    attr.set_global_route(ib.pin()?, route)?;
    check!(attr.link() == link && attr.global_route() == Some(route) && is_from(&attr, ib));
    let _ah = Ah::new(&pd, &attr)?;
    check!(ib.refs() == 2 && other.refs() == 0);
    Ok(())
}

pub(crate) fn omni_path(ib: &Source) -> Result {
    let mut raw = [0u64; 8];
    // SAFETY: There are 64 aligned bytes, and the probe keeps the attribute referenced.
    unsafe { c_half::vt_opa_attr(raw.as_mut_ptr().cast(), ib.probe.as_raw()) };
    // SAFETY: The attributes are valid while the probe lives.
    let attr = unsafe { AhAttr::copy_from_raw(raw.as_ptr().cast()) }?.try_clone()?;
    let link = Link::Opa {
        dlid: 0x12_3456,
        src_path_bits: 5,
        make_grd: true,
    };
    check!(attr.link() == link && is_from(&attr, ib) && ib.refs() == 1);
    // The port is InfiniBand.
    check_err!(Ah::new(&Pd::new::<TestModule>(ib.device())?, &attr), EINVAL);
    drop(attr);
    check!(ib.refs() == 0);
    Ok(())
}

fn check_infiniband_path(ib: &Source, id: *mut c_void, hop_limit: u8) -> Result {
    // SAFETY: The caller owns the id, and nothing changes it.
    let path = unsafe { IdRef::from_raw(id) }.path().ok_or(ENODATA)?;
    check!(path.sgid() == ib.gid() && path.dgid() == parse_gid("fe80::9")?);
    check!(path.slid() == Some(0x100) && path.dlid() == Some(0x1207) && path.dmac().is_none());
    check!(path.gid_type() == GidType::Ib && path.service_id() == 0x1234 && path.pkey() == 0x8001);
    check!(path.flow_label() == 0xabcde && path.hop_limit() == hop_limit);
    check!(path.traffic_class() == 0x20 && path.service_level() == 5 && path.mtu() == Some(2048));
    check!(path.rate() == 7 && path.packet_life_time() == 18 && path.is_reversible());

    check_err!(AhAttr::from_path(ib.device(), 2, &path, None), EINVAL);
    let attr = AhAttr::from_path(ib.device(), 1, &path, None)?;
    check!(attr.global_route().is_some() == (hop_limit != 0));
    // SAFETY: The id has a path, and the attributes are valid.
    to_result(unsafe { c_half::vt_same_as_core_path(id, attr.as_raw(), core::ptr::null()) })
}

pub(crate) fn infiniband_path(ib: &Source) -> Result {
    for hop_limit in [0, 4] {
        // SAFETY: The probe keeps the attribute referenced.
        let id = from_err_ptr(unsafe { c_half::vt_ib_id(ib.probe.as_raw(), hop_limit) })?;
        let result = check_infiniband_path(ib, id, hop_limit);
        // SAFETY: The id is ours and is not used again.
        unsafe { c_half::vt_destroy_id(id) };
        result?;
    }
    check!(ib.refs() == 0);
    Ok(())
}

/// Succeeds or fails as making attributes from `a` does.
pub(crate) fn build(a: &Source) -> Result {
    let result = roce(a).map(drop);
    check!(a.refs() == 0);
    result
}

/// Makes `bad` the source of attributes from `a`, which must fail with the error given by number.
pub(crate) fn failed_change(a: &Source, bad: &Source, args: &mut Args<'_>) -> Result {
    let error = Error::from_errno(-args.parse::<c_int>()?);
    let mut attr = roce(a)?;
    let route = GlobalRoute::new(bad.gid());
    check_err!(attr.set_global_route(bad.pin()?, route), error);
    check!(a.refs() == 1 && bad.refs() == 0);
    check!(is_from(&attr, a) && attr.global_route() == Some(GlobalRoute::new(a.gid())));
    Ah::new(&Pd::new::<TestModule>(a.device())?, &attr).map(drop)
}

pub(crate) fn resolve(a: &Source, dgid: Gid, reply: &mut Reply) -> Result {
    let result = AhAttr::resolve(a.pin()?, dgid).and_then(|attr| describe(&attr, reply));
    check!(a.refs() == 0);
    result
}

/// Succeeds or fails as making an address handle from `a` does.
pub(crate) fn handle(a: &Source) -> Result {
    let pd = Pd::new::<TestModule>(a.device())?;
    let attr = roce(a)?;
    let ah = Ah::new(&pd, &attr);
    check!(a.refs() == 1 + i64::from(ah.is_ok()));
    drop((attr, pd));
    check!(a.refs() == i64::from(ah.is_ok()));
    let result = crate::atomically(|| ah.map(drop));
    until(|| a.refs() == 0)?;
    result
}

pub(crate) fn foreign(a: &Source, b: &Source) -> Result {
    check_err!(
        Ah::new(&Pd::new::<TestModule>(b.device())?, &roce(a)?),
        EINVAL
    );
    check!(a.refs() == 0);
    Ok(())
}

#[pin_data]
struct Errand {
    attr: AhAttr,
    #[pin]
    work: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self> for Errand { self.work }
}

impl WorkItem for Errand {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        pr_err!("cancelled work ran on port {}\n", this.attr.port());
    }
}

pub(crate) fn cancelled_work(a: &Source) -> Result {
    let attr = roce(a)?;
    let job = Arc::pin_init(
        pin_init!(Errand {
            attr,
            work <- new_delayed_work!("Errand::work"),
        }),
        GFP_KERNEL,
    )?;
    let hour = kernel::time::msecs_to_jiffies(3_600_000);
    let (raw, work) = (Arc::as_ptr(&job), (&raw const job.work).cast_mut());
    check!(system_long().enqueue_delayed(job, hour).is_ok());
    let queued = a.refs();
    // SAFETY: The queue keeps the job alive, and `DelayedWork` is transparent.
    check!(unsafe { bindings::cancel_delayed_work_sync(work.cast()) });
    // SAFETY: The queue's reference is ours, since the work will not run.
    drop(unsafe { Arc::from_raw(raw) });
    check!(queued == 1 && a.refs() == 0);
    Ok(())
}

pub(crate) fn c_calls(a: &Source, b: &Source) -> Result {
    // SAFETY: The probes keep the attributes referenced.
    to_result(unsafe { c_half::vt_c_calls(a.probe.as_raw(), b.probe.as_raw()) })
}

pub(crate) fn c_onto_itself(a: &Source) -> Result {
    // SAFETY: The probe keeps the attribute referenced.
    to_result(unsafe { c_half::vt_c_onto_itself(a.probe.as_raw()) })
}
