// SPDX-License-Identifier: GPL-2.0

//! Where handles wait for the next call that wants one.

use crate::*;

/// Small, so that whatever holds up a device's removal is soon pushed out.
const SIZE: usize = 6;

/// A few handles, or `None` once it is closed. No handle is dropped under the lock.
pub(crate) struct Pool<T>(Pin<KBox<Mutex<Option<KVec<T>>>>>);

impl<T: Unpin> Pool<T> {
    fn new() -> Result<Self> {
        let items = KVec::with_capacity(SIZE, GFP_KERNEL)?;
        KBox::pin_init(new_mutex!(Some(items)), GFP_KERNEL).map(Self)
    }

    /// Adds `item`. A full pool drops another, and a closed one this.
    pub(crate) fn put(&self, world: &World, item: T) {
        let surplus = match &mut *self.0.lock() {
            None => Some(item),
            Some(items) => items
                .push_within_capacity(item)
                .err()
                .map(|full| core::mem::replace(&mut items[world.below(SIZE)], full.0)),
        };
        drop(surplus);
    }

    pub(crate) fn take(&self, world: &World) -> Result<T, Miss> {
        let mut items = self.0.lock();
        let items = (*items).as_mut().ok_or(Miss::NoHandle)?;
        let index = world.below(items.len());
        items.remove(index).map_err(|_| Miss::NoHandle)
    }

    fn close(&self) {
        let items = self.0.lock().take();
        drop(items);
    }
}

impl<T: Clone> Pool<T> {
    /// Clones a handle, so that others can use it at the same time.
    pub(crate) fn share(&self, world: &World) -> Result<T, Miss> {
        let items = self.0.lock();
        let items = items.as_ref().ok_or(Miss::NoHandle)?;
        let item = items.get(world.below(items.len()));
        item.cloned().ok_or(Miss::NoHandle)
    }
}

macro_rules! pools {
    ($($name:ident: $type:ty,)*) => {
        pub(crate) struct Pools {
            $(pub(crate) $name: Pool<$type>,)*
            pub(crate) runners: Pool<Subscription>,
        }

        impl Pools {
            pub(crate) fn new() -> Result<Self> {
                Ok(Self { $($name: Pool::new()?,)* runners: Pool::new()? })
            }

            /// Drops a handle of any kind.
            pub(crate) fn drop_one(&self, world: &World) -> Result<(), Miss> {
                let drops: &[fn(&Self, &World) -> Result<(), Miss>] =
                    &[$(|pools, world| pools.$name.take(world).map(drop),)*];
                world.pick(drops)(self, world)
            }

            /// Drops every handle, now and from now on.
            pub(crate) fn close(&self) {
                $(self.$name.close();)*
                self.runners.close();
            }
        }
    };
}

pools! {
    endpoints: (Endpoint, QpType),
    bound: (Bound, QpType),
    listeners: Listener,
    rc_services: Id,
    ud_services: Id,
    resolved: AddrResolved,
    routes: RouteResolved,
    requests: ConnectRequest,
    responses: (ConnectResponse, Qp<Actor>),
    connections: Connection,
    ids: Id,
    queues: Queues,
    connected_qps: (Qp<Actor>, Id),
    datagram_qps: (Qp<Actor>, Ah),
    pins: PinnedGid,
    addresses: AhAttr,
    subscriptions: Subscription,
    registrations: Registration<Actor>,
}

impl Pools {
    /// Returns the ids of recent listeners.
    pub(crate) fn services(&self, qp_type: QpType) -> &Pool<Id> {
        match qp_type {
            QpType::Ud => &self.ud_services,
            _ => &self.rc_services,
        }
    }
}
