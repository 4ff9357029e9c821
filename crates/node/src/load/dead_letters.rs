//! Turns bad rows into rows of a dead-letter table.

use std::fmt::Write;

use millrace_decode::{BadRow, Decoder, Format, JsonOptions, Options};
use millrace_schema::{Table, UnknownFields};
use serde_json::json;

use super::Refusal;
use super::output::Output;
use crate::shard::Shard;

/// `record_bytes` is set only where `record`, being text, cannot have the record as it was sent.
pub(crate) const DEAD_LETTER_COLUMNS: &str = "received_at TIMESTAMP, source_table STRING, line BIGINT, \
    source_column STRING, value STRING, cause STRING, record STRING, record_bytes VARBINARY";

pub(super) struct DeadLetters {
    pub output: Output,
    source_table: String,
    received_at: String,
}

fn unusable(name: &str, cause: impl std::fmt::Display) -> Refusal {
    Refusal::Unavailable(format!("the dead-letter table {name} cannot take a bad row: {cause}"))
}

impl DeadLetters {
    /// `now` is in microseconds since the epoch.
    pub fn new(shard: &Shard, source: &Table, name: &str, now: i64) -> Result<Self, Refusal> {
        let table = shard
            .tables
            .by_name(&source.spec.name.database, name)
            .map_err(|cause| unusable(name, cause))?
            .definition();
        let options = Options {
            unknown_fields: Some(UnknownFields::Refuse),
            ..Options::new(Format::Json(JsonOptions::default()))
        };
        let mut decoder = Box::new(Decoder::new(&table.spec, &options)?);
        decoder.start(now);
        Ok(Self {
            output: Output::new(table, decoder),
            source_table: source.spec.name.table.clone(),
            received_at: jiff::Timestamp::from_microsecond(now).unwrap_or_default().to_string(),
        })
    }

    /// By way of JSON, so that the table's own definition decides whether it fits.
    pub fn push(&mut self, row: &BadRow) -> Result<(), Refusal> {
        let hex = |mut text: String, byte: &u8| write!(text, "{byte:02x}").map(|()| text);
        let record_bytes = str::from_utf8(&row.raw)
            .err()
            .and_then(|_| row.raw.iter().try_fold(String::new(), hex).ok());
        let letter = json!({
            "received_at": self.received_at,
            "source_table": self.source_table,
            "line": row.line,
            "source_column": row.column,
            "value": row.value,
            "cause": row.cause,
            "record": String::from_utf8_lossy(&row.raw),
            "record_bytes": record_bytes,
        });
        self.output.decoder.decode(letter.to_string().as_bytes(), true)?;
        match self.output.decoder.take_bad_rows().first() {
            Some(refused) => Err(unusable(&self.output.table.spec.name.table, refused)),
            None => Ok(()),
        }
    }
}
