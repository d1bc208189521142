// SPDX-License-Identifier: GPL-2.0

//! `/dev/rdma_gid`, through which the command `rdma-gid` asks the selector.
//!
//! Each open file takes one question, and answers it for the network namespace of its first
//! reader. The formats are private to that command.
//!
//! A question is a series of `KEY=VALUE`, each with a NUL after it. The keys are `to`, `dev`,
//! `port`, `netdev` and `vrf`. The answer has these lines, in which `-` is none:
//!
//! ```text
//! refused KEY
//! route NETDEV SOURCE
//! entry DEV PORT STATE INDEX GID TYPE NETDEV IP VLAN VERDICT
//! outcome CODE ENTRY
//! ```
//!
//! `ENTRY` counts from 1, and is the winner or else the entry that `CODE` is about.

use crate::{
    gid_cache::{
        Basis,
        Constraints,
        Finding,
        Flaw,
        Gid,
        Obstacle,
        SelectError,
        Survey, //
    },
    net::{
        Namespace,
        NetDevice, //
    },
    sys::text::{
        Core,
        Or, //
    },
};
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    fmt::{
        self,
        Write, //
    },
    fs::{
        File,
        Kiocb, //
    },
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    miscdevice::{
        MiscDevice,
        MiscDeviceOptions,
        MiscDeviceRegistration, //
    },
    prelude::*,
    sync::{
        aref::ARef,
        new_mutex,
        rcu,
        Mutex, //
    },
};

const LONGEST_QUESTION: usize = 1024;

/// The device, removed on drop.
pub(crate) type Node = Pin<KBox<MiscDeviceRegistration<Exchange>>>;

pub(crate) fn register() -> Result<Node> {
    let options = MiscDeviceOptions { name: c"rdma_gid" };
    KBox::pin_init(MiscDeviceRegistration::register(options), GFP_KERNEL)
}

/// The state of an open file.
#[derive(Default)]
pub(crate) struct Exchange {
    question: KVec<u8>,
    /// Empty until the first read.
    answer: KVVec<u8>,
    read: i64,
}

#[vtable]
impl MiscDevice for Exchange {
    type Ptr = Pin<KBox<Mutex<Self>>>;

    fn open(_: &File, _: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        KBox::pin_init(new_mutex!(Self::default(), "Exchange"), GFP_KERNEL_ACCOUNT)
    }

    fn write_iter(kiocb: Kiocb<'_, Self::Ptr>, from: &mut IovIterSource<'_>) -> Result<usize> {
        let mut this = kiocb.file().get_ref().lock();
        if !this.answer.is_empty() {
            return Err(EBUSY);
        }
        if from.len() > LONGEST_QUESTION - this.question.len() {
            return Err(E2BIG);
        }
        match from.copy_from_iter_vec(&mut this.question, GFP_KERNEL_ACCOUNT)? {
            0 if !from.is_empty() => Err(EFAULT),
            len => Ok(len),
        }
    }

    fn read_iter(kiocb: Kiocb<'_, Self::Ptr>, to: &mut IovIterDest<'_>) -> Result<usize> {
        let this = &mut *kiocb.file().get_ref().lock();
        if this.answer.is_empty() {
            this.answer = answer(&this.question)?;
        }
        match to.simple_read_from_buffer(&mut this.read, &this.answer)? {
            0 if !to.is_empty() && this.read < this.answer.len() as i64 => Err(EFAULT),
            len => Ok(len),
        }
    }
}

#[derive(Default)]
struct Question<'a> {
    destination: Option<Gid>,
    device: Option<&'a CStr>,
    port: Option<u32>,
    netdev: Option<ARef<NetDevice>>,
    vrf: Option<ARef<NetDevice>>,
}

fn parsed<T: core::str::FromStr>(text: &CStr) -> Option<T> {
    text.to_str().ok()?.parse().ok()
}

impl<'a> Question<'a> {
    /// Fails with the key whose value is bad.
    fn parse(text: &'a [u8], namespace: &Namespace) -> Result<Self, &'static str> {
        let mut this = Self::default();
        for field in text.split_inclusive(|&byte| byte == 0) {
            let value = |key: &str| {
                let rest = field.strip_prefix(key.as_bytes())?.strip_prefix(b"=")?;
                CStr::from_bytes_with_nul(rest).ok()
            };
            let netdev = |name| NetDevice::by_name(namespace, name).ok();
            if let Some(to) = value("to") {
                this.destination = Some(parsed(to).ok_or("to")?);
            } else if let Some(port) = value("port") {
                this.port = Some(parsed(port).ok_or("port")?);
            } else if let Some(name) = value("netdev") {
                this.netdev = Some(netdev(name).ok_or("netdev")?);
            } else if let Some(name) = value("vrf") {
                let is_vrf = |it: &ARef<NetDevice>| {
                    it.vrf(&rcu::read_lock())
                        .is_some_and(|vrf| core::ptr::eq(vrf, &**it))
                };
                this.vrf = Some(netdev(name).filter(is_vrf).ok_or("vrf")?);
            } else {
                this.device = Some(value("dev").ok_or("question")?);
            }
        }
        Ok(this)
    }

    fn survey(&self, namespace: &Namespace) -> Result<Survey> {
        let mut constraints = Constraints {
            namespace: Some(namespace),
            netdev: self.netdev.as_deref(),
            vrf: self.vrf.as_deref(),
            ..Default::default()
        };
        constraints.wishes.destination = self.destination;
        Survey::take(&constraints, |device, port| {
            self.device.is_none_or(|it| it == device) && self.port.is_none_or(|it| it == port)
        })
    }
}

fn answer(question: &[u8]) -> Result<KVVec<u8>> {
    let namespace = Namespace::current();
    let mut out = Text(KVVec::new());
    match Question::parse(question, &namespace) {
        Ok(question) => print(&mut out, &question.survey(&namespace)?),
        Err(key) => writeln!(out, "refused {key}"),
    }
    .map_err(|_| ENOMEM)?;
    Ok(out.0)
}

fn print(out: &mut Text, survey: &Survey) -> fmt::Result {
    if let Some((netdev, source)) = &survey.route {
        let (netdev, source) = (Word(netdev.as_cstr()), Or(source.map(Core)));
        out.write_fmt(fmt!("route {netdev} {source}\n"))?;
    }
    for it in &survey.findings {
        let entry = &it.entry;
        out.write_fmt(fmt!(
            "entry {} {} {} {} {:#} {} {} {} {} {}\n",
            Word(it.device.as_cstr()),
            entry.port(),
            it.port_state,
            entry.index(),
            entry.gid(),
            entry.gid_type(),
            Or(it.netdev.as_ref().map(|name| Word(name.as_cstr()))),
            Or(entry.ip().map(Core)),
            Or(it.vlan),
            verdict_code(it, survey.winner()),
        ))?;
    }
    let (code, entry) = match (survey.obstacle(), survey.best) {
        (Some(Obstacle::Excluded(at, test)), _) => (test_code(test), Some(at)),
        (Some(Obstacle::NoRoute), _) => ("no-route", None),
        (Some(Obstacle::Unsuited), _) => ("unsuited", None),
        (Some(Obstacle::NoEntries), _) | (None, None) => ("no-entries", None),
        (None, Some((at, _))) if survey.winner().is_some_and(|it| it.verdict.by_prefix) => {
            ("subnet-prefix", Some(at))
        }
        (None, Some((at, basis))) => (basis_code(basis), Some(at)),
    };
    out.write_fmt(fmt!("outcome {} {}\n", code, Or(entry.map(|at| at + 1))))
}

fn basis_code(basis: Basis) -> &'static str {
    match basis {
        Basis::Route => "route",
        Basis::NoDestination => "no-destination",
        Basis::NoRoute => "no-route",
        Basis::OtherDevice => "other-device",
        Basis::UnusableSource => "unusable-source",
    }
}

fn test_code(test: SelectError) -> &'static str {
    match test {
        SelectError::Namespace => "other-namespace",
        SelectError::Netdev => "other-netdev",
        SelectError::LinkDown => "link-down",
        SelectError::Tentative => "tentative",
        SelectError::SlotTooHigh => "slot-too-high",
        // A question sets no other constraint.
        _ => "excluded",
    }
}

fn verdict_code(it: &Finding, winner: Option<&Finding>) -> &'static str {
    let winner = match (it.verdict.failed, winner) {
        (Some(failure), _) => return test_code(failure.test),
        (None, Some(winner)) if !core::ptr::eq(it, winner) => winner,
        _ => return "best",
    };
    match it.verdict.flaws.against(winner.verdict.flaws) {
        Some(Flaw::OtherSource) => "other-source",
        Some(Flaw::OffRoute) => "off-route",
        Some(Flaw::OtherFamily) => "other-family",
        Some(Flaw::OtherSubnet) => "other-subnet",
        Some(Flaw::NotV2) => "not-v2",
        Some(Flaw::LinkLocal) => "link-local",
        Some(Flaw::Unlisted) => "unlisted",
        Some(Flaw::NotV4) => "not-ipv4",
        None => "later",
    }
}

struct Text(KVVec<u8>);

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let written = self
            .0
            .extend_from_slice(text.as_bytes(), GFP_KERNEL_ACCOUNT);
        written.map_err(|_| fmt::Error)
    }
}

/// A name as the inside of a JSON string that has no white space, and is not `-`.
///
/// A byte that is not UTF-8 stands for the character of that number.
struct Word<'a>(&'a CStr);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_dash = self.0 == c"-";
        for chunk in self.0.to_bytes().utf8_chunks() {
            for it in chunk.valid().chars() {
                match it.is_control() || it.is_whitespace() || it == '"' || it == '\\' || is_dash {
                    true => write!(f, "\\u{:04x}", u32::from(it))?,
                    false => f.write_char(it)?,
                }
            }
            for byte in chunk.invalid() {
                write!(f, "\\u{byte:04x}")?;
            }
        }
        Ok(())
    }
}
