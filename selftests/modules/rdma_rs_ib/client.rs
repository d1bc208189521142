// SPDX-License-Identifier: GPL-2.0

//! The client. It waits for the address and the route, and logs the rest from its handler.

use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};
use rdma_cm_rs::{
    cm::{
        self,
        CloseReason,
        ConnParams,
        ConnectResponse,
        ConnectionHandler,
        Endpoint,
        Event,
        IbPath,
        Id,
        RouteResolved, //
    },
    verbs::{
        Ah,
        Pd,
        Qp,
        QpState,
        QpType,
        SendRequest, //
    },
};

use crate::{
    address::Address,
    control::Args,
    world::{
        self,
        bytes,
        numbers,
        Traffic,
        World, //
    },
};

const TIMEOUT: Delta = Delta::from_secs(120);

struct Client {
    world: Arc<World>,
    pd: Pd,
    qp: Qp<Traffic>,
    /// How to reject the response. Otherwise it is dropped.
    reject: Option<(u16, u8)>,
}

impl Client {
    /// A UD client greets the peer that it has found.
    fn greet(&self, reply: &cm::Reply) -> Result {
        if let Some(peer) = reply.datagram() {
            let ah = Ah::new(&self.pd, &peer.ah_attr)?;
            let greeting = SendRequest::new(bytes(&[b"hello"])?);
            self.qp
                .post_send(greeting.to(&ah, peer.qp_num, peer.qkey))?;
        }
        Ok(())
    }
}

impl ConnectionHandler for Client {
    fn event(&mut self, id: &Id, event: Event<'_>) {
        let result = match (event, self.reject) {
            (Event::Response(response, _), Some(how)) => {
                world::reject(response, how, ConnectResponse::reject)
            }
            (Event::Established(reply), _) => {
                self.world.note_established("client", id, reply);
                self.greet(reply)
            }
            (Event::Closing(reason), _) => return self.world.note_end("client", reason),
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.world.note_end("client", &error.into());
        }
    }
}

fn own_path((dlid, hop_limit): (u16, u8)) -> IbPath {
    let mut path = IbPath::new(dlid);
    path.src_path_bits = 1;
    path.service_level = 5;
    path.mtu = 4096;
    path.rate = 3;
    path.packet_life_time = 12;
    path.hop_limit = hop_limit;
    path.flow_label = 7;
    path.traffic_class = 8;
    path
}

fn resolve(
    world: &World,
    endpoint: Endpoint,
    ends: (Address, Address),
    option: &str,
) -> Result<RouteResolved> {
    let resolved = match ends {
        (Address::Ip(src), Address::Ip(dst)) => endpoint.resolve_addr(Some(src), dst, TIMEOUT),
        (Address::Ib(src), Address::Ib(dst)) => endpoint.resolve_ib_addr(Some(src), dst),
        (Address::None, Address::Ib(dst)) => endpoint.resolve_ib_addr(None, dst),
        _ => Err(EINVAL),
    }?;
    world.note_id("client", "address", &resolved);
    let route = match (numbers(option, "path", 16), numbers(option, "ms", 10)) {
        (Some(path), _) => resolved.set_ib_path(&own_path(path)),
        (_, Some((ms, _))) => resolved.resolve_route(Delta::from_millis(ms.into())),
        _ => resolved.resolve_route(TIMEOUT),
    }?;
    world.note_id("client", "route", &route);
    Ok(route)
}

fn private_data(order: &str) -> Result<KVec<u8>> {
    if let Some((len, _)) = numbers(order, "len", 10) {
        bytes(&[&[0, 0], &world::alphabet(len.saturating_sub(2).into())?])
    } else if let Some(head) = order.strip_prefix("head:") {
        let head = u16::from_str_radix(head, 16).map_err(|_| EINVAL)?;
        bytes(&[&head.to_be_bytes()])
    } else {
        bytes(&[&[0, 0], order.as_bytes()])
    }
}

fn start(
    world: &Arc<World>,
    mut route: RouteResolved,
    order: &str,
    option: &str,
) -> Result<(), CloseReason> {
    if order == "-" {
        world.kept.lock().route = Some(route);
        return Ok(());
    }
    let reject = numbers(option, "reject", 10);
    let (pd, qp) = world::make_qp(world, "client", Id::clone(&route), |init, traffic| {
        if reject.is_none() && option != "drop" {
            return route.create_qp(init, traffic);
        }
        // Only a client with a QP of its own gets to answer the response.
        let qp = Qp::new(QpType::Rc, init, traffic)?;
        qp.modify(&route.qp_attr(QpState::Init)?)?;
        route.use_qp(&qp).map(|()| qp)
    })?;
    let client = Client {
        world: world.clone(),
        pd,
        qp: qp.clone(),
        reject,
    };
    let data = private_data(order)?;
    let connection = route.connect(&ConnParams::new().private_data(&data), client)?;
    world.kept.lock().client = Some((connection, qp));
    Ok(())
}

pub(crate) fn connect(world: &Arc<World>, args: &mut Args<'_>) -> Result {
    let (ends, order) = ((args.parse()?, args.parse()?), args.word()?);
    let option = args.next().unwrap_or("");
    let endpoint = world::endpoint(world, "client", option == "ud")?;
    let id = Id::clone(&endpoint);
    world.remember("client", &id)?;

    let result = resolve(world, endpoint, ends, option)
        .map_err(|error| match id.close_reason() {
            Some(CloseReason::DeviceRemoved) if error == ENODEV => CloseReason::DeviceRemoved,
            _ => error.into(),
        })
        .and_then(|route| start(world, route, order, option));
    if let Err(reason) = result {
        world.note_end("client", &reason);
    }
    Ok(())
}

pub(crate) fn send(world: &World, text: &str) -> Result {
    let (_, qp) = world.kept.lock().client.clone().ok_or(ENOENT)?;
    Ok(qp.post_send(bytes(&[text.as_bytes()])?)?)
}

pub(crate) fn disconnect(world: &World) -> Result {
    let (connection, _) = world.kept.lock().client.clone().ok_or(ENOENT)?;
    connection.disconnect()
}
