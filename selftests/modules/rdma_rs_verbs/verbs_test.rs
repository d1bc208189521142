// SPDX-License-Identifier: GPL-2.0

//! Tests of address attributes and verbs, run through the control file.
//!
//! A command is the name of a test and its arguments, which are mostly sources. A source is
//! `DEVICE,PORT,GID`, with `,v1` added for RoCE v1; the GID `0` stands for slot 0.

use control::{
    Args,
    Control,
    Reply, //
};
use core::net::IpAddr;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        new_mutex,
        rcu,
        Arc,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};
use rdma_cm_rs::{
    compat::new_spinlock_irq,
    device::{
        Client,
        Device,
        DeviceRef,
        Registration, //
    },
    gid_cache::{
        self,
        Gid,
        GidAttr,
        GidType,
        PinnedGid, //
    },
    verbs::Qp,
};

/// Ends the test, and logs why, unless the condition holds.
macro_rules! check {
    ($condition:expr) => {
        if !$condition {
            pr_err!("{}:{}: {}\n", file!(), line!(), stringify!($condition));
            return Err(rdma_cm_rs::compat::EBADMSG);
        }
    };
}

/// As `check!`, for a call that must fail in a certain way.
macro_rules! check_err {
    ($result:expr, $error:expr) => {
        check!($result.err().map(Error::from) == Some($error))
    };
}

/// As `check!`, for a condition that must come to hold.
macro_rules! check_soon {
    ($condition:expr) => {
        check!($crate::soon(|| $condition))
    };
}

mod address;
mod c_half;
mod connected;
#[path = "../common/control.rs"]
mod control;
mod datagram;
mod describe;
mod objects;
mod raw;
mod recorder;
mod resend;

module! {
    type: VerbsTest,
    name: "rdma_rs_verbs",
    description: "Tests of rdma_cm_rs's address attributes and verbs",
    license: "GPL",
}

fn soon(mut condition: impl FnMut() -> bool) -> bool {
    (0..20_000).any(|_| {
        let holds = condition();
        if !holds {
            fsleep(Delta::from_millis(1));
        }
        holds
    })
}

/// Runs `work` with interrupts off, as far as a spinlock turns them off on this kernel.
fn atomically<R>(work: impl FnOnce() -> R) -> R {
    pin_init::stack_pin_init!(let lock = new_spinlock_irq!(()));
    let _guard = lock.lock();
    work()
}

/// A local GID, and a pin on it through which to watch ib_core's count.
struct Source {
    entry: ARef<GidAttr>,
    probe: PinnedGid,
    base: u32,
}

impl Source {
    fn device(&self) -> &Device {
        self.probe.device()
    }

    fn port(&self) -> u32 {
        self.entry.port()
    }

    fn gid(&self) -> Gid {
        self.entry.gid()
    }

    fn pin(&self) -> Result<PinnedGid> {
        self.entry.pin()
    }

    /// Returns the references that ib_core has counted since this value was made.
    fn refs(&self) -> i64 {
        // SAFETY: The probe keeps the attribute referenced.
        i64::from(unsafe { c_half::vt_gid_refs(self.probe.as_raw()) }) - i64::from(self.base)
    }
}

fn parse_gid(word: &str) -> Result<Gid> {
    word.parse::<IpAddr>().map(Gid::from).map_err(|_| EINVAL)
}

#[pin_data]
struct Shared {
    #[pin]
    devices: Mutex<KVec<DeviceRef>>,
    /// What stays between commands.
    #[pin]
    kept: Mutex<Option<Qp<recorder::Recorder>>>,
}

struct Tests(Arc<Shared>);

impl Client for Tests {
    type Data = ();
    const NAME: &'static CStr = c"rdma_rs_verbs";

    fn add(&self, device: &DeviceRef) -> Result<Arc<()>> {
        let data = Arc::new((), GFP_KERNEL)?;
        self.0.devices.lock().push(device.clone(), GFP_KERNEL)?;
        Ok(data)
    }

    fn remove(&self, device: &Device, _data: Arc<()>) {
        let mut devices = self.0.devices.lock();
        devices.retain(|known| known.index() != device.index());
    }
}

impl Tests {
    fn source(&self, args: &mut Args<'_>) -> Result<Source> {
        let mut parts = args.word()?.split(',');
        let mut part = || parts.next().ok_or(EINVAL);
        let (name, port, gid) = (part()?, part()?, part()?);
        let port = port.parse().map_err(|_| EINVAL)?;
        let v1 = part().is_ok();

        let devices = self.0.devices.lock();
        let named = |device: &&DeviceRef| device.name().as_cstr().to_bytes() == name.as_bytes();
        let device = devices.iter().find(named).ok_or(ENODEV)?;
        let guard = rcu::read_lock();
        let entry = if gid == "0" {
            gid_cache::get(device, port, 0, &guard)
        } else {
            let fits = |entry: &GidAttr| (entry.gid_type() == GidType::RoceV1) == v1;
            gid_cache::find_by_filter(device, port, &parse_gid(gid)?, fits, &guard)
        }?;
        let probe = entry.pin()?;
        Ok(Source {
            entry: entry.into(),
            // SAFETY: The probe keeps the attribute referenced.
            base: unsafe { c_half::vt_gid_refs(probe.as_raw()) },
            probe,
        })
    }
}

impl control::Handler for Tests {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let name = args.word()?;
        if name == "close" {
            return self.0.kept.lock().as_ref().map(Qp::close).ok_or(ENOENT);
        }
        if name == "release" {
            return objects::release(&self.0.kept.lock().take().ok_or(ENOENT)?);
        }
        let a = &self.source(args)?;
        match name {
            "exists" => Ok(()),
            "move" => address::show_move(a, &self.source(args)?, reply),
            "clone" => address::clone_and_replace(a, &self.source(args)?),
            "fields" => address::roce_fields(a),
            "infiniband" => address::infiniband(a, &self.source(args)?),
            "infiniband-path" => address::infiniband_path(a),
            "omni-path" => address::omni_path(a),
            "build" => address::build(a),
            "failed-change" => address::failed_change(a, &self.source(args)?, args),
            "resolve" => address::resolve(a, parse_gid(args.word()?)?, reply),
            "handle" => address::handle(a),
            "foreign" => address::foreign(a, &self.source(args)?),
            "cancel" => address::cancelled_work(a),
            "c-calls" => address::c_calls(a, &self.source(args)?),
            "c-self" => address::c_onto_itself(a),
            "arguments" => objects::bad_arguments(a, &self.source(args)?),
            "buffers" => objects::bad_buffers(a),
            "flush" => objects::flush(a),
            "own-callback" => objects::own_callback(a),
            "event" => objects::event(a),
            "with-raw" => raw::close_meanwhile(a),
            "limits" => describe::limits(a, reply),
            "words" => describe::words(a, reply),
            "depths" => connected::depths(a),
            "race" => objects::race(a, args.parse()?),
            "no-memory" => objects::no_memory(a, &self.source(args)?, reply),
            "keep" => objects::keep(a, args.word()?, &mut self.0.kept.lock()),
            "datagram" => datagram::round_trip(a, &self.source(args)?, reply),
            "datagram-errors" => datagram::errors(a),
            "datagram-longest" => datagram::longest(a, &self.source(args)?, args.parse()?),
            "resend" => resend::late_acknowledgements(a, &self.source(args)?, args.parse()?),
            "multicast" => datagram::multicast(a),
            "standalone" => connected::standalone(a),
            "managed" => connected::managed(a),
            "traffic" => connected::traffic(a, args.parse()?),
            "too-long" => connected::too_long(a),
            "rdma-read" => connected::rdma_read(a),
            "path" => connected::path(a, parse_gid(args.word()?)?, reply),
            _ => Err(EINVAL),
        }
    }
}

struct VerbsTest {
    _control: Control<Tests>,
    _client: Registration<Tests>,
}

impl kernel::Module for VerbsTest {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let shared = Arc::pin_init(
            pin_init!(Shared {
                devices <- new_mutex!(KVec::new()),
                kept <- new_mutex!(None),
            }),
            GFP_KERNEL,
        )?;
        Ok(Self {
            _client: Registration::new(Tests(shared.clone()))?,
            _control: Control::new(c"rdma_rs_verbs", Tests(shared))?,
        })
    }
}
