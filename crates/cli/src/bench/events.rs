//! The reference row: 151 bytes as JSON and 81 as CSV, from 100,000 users on a million URLs.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use millrace_decode::{Decoder, Format, Options};
use millrace_schema::Statement;

pub const COLUMNS: &str = "id BIGINT, ts DATETIME, user STRING, url STRING, country STRING, \
                           latency DOUBLE, status INT, bytes BIGINT";

const COUNTRIES: [&str; 12] =
    ["US", "CN", "IN", "BR", "DE", "JP", "GB", "FR", "ID", "MX", "NG", "KR"];
const STATUSES: [u16; 10] = [200, 200, 200, 200, 200, 200, 200, 304, 404, 500];
const EVENTS_PER_SECOND: u64 = 100;
/// A uniform draw to this power is below 0.01 a third of the time.
const SKEW: i32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Csv,
}

/// The same endless sequence of rows in every run.
pub struct Events {
    random: fastrand::Rng,
    id: u64,
}

impl Events {
    pub fn new() -> Self {
        Self { random: fastrand::Rng::with_seed(1), id: 0 }
    }

    /// The next `rows` rows, with the types of their table.
    pub fn batch(&mut self, rows: u64) -> anyhow::Result<RecordBatch> {
        let statement =
            millrace_schema::parse(&format!("CREATE TABLE d.t ({COLUMNS})"), None)?.pop();
        let Some(Statement::CreateTable { spec, .. }) = statement else {
            unreachable!("it creates one")
        };
        let mut decoder = Decoder::new(&spec, &Options::new(Format::Json(Default::default())))?;
        let (body, mut taken) = (self.body(Syntax::Json, rows)?, 0);
        while taken < body.len() {
            taken += decoder.decode(&body[taken..], true)?;
        }
        Ok(decoder.columns().take_batch()?)
    }

    /// A body of the next `rows` rows.
    pub fn body(&mut self, syntax: Syntax, rows: u64) -> std::io::Result<Vec<u8>> {
        let mut body = Vec::new();
        for _ in 0..rows {
            self.id += 1;
            let (id, random) = (self.id, &mut self.random);
            let elapsed = SignedDuration::from_secs((id / EVENTS_PER_SECOND) as i64);
            let at = DateTime::constant(2026, 1, 1, 0, 0, 0, 0) + elapsed;
            let (date, time, user, page) =
                (at.date(), at.time(), random.u32(..100_000), random.u32(..1_000_000));
            let country = COUNTRIES[random.usize(..COUNTRIES.len())];
            let latency = f64::from(random.u32(..100_000)) / 100.0;
            let (status, bytes) = (STATUSES[random.usize(..STATUSES.len())], random.u32(..200_000));
            match syntax {
                Syntax::Json => writeln!(
                    body,
                    r#"{{"id":{id},"ts":"{date} {time}","user":"user_{user}","url":"/products/{page}/view","country":"{country}","latency":{latency},"status":{status},"bytes":{bytes}}}"#
                ),
                Syntax::Csv => writeln!(
                    body,
                    "{id},{date} {time},user_{user},/products/{page}/view,{country},{latency},{status},{bytes}"
                ),
            }?;
        }
        Ok(body)
    }
}

/// Batches of events whose ids are drawn at random.
pub struct Upserts {
    events: RecordBatch,
    random: fastrand::Rng,
    is_skewed: bool,
    /// By key.
    is_drawn: Vec<bool>,
    batches: u64,
}

impl Upserts {
    pub fn new(rows: u64, keys: usize, is_skewed: bool) -> anyhow::Result<Self> {
        let (events, random) = (Events::new().batch(rows)?, fastrand::Rng::with_seed(1));
        Ok(Self { events, random, is_skewed, is_drawn: vec![false; keys], batches: 0 })
    }

    /// Each has one new key, so that the table's size tells whether it has come.
    pub fn next_batch(&mut self) -> anyhow::Result<RecordBatch> {
        self.batches += 1;
        let drawn = (1..self.events.num_rows()).map(|_| {
            let share = self.random.f64().powi(if self.is_skewed { SKEW } else { 1 });
            let key = (share * self.is_drawn.len() as f64) as usize;
            self.is_drawn[key] = true;
            key as i64
        });
        let mut columns = self.events.columns().to_vec();
        columns[0] = Arc::new(Int64Array::from_iter_values(drawn.chain([-(self.batches as i64)])));
        Ok(RecordBatch::try_new(self.events.schema(), columns)?)
    }

    pub fn distinct_keys(&self) -> impl Iterator<Item = i64> {
        let drawn = (0..).zip(&self.is_drawn).filter_map(|(key, is_drawn)| is_drawn.then_some(key));
        drawn.chain(-(self.batches as i64)..0)
    }
}
