// SPDX-License-Identifier: GPL-2.0

//! Tests of address attributes and verbs, run through the control file.
//!
//! A command is the name of a test and its arguments, which are mostly sources. A source is
//! `DEVICE,PORT,GID`, with `,v1` added for RoCE v1; the GID `0` stands for slot 0.

#[macro_use]
#[path = "../harness/mod.rs"]
mod harness;

mod address;
mod c_half;
mod connected;
mod datagram;
mod describe;
mod objects;
mod raw;
mod resend;
mod side;

use harness::*;
use kernel::error::to_result;
use side::*;

module! {
    type: TestModule,
    name: "rdma_rs_verbs",
    description: "Tests of rdma_cm_rs's address attributes and verbs",
    license: "GPL",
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

    /// Resolves the way from here to `peer`.
    fn address_of(&self, peer: &Self) -> Result<AhAttr> {
        AhAttr::resolve(self.pin()?, peer.gid())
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

struct Commands {
    devices: Arc<Bag<DeviceRef>>,
    /// What stays between commands.
    kept: Bag<Qp<Logger>>,
    _client: Registration<Actor>,
}

impl Commands {
    fn new() -> Result<Self> {
        let (devices, theirs) = shared(Bag::new()?)?;
        let client = Actor::new(move |call| match call {
            Call::Add(device) => _ = theirs.put(device.clone()),
            Call::Remove(device) => {
                theirs.with(|all| all.retain(|it| it.index() != device.index()))
            }
            _ => (),
        })?;
        Ok(Self {
            devices,
            kept: Bag::new()?,
            _client: Registration::new(client)?,
        })
    }

    fn source(&self, args: &mut Args<'_>) -> Result<Source> {
        let mut parts = args.word()?.split(',');
        let mut part = || parts.next().ok_or(EINVAL);
        let (name, port, gid) = (part()?, part()?, part()?);
        let port = port.parse().map_err(|_| EINVAL)?;
        let v1 = part().is_ok();

        let named = |device: &&DeviceRef| device.name().as_cstr().to_bytes() == name.as_bytes();
        let device = self.devices.with(|all| all.iter().find(named).cloned());
        let device = &device.ok_or(ENODEV)?;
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

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let name = args.word()?;
        if name == "close" {
            return self.kept.newest().map(|qp| qp.close());
        }
        if name == "release" {
            return objects::release(&self.kept.take().ok_or(ENOENT)?);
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
            "keep" => objects::keep(a, args.word()?, &self.kept),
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
