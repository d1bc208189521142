// SPDX-License-Identifier: GPL-2.0

//! A question is a series of `KEY=VALUE`, each with a NUL after it.
//!
//! | Key | Value |
//! |---|---|
//! | `to` | The destination |
//! | `netdev` | The name or the index of its link |
//! | `vrf` | The name of a VRF |
//! | `dev` | A term: the name of a device or a netdev, or the beginning of devices' names |
//! | `exact` | A term that is a whole name |
//! | `not-dev`, `not-exact` | The same, for what is to be left out |
//! | `port` | The port to which the last term is confined |

use crate::{
    gid_cache::Gid,
    net::{
        Namespace,
        NetDevice, //
    },
};
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    prelude::*,
    sync::{
        aref::ARef,
        rcu, //
    },
};

/// Each entry is held against each term.
const MOST_TERMS: usize = 128;

/// An item of a list such as `NCCL_IB_HCA`.
pub(super) struct Term<'a> {
    pub(super) name: &'a CStr,
    pub(super) port: Option<u32>,
    pub(super) is_exact: bool,
    pub(super) excludes: bool,
}

#[derive(Default)]
pub(super) struct Question<'a> {
    pub(super) destination: Option<Gid>,
    pub(super) netdev: Option<ARef<NetDevice>>,
    pub(super) vrf: Option<ARef<NetDevice>>,
    pub(super) terms: KVec<Term<'a>>,
}

fn parsed<T: core::str::FromStr>(text: &CStr) -> Option<T> {
    text.to_str().ok()?.parse().ok()
}

impl<'a> Question<'a> {
    /// Has room for the terms of any question.
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            terms: KVec::with_capacity(MOST_TERMS, GFP_KERNEL_ACCOUNT)?,
            ..Self::default()
        })
    }

    /// Fails with the word for what is bad.
    pub(super) fn parse(&mut self, text: &'a [u8], net: &Namespace) -> Result<(), &'static str> {
        for field in text.split_inclusive(|&byte| byte == 0) {
            let mut halves = field.splitn(2, |&byte| byte == b'=');
            let key = halves.next().unwrap_or_default();
            let value = halves
                .next()
                .and_then(|it| CStr::from_bytes_with_nul(it).ok());
            let value = value.filter(|it| !it.is_empty()).ok_or("question")?;
            let named = || NetDevice::by_name(net, value).ok();
            let numbered = || NetDevice::by_index(net, parsed(value)?).ok();
            let is_vrf = |it: &ARef<NetDevice>| it.is_vrf(&rcu::read_lock());
            match key {
                b"to" => self.destination = Some(parsed(value).ok_or("to")?),
                b"netdev" => self.netdev = Some(named().or_else(numbered).ok_or("netdev")?),
                b"vrf" => self.vrf = Some(named().filter(is_vrf).ok_or("vrf")?),
                b"port" => {
                    let term = self.terms.last_mut().ok_or("question")?;
                    term.port = Some(parsed(value).ok_or("port")?);
                }
                b"dev" | b"exact" | b"not-dev" | b"not-exact" => {
                    let term = Term {
                        name: value,
                        port: None,
                        is_exact: key.ends_with(b"exact"),
                        excludes: key.starts_with(b"not-"),
                    };
                    self.terms.push_within_capacity(term).map_err(|_| "terms")?;
                }
                _ => return Err("question"),
            }
        }
        Ok(())
    }
}
