//! Which write each row of a keyed table came from, in two columns that only its files have.
//!
//! A write's version is its stamp, raised above all that the table had before. So a write wins over
//! any row that its site had, whatever another site's clock says.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{ArrowError, Schema};
use millrace_core::{Origin, Stamp};
use millrace_schema::{
    Column, ColumnId, ColumnType, ORIGIN_COLUMN, Table, TableSpec, VERSION_COLUMN,
};

use crate::{Add, DeltaTable};

const VERSION_ID: ColumnId = ColumnId(u32::MAX - 4);
/// It is NULL for this site.
const ORIGIN_ID: ColumnId = ColumnId(u32::MAX - 3);

/// Of two changes to a key, the greater wins.
pub(super) type Version = (u64, Origin);

pub(super) fn hidden_columns() -> [Column; 2] {
    [(VERSION_ID, VERSION_COLUMN), (ORIGIN_ID, ORIGIN_COLUMN)]
        .map(|(id, name)| Column::new(id, name.into(), ColumnType::BigInt))
}

pub(crate) fn is_hidden(name: &str) -> bool {
    [VERSION_COLUMN, ORIGIN_COLUMN].contains(&name)
}

pub(crate) fn is_versioned(table: &TableSpec) -> bool {
    table.columns.last().is_some_and(|column| column.id == ORIGIN_ID)
}

fn numbers<'a>(batch: &'a RecordBatch, name: &str) -> &'a Int64Array {
    batch[name].as_primitive::<Int64Type>()
}

pub(super) fn versions_in(batch: &RecordBatch, own: Origin) -> impl Iterator<Item = Version> {
    let origins = numbers(batch, ORIGIN_COLUMN)
        .iter()
        .map(move |origin| origin.map_or(own, |bits| Origin(bits as u64)));
    numbers(batch, VERSION_COLUMN).values().iter().map(|&stamp| stamp as u64).zip(origins)
}

/// `None` if it has no versions.
pub(crate) fn highest_version(batch: &RecordBatch) -> Option<u64> {
    let versions = batch.column_by_name(VERSION_COLUMN)?.as_primitive::<Int64Type>();
    versions.values().iter().max().map(|&highest| highest as u64)
}

fn with_constant(batch: &RecordBatch, name: &str, value: u64) -> Result<RecordBatch, ArrowError> {
    let mut arrays = batch.columns().to_vec();
    arrays[batch.schema_ref().index_of(name)?] =
        Arc::new(Int64Array::from_value(value as i64, batch.num_rows()));
    RecordBatch::try_new(batch.schema(), arrays)
}

pub(super) fn with_origin(batch: &RecordBatch, origin: Origin) -> Result<RecordBatch, ArrowError> {
    with_constant(batch, ORIGIN_COLUMN, origin.0)
}

/// Rows from before the table had a twin are as old as their file.
pub(crate) fn fill_in_versions(batch: RecordBatch, file: &Add) -> Result<RecordBatch, ArrowError> {
    match batch.column_by_name(VERSION_COLUMN).is_some_and(|versions| versions.null_count() > 0) {
        true => with_constant(&batch, VERSION_COLUMN, file.highest_version()),
        false => Ok(batch),
    }
}

/// Gives versions to the writes of one commit.
pub struct Stamping {
    /// With the hidden columns, for [`crate::condense`].
    pub table: Arc<Table>,
    floor: u64,
}

impl Stamping {
    /// Each run of rows has one stamp, and ends before the row with its number or with the batch.
    pub fn stamp(
        &self,
        writes: &RecordBatch,
        runs: &[(Stamp, usize)],
    ) -> Result<RecordBatch, ArrowError> {
        let (rows, mut versions) = (writes.num_rows(), Vec::with_capacity(writes.num_rows()));
        for &(stamp, end) in runs {
            versions.resize(end.min(rows), stamp.0.max(self.floor + 1) as i64);
        }
        let hidden: [ArrayRef; 2] =
            [Arc::new(Int64Array::from(versions)), Arc::new(Int64Array::new_null(rows))];
        let own = writes.schema_ref().fields().iter().cloned();
        let fields: Vec<_> =
            own.chain(hidden_columns().map(|column| column.arrow().into())).collect();
        RecordBatch::try_new(Schema::new(fields).into(), [writes.columns(), &hidden].concat())
    }
}

impl DeltaTable {
    /// `None` if the table's rows have no versions. Otherwise its next commit's mutations need them.
    pub fn stamping(&self, table: &Table) -> Option<Stamping> {
        let floor = self.log.marks().filter(|_| table.spec.layout.is_keyed())?.highest;
        let mut table = table.clone();
        table.spec.columns.extend(hidden_columns());
        Some(Stamping { table: table.into(), floor })
    }

    /// The table with all the columns that its new files get.
    pub(crate) fn as_stored(&self, table: &Arc<Table>) -> Arc<Table> {
        self.stamping(table).map_or_else(|| table.clone(), |stamping| stamping.table)
    }
}
