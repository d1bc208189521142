// SPDX-License-Identifier: GPL-2.0

//! An answer has these lines, in which `-` is none:
//!
//! ```text
//! refused WHAT
//! term nothing|device|netdev|port
//! route NETDEV SOURCE
//! port DEV PORT named|-
//! entry DEV PORT STATE INDEX GID TYPE NETDEV IP VLAN VERDICT
//! outcome CODE ENTRY aside|gateway|-
//! ```
//!
//! There is a `term` for each of the question's, with the most that it has matched. `route` is the
//! kernel's way for a sender that names no source. `ENTRY` counts from 1, and is the winner or else
//! the entry that `CODE` is about. The last word says if the terms name others more plainly, or else
//! if its route has a gateway.

use super::{
    question::Question,
    scope::{
        devices,
        Found,
        Scope, //
    },
};
use crate::{
    gid_cache::{
        Basis,
        Constraints,
        Finding,
        Flaw,
        Gid,
        Outcome,
        SelectError,
        Survey, //
    },
    net::Namespace,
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
    fs::LocalFile,
    prelude::*,
    task::might_sleep,
};

/// Answers for the calling task, which reads `file`. Sleeps.
pub(super) fn answer(text: &[u8], file: &LocalFile) -> Result<KVVec<u8>> {
    let namespace = Namespace::current();
    let mut out = Text(KVVec::new());
    let mut question = Question::new()?;
    if let Err(what) = question.parse(text, &namespace) {
        writeln!(out, "refused {what}").map_err(|_| ENOMEM)?;
        return Ok(out.0);
    }

    let devices = devices(&namespace, file)?;
    let mut scope = Scope::new(&question, &devices, &namespace, file)?;
    let sender = scope.sole_netdev();
    let mut constraints = Constraints {
        namespace: Some(&namespace),
        netdev: question.netdev.as_deref(),
        vrf: question.vrf.as_deref(),
        sender: sender.as_deref(),
        ..Default::default()
    };
    constraints.wishes.destination = question.destination;
    let mut survey = Survey::new(&constraints);
    for device in &devices {
        for port in device.ports() {
            scope.visit(&mut survey, device, port)?;
        }
    }
    let outcome = survey.decide();
    print(&mut out, &scope, &survey, outcome, question.destination).map_err(|_| ENOMEM)?;
    Ok(out.0)
}

fn print(
    out: &mut Text,
    scope: &Scope<'_>,
    survey: &Survey<'_>,
    outcome: Outcome,
    to: Option<Gid>,
) -> fmt::Result {
    for found in scope.found() {
        out.write_str(match found {
            Found::Nothing => "term nothing\n",
            Found::Device => "term device\n",
            Found::Netdev => "term netdev\n",
            Found::Port => "term port\n",
        })?;
    }
    if let Some((netdev, source)) = survey.way() {
        let (netdev, source) = (Word(netdev.as_cstr()), Or(source.map(Core)));
        out.write_fmt(fmt!("route {netdev} {source}\n"))?;
    }
    let mut findings = survey.findings.iter();
    for port in &scope.ports {
        let name = port.device.name();
        let (name, number) = (Word(name.as_cstr()), port.number);
        let named = Or(port.is_named.then_some("named"));
        out.write_fmt(fmt!("port {name} {number} {named}\n"))?;
        let state = port.device.port_state_name(number);
        for it in findings.by_ref().take(port.findings) {
            might_sleep();
            out.write_fmt(fmt!(
                "entry {} {} {} {} {:#} {} {} {} {} {}\n",
                name,
                number,
                state,
                it.entry.index(),
                it.entry.gid(),
                it.entry.gid_type(),
                Or(it.netdev.as_ref().map(|name| Word(name.as_cstr()))),
                Or(it.entry.ip().map(Core)),
                Or(it.vlan),
                verdict_code(it, to),
            ))?;
        }
    }
    let (code, at) = match outcome {
        Outcome::Chosen(at, basis) => (basis_code(basis, to), Some(at)),
        Outcome::Ambiguous(at) => ("ambiguous", Some(at)),
        Outcome::Excluded(at, test) => (test_code(test), Some(at)),
        Outcome::NoEntries => ("no-entries", None),
        Outcome::NoRoute => ("no-route", None),
        Outcome::Unsuited => ("unsuited", None),
    };
    let subject = at.and_then(|at| survey.findings.get(at));
    let remark = subject.and_then(|it| match it.verdict {
        Ok(flaws) if flaws.has(Flaw::Aside) => Some("aside"),
        _ => it.is_behind_gateway().then_some("gateway"),
    });
    let number = Or(at.map(|at| at + 1));
    out.write_fmt(fmt!("outcome {} {} {}\n", code, number, Or(remark)))
}

fn basis_code(basis: Basis, to: Option<Gid>) -> &'static str {
    match basis {
        Basis::Route => "route",
        Basis::NoDestination => "no-destination",
        // A task may look any route up, so the destination is one that has none.
        Basis::NoRoute if to.is_some_and(|it| it.to_ip().is_multicast()) => "multicast",
        Basis::NoRoute => "subnet-prefix",
        Basis::OtherDevice => "other-device",
        Basis::UnusableSource => "unusable-source",
    }
}

fn test_code(test: SelectError) -> &'static str {
    match test {
        SelectError::Namespace => "other-namespace",
        SelectError::Netdev => "other-netdev",
        SelectError::LinkDown => "link-down",
        SelectError::NoRoute => "no-route",
        SelectError::NotOurs => "not-ours",
        SelectError::Tentative => "tentative",
        SelectError::SlotTooHigh => "slot-too-high",
        // A question sets no other constraint.
        _ => "excluded",
    }
}

fn verdict_code(it: &Finding, to: Option<Gid>) -> &'static str {
    let families = it.entry.ip().zip(to);
    let is_other_family = families.is_some_and(|(ip, to)| ip.is_ipv4() != to.to_ip().is_ipv4());
    let flaw = match (it.verdict.map_err(|it| it.test), it.rival) {
        (Err(SelectError::NoRoute), _) if is_other_family => return "other-family",
        (Err(test), _) => return test_code(test),
        (Ok(_), None) => return "best",
        (Ok(flaws), Some(rival)) => flaws.against(rival),
    };
    match flaw {
        Some(Flaw::Aside) => "not-named",
        Some(Flaw::Unproven) => "unproven",
        Some(Flaw::OtherVrf) => "other-vrf",
        Some(Flaw::OtherSource) => "other-source",
        Some(Flaw::OffRoute) => "off-route",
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
