// SPDX-License-Identifier: GPL-2.0

//! KUnit tests of the logic that needs no device.

use super::{
    ranking::{
        Candidate,
        Contest,
        Probe,
        Way,
        Wishes, //
    },
    table::Table,
    Basis,
    Family,
    Gid,
    GidAttr,
    GidType,
    Key,
    SelectError, //
};
use crate::{
    compat::rcu_barrier,
    sys::{
        address::Ownership,
        ring::Ring,
        route::Reach, //
    },
};
use core::net::Ipv4Addr;
use kernel::{
    prelude::*,
    str::CString,
    sync::{
        aref::ARef,
        rcu, //
    },
};

/// A seeded xorshift generator.
struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: u32) -> u32 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 32) as u32 % sides
    }

    /// There are few keys, so that they repeat and share chains.
    fn key(&mut self) -> Key {
        Key {
            gid: Ipv4Addr::new(192, 0, 2, self.roll(12) as u8).into(),
            gid_type: self.roll(2),
            netdev: self.roll(3) as usize * 4096,
        }
    }
}

fn insert(table: &Table, key: Key, index: u32) -> Result<ARef<GidAttr>> {
    let entry = KBox::new(GidAttr::detached(key, index), GFP_KERNEL)?;
    // SAFETY: Each test has its table to itself.
    Ok(unsafe { table.insert(entry, &rcu::read_lock()) }?.into())
}

/// Tells whether every kind of lookup gives what a linear search of `model` gives.
fn agrees(table: &Table, model: &[Option<Key>], wanted: &Key) -> bool {
    let guard = rcu::read_lock();
    let lowest = |netdev: usize| {
        model.iter().position(|slot| {
            slot.is_some_and(|key| {
                (key.gid, key.gid_type) == (wanted.gid, wanted.gid_type)
                    && (netdev == 0 || netdev == key.netdev)
            })
        })
    };
    let index = |entry: &GidAttr| entry.index() as usize;
    let same_type = |entry: &GidAttr| entry.key.gid_type == wanted.gid_type;
    let slot = |at| table.get(at, &guard).map(|it| it.map(|entry| entry.key));

    table.find(wanted, &guard).map(index) == lowest(wanted.netdev)
        && table
            .find_by_filter(&wanted.gid, same_type, &guard)
            .map(index)
            == lowest(0)
        && (0..).zip(model).all(|(at, key)| slot(at) == Ok(*key))
        && table
            .iter(&guard)
            .map(|it| it.key)
            .eq(model.iter().flatten().copied())
}

fn prints(text: kernel::fmt::Arguments<'_>, want: &str) -> bool {
    CString::try_from_fmt(text).is_ok_and(|text| text.to_bytes() == want.as_bytes())
}

fn gid(text: &str) -> Gid {
    text.parse().unwrap_or_default()
}

fn v2(text: &str) -> Candidate {
    Candidate {
        gid: gid(text),
        gid_type: GidType::RoceV2,
        port: 1,
        index: 1,
        link: 1,
        in_namespace: true,
        on_netdev: true,
        in_domain: true,
        link_up: true,
        aside: false,
    }
}

fn choose(wishes: &Wishes, candidates: &[Candidate]) -> Result<usize, SelectError> {
    choose_on(None, wishes, candidates).map(|it| it.0)
}

/// Returns the winner's position. Link 3 has no routes. The others have one to a /24 or a /64 for
/// each destination of the entry's family. `2001:db8::bad` is tentative and `2001:db8::f` a peer's.
fn choose_on(
    way: Option<Way>,
    wishes: &Wishes,
    candidates: &[Candidate],
) -> Result<(usize, Basis), SelectError> {
    let mut contest = Contest::new(wishes, way)?;
    for (position, it) in candidates.iter().enumerate() {
        let is_v4 = it.gid.to_ip().is_ipv4();
        contest.enter(position, it, || Probe {
            reach: match wishes.destination {
                None => Reach::Unknown,
                Some(_) if it.gid_type == GidType::Ib => Reach::Unknown,
                Some(to) if it.link == 3 || to.to_ip().is_ipv4() != is_v4 => Reach::No,
                Some(_) => Reach::OnLink(if is_v4 { 24 } else { 64 }),
            },
            address: match it.gid {
                own if own == gid("2001:db8::bad") => Ownership::Tentative,
                own if own == gid("2001:db8::f") => Ownership::Foreign,
                _ => Ownership::Ours,
            },
        });
    }
    contest.winner()
}

#[kunit_tests(rdma_cm_rs_table)]
mod table {
    use super::*;

    #[test]
    fn follows_a_plain_model() -> Result {
        const SLOTS: usize = 24;

        let table = Table::new(SLOTS)?;
        let mut model = [None; SLOTS];
        let mut dice = Dice(1);
        for _ in 0..2000 {
            let index = dice.roll(SLOTS as u32);
            let slot = &mut model[index as usize];
            if slot.take().is_some() {
                // SAFETY: The test has the table to itself.
                unsafe { table.remove(index) };
            } else {
                insert(&table, *slot.insert(dice.key()), index)?;
            }
            assert!(agrees(&table, &model, &dice.key()));
        }
        Ok(())
    }

    #[test]
    fn refuses_a_bad_or_taken_slot() -> Result {
        let (table, key) = (Table::new(2)?, Dice(1).key());
        insert(&table, key, 1)?;
        assert_eq!(insert(&table, key, 1).err(), Some(EINVAL));
        assert_eq!(insert(&table, key, 2).err(), Some(EINVAL));
        assert_eq!(insert(&Table::new(0)?, key, 0).err(), Some(EINVAL));
        assert!(agrees(&table, &[None, Some(key)], &key));
        Ok(())
    }

    #[test]
    fn a_counted_entry_outlives_its_table() -> Result {
        let key = Dice(1).key();
        let entry = insert(&Table::new(4)?, key, 3)?;
        rcu_barrier();
        assert_eq!((entry.gid(), entry.index()), (key.gid, 3));
        Ok(())
    }

    #[test]
    fn a_ring_keeps_the_newest() -> Result {
        let mut ring = Ring::with_capacity(3)?;
        (1..=5).for_each(|item| ring.push(item));
        assert!(ring.is_full() && ring.iter().eq(&[3, 4, 5]));
        assert_eq!(ring.pop(), Some(3));
        assert!(!ring.is_full() && ring.iter().eq(&[4, 5]));
        let newest = [0, 1, 2].map(|later| ring.newest(later).copied());
        assert_eq!(newest, [Some(5), Some(4), None]);
        ring.clear();
        assert_eq!(ring.pop(), None);

        let mut nothing = Ring::new();
        nothing.push(1);
        assert_eq!(nothing.iter().count(), 0);
        Ok(())
    }
}

#[kunit_tests(rdma_cm_rs_gid)]
mod text {
    use super::*;

    #[test]
    fn prints_as_people_and_sysfs_do() {
        let (v4, v6) = (gid("192.0.2.1"), gid("fe80:0:0:0:0:0:0:1"));
        assert!(prints(fmt!("{} {}", v4, v6), "::ffff:192.0.2.1 fe80::1"));
        assert!(prints(
            fmt!("{:#}", v4),
            "0000:0000:0000:0000:0000:ffff:c000:0201"
        ));
        assert!(prints(fmt!("{} {}", GidType::Ib, GidType::RoceV1), "IB v1"));
        assert!(prints(
            fmt!("{} {}", GidType::RoceV2, GidType::from_raw(7)),
            "v2 7"
        ));
    }

    #[test]
    fn parses_what_it_prints() -> Result {
        let mut dice = Dice(2);
        for _ in 0..200 {
            let gid = Gid::from_bytes([(); 16].map(|()| [0, 0, 0xff, 7][dice.roll(4) as usize]));
            assert_eq!(
                CString::try_from_fmt(fmt!("{}", gid))?.to_str()?.parse(),
                Ok(gid)
            );
            assert_eq!(
                CString::try_from_fmt(fmt!("{:#}", gid))?.to_str()?.parse(),
                Ok(gid)
            );
            assert_eq!(Gid::from(gid.to_ip()), gid);
        }
        Ok(())
    }

    #[test]
    fn refuses_other_text() {
        for text in [
            "",
            ":",
            "192.0.2",
            "192.0.2.256",
            "1::2::3",
            "fe80::1%d0",
            "::1 ",
            "g::",
        ] {
            assert_eq!(text.parse::<Gid>(), Err(EINVAL));
        }
    }
}

#[kunit_tests(rdma_cm_rs_select)]
mod selection {
    use super::*;

    #[test]
    fn prefers_v2_then_routable_then_the_first() {
        let v1 = Candidate {
            gid_type: GidType::RoceV1,
            ..v2("192.0.2.1")
        };
        let all = [
            v1,
            v2("fe80::1"),
            v2("169.254.0.1"),
            v2("10.0.0.1"),
            v2("2001:db8::1"),
        ];
        assert_eq!(choose(&Wishes::default(), &all), Ok(3));
        assert_eq!(choose(&Wishes::default(), &all[..3]), Ok(1));
    }

    #[test]
    fn prefers_the_destinations_family_and_subnet() {
        let all = ["fe80::1", "192.0.2.1", "198.51.100.1", "2001:db8::1"].map(v2);
        let mut wishes = Wishes::default();
        for (to, best) in [
            ("198.51.100.9", 2),
            ("203.0.113.9", 1),
            ("3fff::9", 3),
            ("fe80::9", 0),
        ] {
            wishes.destination = Some(gid(to));
            assert_eq!(choose(&wishes, &all), Ok(best));
        }
    }

    #[test]
    fn prefers_the_routes_source_and_then_its_netdev() {
        let mut all = ["203.0.113.1", "fe80::1", "192.0.2.1", "198.51.100.1"].map(v2);
        let mut wishes = Wishes::default();
        wishes.destination = Some(gid("203.0.113.9"));
        let from = |source| {
            Some(Way {
                link: 2,
                source: Some(gid(source)),
            })
        };
        assert_eq!(choose_on(None, &wishes, &all), Ok((0, Basis::Route)));
        assert_eq!(
            choose_on(from("192.0.2.7"), &wishes, &all),
            Ok((0, Basis::OtherDevice))
        );
        all[1..].iter_mut().for_each(|it| it.link = 2);
        assert_eq!(
            choose_on(from("198.51.100.1"), &wishes, &all),
            Ok((3, Basis::Route))
        );
        all[3].index = 256;
        assert_eq!(
            choose_on(from("198.51.100.1"), &wishes, &all),
            Ok((2, Basis::UnusableSource))
        );
    }

    #[test]
    fn prefers_infiniband_for_a_gid_of_its_subnet() {
        let ib = Candidate {
            gid_type: GidType::Ib,
            link: 0,
            ..v2("fec0::1")
        };
        let all = [v2("2001:db8::1"), ib];
        let way = Some(Way {
            link: 1,
            source: Some(all[0].gid),
        });
        let mut wishes = Wishes::default();
        wishes.destination = Some(gid("fec0::9"));
        assert_eq!(choose_on(way, &wishes, &all), Ok((1, Basis::NoRoute)));
        wishes.destination = Some(gid("fec0:1::9"));
        assert_eq!(choose_on(way, &wishes, &all), Ok((0, Basis::Route)));
    }

    #[test]
    fn names_the_test_that_removed_the_last() {
        let mut wishes = Wishes::default();
        wishes.allow(GidType::RoceV2);
        wishes.family = Some(Family::V6);
        wishes.subnet = Some((gid("2001:db8::"), 48));
        wishes.destination = Some(gid("2001:db8::9"));
        let spoilers: [(fn(&mut Candidate), _); 10] = [
            (|it| it.in_namespace = false, SelectError::Namespace),
            (|it| it.on_netdev = false, SelectError::Netdev),
            (|it| it.gid_type = GidType::RoceV1, SelectError::GidType),
            (|it| it.gid = gid("192.0.2.1"), SelectError::Family),
            (|it| it.gid = gid("2001:db8:1::1"), SelectError::Subnet),
            (|it| it.link = 3, SelectError::NoRoute),
            (|it| it.link_up = false, SelectError::LinkDown),
            (|it| it.gid = gid("2001:db8::f"), SelectError::NotOurs),
            (|it| it.gid = gid("2001:db8::bad"), SelectError::Tentative),
            (|it| it.index = 256, SelectError::SlotTooHigh),
        ];

        let mut all = [v2("2001:db8::1"); 10];
        assert_eq!(choose(&wishes, &[]), Err(SelectError::NoEntries));
        for (position, (spoil, error)) in spoilers.into_iter().enumerate() {
            assert_eq!(choose(&wishes, &all), Ok(position));
            spoil(&mut all[position]);
            assert_eq!(choose(&wishes, &all[..=position]), Err(error));
        }
        all.reverse();
        assert_eq!(choose(&wishes, &all), Err(SelectError::SlotTooHigh));
    }

    #[test]
    fn refuses_a_prefix_that_is_too_long() {
        let mut wishes = Wishes::default();
        for (subnet, longest) in [("192.0.2.1", 32), ("2001:db8::1", 128)] {
            wishes.subnet = Some((gid(subnet), longest));
            assert_eq!(choose(&wishes, &[v2(subnet)]), Ok(0));
            for too_long in [longest + 1, u8::MAX] {
                wishes.subnet = Some((gid(subnet), too_long));
                assert_eq!(
                    choose(&wishes, &[v2(subnet)]),
                    Err(SelectError::Lookup(EINVAL))
                );
            }
        }
    }
}
