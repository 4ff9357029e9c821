//! Reads one table's rows into its file.

use std::fs::File;
use std::io::Seek;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_core::lock;
use millrace_schema::TableName;

use super::chunks::KeyOrder;
use super::{Copier, Order, Progress};
use crate::changes::write_batch;
use crate::error::Result;
use crate::row_writer::RowWriter;
use crate::source::Connection;
use crate::sql::{quoted, quoted_table};
use crate::value::Charset;

const CHUNK_ROWS: u64 = 100_000;
/// Between two looks at the throttle, and two reports.
const STEP_ROWS: u64 = 1000;

struct Reading<'a> {
    copier: &'a Copier,
    table: &'a TableName,
    writer: RowWriter,
    file: File,
    rows: u64,
    /// When the rows so far would have been read at the stated rate.
    due: Instant,
    reported_rows: u64,
}

impl Copier {
    /// False if there is no such table.
    pub(super) fn copy(&self, mut order: Order) -> Result<bool> {
        let (mut connection, table) = (self.source.connect_for_copy()?, order.table.clone());
        let rows_estimated = connection.estimate_rows(&table)?;
        let Some((created, new)) = self.begin(&mut connection, &order)? else { return Ok(false) };
        let stored_size = self.copies.rows_path(&table).metadata().map_or(0, |file| file.len());
        let can_go_on = |old: &Progress| {
            old.definition == new.definition
                && old.defined_at.server == new.defined_at.server
                && old.size <= stored_size
        };
        let mut progress = order.progress.take().filter(can_go_on).unwrap_or(new);
        // What is on record must not outlast the rows that it counts.
        self.copies.put(&Order {
            progress: (progress.size > 0).then(|| progress.clone()),
            ..order.clone()
        })?;
        let mut reading = Reading {
            copier: self,
            table: &table,
            writer: RowWriter::new(&progress.definition, |_| Ok(Arc::new(Charset::Utf8)))?,
            file: self.copies.append_after(&table, progress.size)?,
            rows: progress.rows,
            due: Instant::now(),
            reported_rows: progress.rows,
        };
        self.report(&table, |copy| copy.rows_estimated = rows_estimated);
        let key = KeyOrder::of(&progress.definition)
            .filter(|_| created.is_ordered_by_key && !progress.is_exact);
        while progress.ready_at.is_none() {
            if !reading.read_chunk(&mut connection, key.as_ref(), &mut progress)? {
                progress.ready_at = Some(if progress.is_exact {
                    progress.defined_at.clone()
                } else {
                    connection.log_end()?
                });
            }
            self.copies.put(&Order { progress: Some(progress.clone()), ..order.clone() })?;
        }
        Ok(true)
    }

    fn report(&self, table: &TableName, change: impl FnOnce(&mut crate::CopyStatus)) {
        let name = table.to_string();
        lock(&self.status).copies.iter_mut().find(|copy| copy.table == name).map(change);
    }
}

impl Reading<'_> {
    /// Without a key's order, the whole table is one chunk. Returns whether there may be another.
    fn read_chunk(
        &mut self,
        connection: &mut Connection,
        key: Option<&KeyOrder>,
        progress: &mut Progress,
    ) -> Result<bool> {
        let rate = self.copier.source.settings.copy_rows_per_second.map_or(u64::MAX, u64::from);
        let (limit, step) = (CHUNK_ROWS.min(rate), STEP_ROWS.min(rate.div_ceil(10)));
        // `*` would leave out invisible columns.
        let columns: Vec<_> =
            progress.definition.included().map(|(_, column)| quoted(&column.name)).collect();
        let chunking =
            key.map(|key| format!("WHERE {} {} LIMIT {limit}", progress.remaining, key.clause()));
        let sql = format!(
            "SELECT {} FROM {} {}",
            columns.join(", "),
            quoted_table(self.table),
            chunking.unwrap_or_default()
        );
        let mut last = Vec::new();
        connection.for_each_row(&sql, |row| {
            self.writer.push_selected(&row)?;
            (last, self.rows) = (row, self.rows + 1);
            if self.writer.is_full() {
                self.write_out()?;
            }
            if self.rows.is_multiple_of(step) { self.pace(rate) } else { Ok(()) }
        })?;
        self.write_out()?;
        self.file.sync_data()?;
        self.pace(rate)?;
        let key = key.filter(|_| self.rows - progress.rows == limit);
        progress.remaining = key.map(|key| key.after(&last)).unwrap_or_default();
        (progress.rows, progress.size) = (self.rows, self.file.stream_position()?);
        Ok(key.is_some())
    }

    fn write_out(&mut self) -> Result<()> {
        Ok(self.writer.take_batch()?.map_or(Ok(()), |batch| write_batch(&mut self.file, &batch))?)
    }

    fn pace(&mut self, rows_per_second: u64) -> Result<()> {
        let new_rows = self.rows - std::mem::replace(&mut self.reported_rows, self.rows);
        self.copier.report(self.table, |copy| copy.rows = self.rows);
        let mut status = lock(&self.copier.status);
        status.rows_copied += new_rows;
        status.invalid_dates += std::mem::take(&mut self.writer.invalid_dates);
        drop(status);
        let now = Instant::now();
        // Time that was lost to a slow source is not made up for in a burst.
        self.due =
            now.max(self.due + Duration::from_secs_f64(new_rows as f64 / rows_per_second as f64));
        self.copier.source.control.sleep(self.due - now)
    }
}
