// SPDX-License-Identifier: GPL-2.0

//! A port's address. A link-local one names its netdev, which can come later, or be made anew.

use crate::text::Escaped;
use core::net::{
    IpAddr,
    SocketAddr, //
};
use kernel::{
    fmt,
    prelude::*,
    str::CString, //
};
use rdma_cm_rs::net::Namespace;

pub(crate) struct Address {
    unscoped: SocketAddr,
    /// The IP address with its `%` and its netdev, if `addr_traddr` has those.
    scoped: Option<CString>,
}

impl Address {
    /// Fails with `EINVAL` if the texts could never name an IP address and a port. Sleeps.
    pub(crate) fn parse(host: &CStr, service: &CStr) -> Result<Self> {
        let parse = |host: &CStr| Namespace::initial().parse_address(host, service);
        let host_text = host.to_str().map_err(|_| EINVAL)?;
        let Some((ip, netdev)) = host_text.split_once('%') else {
            let (unscoped, scoped) = (parse(host)?, None);
            return Ok(Self { unscoped, scoped });
        };
        let unscoped = parse(&CString::try_from_fmt(fmt!("{ip}"))?)?;
        // Any other address has no use for a netdev, so its parser has the last word at once.
        let is_link_local = matches!(unscoped.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
        if !is_link_local || netdev.is_empty() {
            parse(host)?;
        }
        // In its short form, since the parser takes no more than 48 characters.
        let short = || CString::try_from_fmt(fmt!("{:?}%{netdev}", unscoped.ip()));
        let scoped = is_link_local.then(short).transpose()?;
        Ok(Self { unscoped, scoped })
    }

    pub(crate) fn ip(&self) -> IpAddr {
        self.unscoped.ip()
    }

    /// Returns whether it is a wildcard, or one of this host's.
    pub(crate) fn is_local(&self) -> bool {
        self.ip().is_unspecified() || Namespace::initial().has_address(self.ip())
    }

    /// Returns it with the index that its netdev has now, or `ENXIO` if there is no such netdev. Sleeps.
    pub(crate) fn resolve(&self) -> Result<SocketAddr> {
        let Some(host) = &self.scoped else {
            return Ok(self.unscoped);
        };
        let parsed = Namespace::initial().parse_address(host, c"0");
        let mut address = parsed.map_err(|_| ENXIO)?;
        address.set_port(self.unscoped.port());
        Ok(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.scoped {
            Some(host) => f.write_fmt(fmt!(
                "[{}]:{}",
                Escaped(host.to_bytes()),
                self.unscoped.port()
            )),
            None => write!(f, "{:?}", self.unscoped),
        }
    }
}
