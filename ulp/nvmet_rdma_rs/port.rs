// SPDX-License-Identifier: GPL-2.0

//! A port's settings, and the listener that is kept on its address.

use crate::{
    accept::Acceptor,
    adapter::Adapters,
    address::Address,
    capsule::MAX_DATA_SIZE,
    fit::Fit,
    nvmet::{
        self,
        spec::*,
        PortConfig, //
    },
    Target, //
};
use core::mem;
use kernel::{
    fmt,
    page::PAGE_SIZE,
    prelude::*,
    seq_file::SeqFile,
    seq_print,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Mutex, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    compat::{
        EADDRINUSE,
        EADDRNOTAVAIL,
        EOPNOTSUPP, //
    },
    net::Namespace,
    verbs::QpType, //
};

/// Why a port cannot listen.
struct Obstacle(Error);

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ENXIO => f.write_str("there is no such netdev"),
            EADDRNOTAVAIL => f.write_str("no netdev has the address"),
            ENODEV => f.write_str("no RDMA device has the address"),
            EADDRINUSE => f.write_str("another listener has the port"),
            error => write!(f, "{error:?}"),
        }
    }
}

#[derive(Default)]
struct Post {
    listener: Option<Listener>,
    /// The index of the device on which it has listened last, and the number of that one's port.
    device: Option<(u32, u32)>,
}

pub(crate) struct Port {
    id: u16,
    address: Address,
    /// `param_mdts`, which the core applies.
    mdts: Option<u8>,
    acceptor: Acceptor,
    post: Pin<KBox<Mutex<Post>>>,
    /// The errno of the [`Obstacle`] that it waits for, or 0. It can be read while a device holds `post` up.
    waits_for: Atomic<i32>,
}

/// Gives a setting its default or its limit, and returns it.
fn settle(setting: &mut Option<u32>, name: &str, default: u32, most: u32) -> u32 {
    let wanted = setting.unwrap_or(default);
    if wanted > most {
        pr_warn!("{name} is {wanted}, and is reduced to {most}\n");
    }
    *setting.insert(wanted.min(most))
}

impl Port {
    pub(crate) const COLUMNS: &str =
        "PORT ADDRESS STATE DEV INLINE DEPTH MAX_TRANSFER TRANSFERS SRQ CAUSE";

    pub(crate) fn new(
        adapters: &Adapters,
        port: nvmet::Port,
        address: Address,
        config: &mut PortConfig,
    ) -> Result<Self> {
        let (size, depth) = (&mut config.inline_data_size, &mut config.max_queue_size);
        let data_size = settle(
            size,
            "param_inline_data_size",
            PAGE_SIZE as u32,
            MAX_DATA_SIZE,
        );
        let (usual, most) = (NVME_RDMA_DEFAULT_QUEUE_SIZE, NVME_RDMA_MAX_QUEUE_SIZE);
        let max_depth = settle(depth, "param_max_queue_size", usual, most);
        // The core raises it so.
        let wanted = Fit::wanted(data_size, max_depth.max(NVMET_MIN_QUEUE_SIZE));
        let this = Self {
            id: port.id(),
            address,
            mdts: config.mdts,
            acceptor: Acceptor::new(port, config, adapters, wanted)?,
            post: KBox::pin_init(new_mutex!(Post::default()), GFP_KERNEL)?,
            waits_for: Atomic::new(0),
        };
        let may_wait = Namespace::initial().allows_nonlocal_bind(this.address.ip());
        let listened = this.listen(&mut this.post.lock());
        match listened {
            Ok(true) => {}
            Ok(false) => return Err(EOPNOTSUPP),
            Err(error @ (ENXIO | EADDRNOTAVAIL | ENODEV)) if may_wait => this.wait_for(error),
            Err(error) => {
                pr_err!(
                    "port {}: cannot listen on {}: {}\n",
                    this.id,
                    this.address,
                    Obstacle(error)
                );
                return Err(if error == ENXIO { EINVAL } else { error });
            }
        }
        Ok(this)
    }

    fn bind(&self) -> Result<Bound> {
        let address = self.address.resolve()?;
        let is_ours = self.address.is_local();
        let endpoint = Endpoint::new::<Target>(QpType::Rc)?;
        endpoint.set_af_only(true)?;
        endpoint.bind(address).map_err(|error| match error {
            // rdma_cm says so too where one of two listeners on a port is a wildcard.
            EADDRNOTAVAIL if is_ours => EADDRINUSE,
            error => error,
        })
    }

    /// Returns whether it can serve hosts there. If not, it rejects them.
    fn listen(&self, post: &mut Post) -> Result<bool> {
        let bound = self.bind()?;
        // A wildcard port has none. It learns of its devices from the hosts' requests.
        let device = bound.device().ok();
        let place = device.as_ref().map(|it| it.index()).zip(bound.port());
        if mem::replace(&mut post.device, place) != place {
            self.acceptor
                .leave_device(fmt!("the address has moved to another adapter"));
        }
        // Hosts ask for all their queues at once, and one reject fails a whole controller.
        let listener = bound.listen(Listener::MAX_BACKLOG, self.acceptor.clone())?;
        // Except on RoCE, rdma_cm takes a link-local address on trust.
        if listener.has_lost_address() {
            return Err(EADDRNOTAVAIL);
        }
        post.listener = Some(listener);
        let serves = device.is_none_or(|it| self.acceptor.fit(&it).is_some());
        self.waits_for.store(0, Relaxed);
        pr_info!("port {}: listening on {}\n", self.id, self.address);
        Ok(serves)
    }

    /// Logs each cause once, however long it lasts.
    fn wait_for(&self, error: Error) {
        if self.waits_for.xchg(error.to_errno(), Relaxed) != error.to_errno() {
            pr_warn!(
                "port {}: waiting to listen on {}: {}\n",
                self.id,
                self.address,
                Obstacle(error)
            );
        }
    }

    /// Follows the address.
    ///
    /// Connections are left alone if it is only deleted. Except on RoCE, they work again when it is back.
    pub(crate) fn tend(&self) {
        let mut post = self.post.lock();
        if let Some(old) = post
            .listener
            .take_if(|it| it.is_closed() || it.has_lost_address())
        {
            let is_closed = old.is_closed();
            drop(old);
            pr_info!("port {}: {} has gone or moved\n", self.id, self.address);
            if is_closed {
                self.acceptor.leave_device(fmt!(
                    "the port's adapter has gone, or its bond has failed over"
                ));
            }
        }
        if post.listener.is_none() {
            // An attempt that is bound to fail would only fill `connection_history`.
            let listened = match self.address.is_local() {
                true => self.listen(&mut post),
                false => self.address.resolve().and(Err(EADDRNOTAVAIL)),
            };
            if let Err(error) = listened {
                self.wait_for(error);
            }
        }
    }

    /// Prints a row for each device that it has been fitted to. A wildcard port has one more.
    pub(crate) fn list(&self, file: &SeqFile) {
        let (id, address) = (self.id, &self.address);
        let errno = self.waits_for.load(Relaxed);
        if errno != 0 {
            let cause = Obstacle(Error::from_errno(errno));
            return seq_print!(file, "{id} {address} waiting - - - - - - {cause}\n");
        }
        self.acceptor.for_each_fit(|device, fit| match fit {
            Some(mut fit) => {
                fit.mdts = fit.mdts.min(self.mdts.unwrap_or(u8::MAX));
                let Fit {
                    data_size,
                    depth,
                    transfers,
                    srq_size,
                    ..
                } = fit;
                let len = fit.transfer_len();
                seq_print!(file, "{id} {address} listening {device} ");
                seq_print!(file, "{data_size} {depth} {len} {transfers} {srq_size} -\n");
            }
            None => seq_print!(
                file,
                "{id} {address} rejecting {device} - - - - - param_pi_enable is refused\n"
            ),
        });
    }
}
