// SPDX-License-Identifier: GPL-2.0

//! A consumer of rdma_cm_rs, to be compared with `../c/`. The commands of its control file:
//!
//! | Command | Does |
//! |---|---|
//! | `time KIND COUNT` | Prints the nanoseconds that so many requests take on the device `instant` |
//! | `open IP COUNT` | Listens there, and makes so many connections, one at a time |
//! | `close` | Closes those, and waits until both ends of each are gone |

#![forbid(unsafe_code)]

mod connections;
#[path = "../../selftests/modules/harness/control.rs"]
mod control;
mod requests;

use control::{
    Args,
    Control,
    Reply, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
};
use rdma_cm_rs::{
    compat::EOPNOTSUPP,
    device::{
        Client,
        Device,
        DeviceRef,
        Registration, //
    },
};

module! {
    type: Consumer,
    name: "rdma_rs_bench_rust",
    description: "The benchmark's consumer in Rust",
    license: "GPL",
}

#[derive(Default)]
struct State {
    instant: Option<DeviceRef>,
    connections: Option<connections::Connections>,
}

struct Shared(Arc<Mutex<State>>);

impl Client for Shared {
    type Data = ();
    const NAME: &'static CStr = c"rdma_rs_bench_rust";

    fn add(&self, device: &DeviceRef) -> Result<Arc<()>> {
        if device.name().as_cstr() != c"instant" {
            return Err(EOPNOTSUPP);
        }
        let data = Arc::new((), GFP_KERNEL)?;
        self.0.lock().instant = Some(device.clone());
        Ok(data)
    }

    fn remove(&self, _device: &Device, _data: Arc<()>) {
        self.0.lock().instant = None;
    }
}

impl control::Handler for Shared {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let mut state = self.0.lock();
        match args.word()? {
            "time" => {
                let device = state.instant.as_ref().ok_or(ENODEV)?;
                let time = requests::time(device, args.word()?, args.parse()?)?;
                reply.line(fmt!("{time}"));
            }
            "open" => state.connections = Some(connections::open(args.parse()?, args.parse()?)?),
            "close" => state.connections.take().ok_or(ENOENT)?.close(),
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}

struct Consumer {
    _control: Control<Shared>,
    _registration: Registration<Shared>,
}

impl kernel::Module for Consumer {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let state: Arc<Mutex<State>> = Arc::pin_init(new_mutex!(State::default()), GFP_KERNEL)?;
        Ok(Self {
            _registration: Registration::new(Shared(state.clone()))?,
            _control: Control::new(c"rdma_rs_bench_rust", Shared(state))?,
        })
    }
}
