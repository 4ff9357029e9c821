//! What clients have sent and been told, and whether a site's tables are true to that.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use millrace_schema::Table;
use millrace_storage::Place;
use millrace_table::{DeltaLog, TableFolder};
use serde_json::json;

use super::scheduler::{count, elapsed};
use super::site::data_dir;
use crate::catalog::Entry;
use crate::sink::place_of;

pub(super) const KEY_COUNT: u64 = 6;

pub(super) enum Effect {
    /// So many rows for `d.events`.
    Append(u64),
    /// Keys of `d.latest`, each with whether it is deleted.
    Keys(BTreeMap<u64, bool>),
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Outcome {
    Refused,
    Unknown,
    Durable,
    Visible,
}

struct Write {
    site: usize,
    effect: Effect,
    sent: Duration,
    acknowledged: Duration,
    outcome: Outcome,
}

/// A write is known by its place here.
#[derive(Default)]
pub(super) struct Model(RefCell<Vec<Write>>);

/// What one site's files hold.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Contents {
    /// The places of each write's rows.
    events: BTreeMap<usize, Vec<u64>>,
    /// The write that each key is from.
    latest: BTreeMap<u64, usize>,
}

fn text_of(write: usize, place: u64) -> String {
    format!("row {place} of write {write}, with a \"quote\" and an ü")
}

impl Model {
    pub fn begin(&self, site: usize, effect: Effect) -> usize {
        let (sent, acknowledged, outcome) = (elapsed(), Duration::MAX, Outcome::Unknown);
        self.0.borrow_mut().push(Write { site, effect, sent, acknowledged, outcome });
        self.0.borrow().len() - 1
    }

    pub fn settle(&self, id: usize, outcome: Outcome) {
        tracing::info!(write = id, ?outcome);
        count(
            if outcome > Outcome::Unknown {
                "writes acknowledged"
            } else {
                "writes refused or in doubt"
            },
            1,
        );
        let write = &mut self.0.borrow_mut()[id];
        write.outcome = outcome;
        if outcome > Outcome::Unknown {
            write.acknowledged = elapsed();
        }
    }

    /// As JSON Lines. An append has only those at these places.
    pub fn body(&self, write: usize, places: Range<u64>) -> String {
        let rows: Vec<_> = match &self.0.borrow()[write].effect {
            Effect::Append(rows) => (places.start..places.end.min(*rows))
                .map(|place| json!({ "write": write, "place": place, "text": text_of(write, place), "half": place % 2 }))
                .collect(),
            Effect::Keys(keys) => (keys.iter())
                .map(|(key, &is_delete)| json!({ "id": key, "write": write, "__op": u8::from(is_delete) }))
                .collect(),
        };
        rows.iter().map(|row| format!("{row}\n")).collect()
    }

    /// Holds at any moment, also for a node that is stopped.
    pub fn check_is_sound(&self, site: usize) {
        let is_due = |write: &Write| write.site == site && write.outcome == Outcome::Visible;
        let verdict = self.judge(&Contents::read(site), is_due);
        verdict.unwrap_or_else(|fault| panic!("at site {site}, {fault}"));
    }

    /// Holds once all has come to rest.
    pub fn judge_at_rest(&self, contents: &Contents) -> Result<(), String> {
        self.judge(contents, |write| write.outcome > Outcome::Unknown)
    }

    fn judge(&self, contents: &Contents, is_due: impl Fn(&Write) -> bool) -> Result<(), String> {
        let writes = self.0.borrow();
        for (id, write) in writes.iter().enumerate() {
            let Effect::Append(rows) = write.effect else { continue };
            match contents.events.get(&id) {
                None if is_due(write) => return Err(format!("write {id} is lost")),
                Some(_) if write.outcome == Outcome::Refused => {
                    return Err(format!("write {id} was refused, and is there"));
                }
                Some(places) if !places.iter().copied().eq(0..rows) => {
                    return Err(format!("write {id} has {} rows in place of {rows}", places.len()));
                }
                _ => {}
            }
        }
        for key in 0..KEY_COUNT {
            let changes = writes.iter().enumerate().filter_map(|(id, write)| match &write.effect {
                Effect::Keys(keys) if write.outcome != Outcome::Refused => {
                    Some((write, (!*keys.get(&key)?).then_some(id)))
                }
                _ => None,
            });
            let due: Vec<_> =
                changes.clone().map(|(write, _)| write).filter(|write| is_due(write)).collect();
            let may_win = |write: &Write| {
                !due.iter().any(|later| later.site == write.site && later.sent > write.acknowledged)
            };
            let winners = changes.filter(|(write, _)| may_win(write)).map(|(_, row)| row);
            let allowed: BTreeSet<_> = winners.chain(due.is_empty().then_some(None)).collect();
            let found = contents.latest.get(&key).copied();
            if !allowed.contains(&found) {
                return Err(format!("key {key} has write {found:?}, and may have {allowed:?}"));
            }
        }
        Ok(())
    }
}

fn numbers(batch: &RecordBatch, column: &str) -> Vec<u64> {
    batch[column].as_primitive::<Int64Type>().values().iter().map(|&value| value as u64).collect()
}

impl Contents {
    /// Without asking the node.
    pub fn read(site: usize) -> Self {
        let (mut contents, data) = (Self::default(), Place::local(data_dir(site)));
        let catalog = data.join("catalog");
        for name in catalog.names().unwrap().iter().filter(|name| name.ends_with(".json")) {
            let json = String::from_utf8(catalog.join(name).read().unwrap()).unwrap();
            if let Entry::Table(table) = Entry::parse(&json).unwrap()
                && table.spec.name.table != "brief"
            {
                contents.add_table(&data.join("tables"), &table);
            }
        }
        contents.events.values_mut().for_each(|places| places.sort());
        contents
    }

    fn add_table(&mut self, warehouse: &Place, table: &Arc<Table>) {
        let log = DeltaLog::open(&TableFolder::new(place_of(warehouse, table)), table).unwrap();
        for batch in log.scan(table).map(Result::unwrap) {
            let writes = numbers(&batch, "write").into_iter().map(|write| write as usize);
            if table.spec.layout.is_keyed() {
                for (key, write) in numbers(&batch, "id").into_iter().zip(writes) {
                    assert_eq!(self.latest.insert(key, write), None, "key {key} has two rows");
                }
                continue;
            }
            for ((write, place), text) in
                writes.zip(numbers(&batch, "place")).zip(batch["text"].as_string_view())
            {
                assert_eq!(text, Some(&*text_of(write, place)));
                self.events.entry(write).or_default().push(place);
            }
        }
    }
}
