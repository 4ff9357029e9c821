//! Places in a source's history.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A place in one server's own files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Coordinates {
    pub server: Arc<str>,
    pub file: Arc<str>,
    pub offset: u64,
}

/// Between two transactions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Position {
    File(Coordinates),
    Mysql(GtidSet),
    Mariadb(Domains),
}

/// Names a transaction on every server that has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Gtid {
    Anonymous,
    Mysql { origin: Origin, number: u64 },
    Mariadb { domain: u32, server: u32, number: u64 },
}

/// A server, and a tag, which is mostly empty.
pub(crate) type Origin = (Uuid, String);

/// Each origin's ranges are in order and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct GtidSet(pub BTreeMap<Origin, Vec<Range<u64>>>);

/// The number and the server of each domain's last transaction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Domains(BTreeMap<u32, (u64, u32)>);

impl Coordinates {
    /// Orders the places of one server.
    pub fn rank(&self) -> (u64, u64) {
        let number = self.file.rsplit('.').next().and_then(|digits| digits.parse().ok());
        (number.unwrap_or(0), self.offset)
    }
}

impl GtidSet {
    fn insert(&mut self, origin: &Origin, mut new: Range<u64>) {
        let ranges = match self.0.get_mut(origin) {
            Some(ranges) => ranges,
            None => self.0.entry(origin.clone()).or_default(),
        };
        let first = ranges.partition_point(|range| range.end < new.start);
        let end = ranges.partition_point(|range| range.start <= new.end);
        if first < end {
            new = ranges[first].start.min(new.start)..ranges[end - 1].end.max(new.end);
        }
        ranges.splice(first..end, [new]);
    }

    fn ranges(&self, origin: &Origin) -> &[Range<u64>] {
        self.0.get(origin).map_or(&[], Vec::as_slice)
    }

    fn shared_with(&self, other: &Self) -> Self {
        let mut shared = Self::default();
        for (origin, ranges) in &self.0 {
            for (own, theirs) in ranges
                .iter()
                .flat_map(|own| other.ranges(origin).iter().map(move |each| (own, each)))
            {
                let both = own.start.max(theirs.start)..own.end.min(theirs.end);
                if !both.is_empty() {
                    shared.insert(origin, both);
                }
            }
        }
        shared
    }
}

impl Position {
    /// Moves past a transaction, or past events that are in none, which end at `end`.
    pub fn advance(&mut self, gtid: &Gtid, end: &Coordinates) {
        match (self, gtid) {
            (Self::File(coordinates), _) => *coordinates = end.clone(),
            (Self::Mysql(set), Gtid::Mysql { origin, number }) => {
                set.insert(origin, *number..number + 1)
            }
            (Self::Mariadb(domains), &Gtid::Mariadb { domain, server, number }) => {
                domains.0.insert(domain, (number, server));
            }
            _ => {}
        }
    }

    /// Whether it has the transaction that comes next after `before`.
    pub fn has(&self, gtid: &Gtid, before: &Self) -> bool {
        match (self, gtid) {
            (Self::Mysql(set), Gtid::Mysql { origin, number }) => {
                set.ranges(origin).iter().any(|range| range.contains(number))
            }
            (Self::Mariadb(domains), Gtid::Mariadb { domain, number, .. }) => {
                domains.0.get(domain).is_some_and(|(last, _)| last >= number)
            }
            _ => !before.covers(self),
        }
    }

    /// The latest position that both have passed. `None` if they cannot be compared.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::File(own), Self::File(other)) if own.server == other.server => {
                Self::File(std::cmp::min_by_key(own, other, |each| each.rank()).clone())
            }
            (Self::Mysql(own), Self::Mysql(other)) => Self::Mysql(own.shared_with(other)),
            (Self::Mariadb(own), Self::Mariadb(other)) => {
                let earlier =
                    |(domain, last): (&u32, &_)| Some((*domain, *other.0.get(domain)?.min(last)));
                Self::Mariadb(Domains(own.0.iter().filter_map(earlier).collect()))
            }
            _ => return None,
        })
    }

    /// Whether it has every transaction that `other` has.
    pub fn covers(&self, other: &Self) -> bool {
        self.shared_with(other).as_ref() == Some(other)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(Coordinates { file, offset, .. }) => write!(f, "{file}:{offset}"),
            Self::Mysql(set) => f.write_str(&String::from(set.clone())),
            Self::Mariadb(domains) => f.write_str(&String::from(domains.clone())),
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl TryFrom<String> for GtidSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut set = Self::default();
        let add = |item: &str| {
            let mut parts = item.split(':');
            let mut origin = (parts.next()?.parse().ok()?, String::new());
            for part in parts {
                if part.starts_with(|first: char| first.is_ascii_digit()) {
                    let (first, last) = part.split_once('-').unwrap_or((part, part));
                    let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
                    set.insert(&origin, Some(range).filter(|range| !range.is_empty())?);
                } else {
                    origin.1 = part.into();
                }
            }
            Some(())
        };
        items(&text).try_for_each(add).ok_or_else(|| format!("{text:?} is no GTID set"))?;
        Ok(set)
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        let range = |Range { start, end }| match end - 1 {
            last if last == start => format!(":{start}"),
            last => format!(":{start}-{last}"),
        };
        let item = |((server, tag), ranges): (Origin, Vec<_>)| {
            let colon = if tag.is_empty() { "" } else { ":" };
            format!("{server}{colon}{tag}{}", ranges.into_iter().map(range).collect::<String>())
        };
        set.0.into_iter().map(item).collect::<Vec<_>>().join(",")
    }
}

impl TryFrom<String> for Domains {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read = |item: &str| {
            let (domain, rest) = item.split_once('-')?;
            let (server, number) = rest.split_once('-')?;
            Some((domain.parse().ok()?, (number.parse().ok()?, server.parse().ok()?)))
        };
        let domains = items(&text).map(read).collect::<Option<_>>();
        domains.map(Self).ok_or_else(|| format!("{text:?} is no GTID position"))
    }
}

impl From<Domains> for String {
    fn from(domains: Domains) -> Self {
        let item = |(domain, (number, server))| format!("{domain}-{server}-{number}");
        domains.0.into_iter().map(item).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn gtid(number: u64) -> Gtid {
        let tag = if number < 20 { "" } else { "night" };
        Gtid::Mysql { origin: (Uuid::max(), tag.into()), number }
    }

    fn position_after(numbers: impl IntoIterator<Item = u64>) -> Position {
        let end = Coordinates { server: "".into(), file: "".into(), offset: 0 };
        let mut position = Position::Mysql(GtidSet::default());
        numbers.into_iter().for_each(|number| position.advance(&gtid(number), &end));
        position
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_gtid_set_keeps_its_gaps(left in prop::collection::vec(1..40u64, 0..60), right in prop::collection::vec(1..40u64, 0..9)) {
            let [own, other] = [&left, &right].map(|numbers| position_after(numbers.iter().copied()));
            let [left, right] = [left, right].map(BTreeSet::from_iter);
            prop_assert_eq!((0..41).filter(|&number| own.has(&gtid(number), &own)).collect::<BTreeSet<_>>(), left.clone());
            prop_assert_eq!(own.shared_with(&other), Some(position_after(&left & &right)));
            prop_assert_eq!(own.covers(&other), left.is_superset(&right));
            prop_assert_eq!(Position::Mysql(own.to_string().try_into().unwrap()), own);
        }
    }

    #[test]
    fn files_are_ordered_by_number_and_only_on_one_server() {
        let at = |server: &str, file: &str, offset| {
            Position::File(Coordinates { server: server.into(), file: file.into(), offset })
        };
        assert!(at("a", "log.1000000", 4).covers(&at("a", "log.999999", 900)));
        assert!(!at("a", "log.999999", 900).covers(&at("a", "log.1000000", 4)));
        assert!(!at("b", "log.2", 4).covers(&at("a", "log.1", 4)));
    }
}
