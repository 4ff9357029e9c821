//! Checks after each run that the tables hold what was acknowledged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use millrace_storage::Place;
use millrace_table::{DeltaLog, TableFolder};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::drive::Tally;
use crate::client::{Client, table_name};

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(120);

/// Stands for some rows, whatever their order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Fingerprint {
    rows: u64,
    sum_of_hashes: u64,
}

impl Fingerprint {
    pub fn of(ids: impl IntoIterator<Item = i64>) -> Self {
        ids.into_iter().fold(Self::default(), |all, id| {
            all.plus(Self { rows: 1, sum_of_hashes: xxh3_64(&id.to_le_bytes()) }, 1)
        })
    }

    fn plus(self, other: Self, times: u64) -> Self {
        let added = other.sum_of_hashes.wrapping_mul(times);
        Self {
            rows: self.rows + other.rows * times,
            sum_of_hashes: self.sum_of_hashes.wrapping_add(added),
        }
    }
}

/// The rows of all runs so far, for requests that take their bodies in turn.
pub struct Ledger {
    bodies: Vec<Fingerprint>,
    requests: u64,
    acknowledged: Fingerprint,
}

impl Ledger {
    /// Ids count from 1, through all the bodies.
    pub fn new(bodies: u64, rows_in_each: u64) -> Self {
        let ids = |body| (1..=rows_in_each).map(move |row| (body * rows_in_each + row) as i64);
        let bodies = (0..bodies).map(ids).map(Fingerprint::of).collect();
        Self { bodies, requests: 0, acknowledged: Fingerprint::default() }
    }

    /// Returns the rows that the tables must have after that run.
    pub fn enter(&mut self, tally: &Tally) -> Fingerprint {
        let sent = tally.acknowledged + tally.overloaded.len() as u64;
        let body_of = |number| ((self.requests + number) % self.bodies.len() as u64) as usize;
        let mut times = vec![0; self.bodies.len()];
        (0..sent).for_each(|number| times[body_of(number)] += 1);
        tally.overloaded.iter().for_each(|&number| times[body_of(number)] -= 1);
        self.requests += sent;
        for (&body, times) in self.bodies.iter().zip(times) {
            self.acknowledged = self.acknowledged.plus(body, times);
        }
        self.acknowledged
    }
}

/// A check that has passed.
#[derive(Serialize)]
pub struct Audit {
    /// After the last answer, until the tables had every row.
    seconds_until_visible: f64,
    /// If not, their files are elsewhere, and only their number of rows is known to be right.
    ids_were_read: bool,
}

pub fn audit(client: &Client, database: &str, expected: Fingerprint) -> anyhow::Result<Audit> {
    let started = Instant::now();
    let (tables, visible) = loop {
        let mut tables = client.status()?.coordinator.tables;
        tables.retain(|table| table.name.starts_with(database));
        let visible: u64 = tables.iter().map(|table| table.rows).sum();
        if visible >= expected.rows || started.elapsed() > PUBLISH_TIMEOUT {
            break (tables, visible);
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    let (seconds_until_visible, rows) = (started.elapsed().as_secs_f64(), expected.rows);
    ensure!(visible == rows, "{rows} rows were acknowledged, but the tables have {visible}");

    let ids_were_read = tables.iter().all(|table| std::fs::read_dir(&table.location).is_ok());
    if ids_were_read {
        let stored = tables.iter().try_fold(Fingerprint::default(), |all, table| {
            read_ids(client, &table.name).map(|ids| all.plus(ids, 1))
        })?;
        ensure!(stored == expected, "the tables have {rows} rows, but not those acknowledged");
    }
    Ok(Audit { seconds_until_visible, ids_were_read })
}

fn read_ids(client: &Client, name: &str) -> anyhow::Result<Fingerprint> {
    let name = table_name(name).map_err(anyhow::Error::msg)?;
    let table = client.table(&name)?.with_context(|| format!("{name} is gone"))?;
    let log = DeltaLog::open(&TableFolder::new(Place::local(&table.location)), &table.definition)?;
    let mut only_ids = Arc::unwrap_or_clone(table.definition);
    only_ids.spec.columns.retain(|column| column.name == "id");
    log.scan(&only_ids).try_fold(Fingerprint::default(), |all, batch| {
        let batch = batch?;
        let ids = batch.columns().first().and_then(|ids| ids.as_primitive_opt::<Int64Type>());
        let ids = ids.with_context(|| format!("{name} has been altered"))?;
        Ok(all.plus(Fingerprint::of(ids.iter().flatten()), 1))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_go_on_through_the_bodies_and_leave_out_what_was_refused() {
        let mut ledger = Ledger::new(3, 2);
        let mut enter = |acknowledged, overloaded| {
            ledger.enter(&Tally { acknowledged, overloaded, ..Tally::default() })
        };
        assert!(enter(3, vec![1]) == Fingerprint::of([1, 2, 5, 6, 1, 2]));
        assert!(enter(1, vec![1]) == Fingerprint::of([1, 1, 2, 2, 3, 4, 5, 6]));
    }
}
