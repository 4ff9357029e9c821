//! Changes to a table's rows, and how the writes to a keyed table become them.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::{ArrowError, Schema};
use arrow_select::filter::FilterBuilder;
use bytes::Bytes;
use foldhash::HashMap;
use foldhash::quality::RandomState;
use hashbrown::HashTable;
use millrace_decode::{WriteMode, deletes_in};
use millrace_schema::{Column, TableSpec};

use crate::keys::{comparable_rows, keys_of};
use crate::sites::is_hidden;

/// A change to a table's rows. Whole rows have the table's columns in order, each of the type that
/// [`millrace_schema::ColumnType::arrow`] gives.
#[derive(Clone, Debug)]
pub enum Mutation {
    /// Add these whole rows to a table without a key.
    Append(RecordBatch),
    /// Add the rows of a part that the sink has staged, to a table without a key or partitions.
    Staged {
        /// As its writer described it.
        part: Bytes,
        /// Its columns are as [`Column::as_of`] gives them for this. It may have others that have
        /// been dropped since, and may lack some that are NULL.
        schema_version: u32,
    },
    /// Add each row whose key is new. Let each other one replace or update the row with its key.
    Upsert {
        /// Whole rows, no two with the same key. Columns that `mode` does not update have their
        /// defaults, for keys that are new.
        rows: RecordBatch,
        /// All its columns are in the table.
        mode: WriteMode,
    },
    /// Remove the rows with these keys, where there are any. It has only the key's columns.
    Delete(RecordBatch),
}

/// Of the rows with one key.
struct Winners {
    /// The first, which stands for the key.
    first: u32,
    /// The upsert that counts, of those after the last delete.
    upsert: Option<u32>,
    /// The last.
    delete: Option<u32>,
}

/// Turns writes of one mode, in order and in the table's [`millrace_decode::logged_columns`], into a
/// delete and an upsert that have the same effect and name each key at most once.
pub fn condense(
    table: &TableSpec,
    writes: &RecordBatch,
    mut mode: WriteMode,
) -> Result<Vec<Mutation>, ArrowError> {
    // A transaction may be older than the `DROP` of one of its columns.
    mode.updated.iter_mut().for_each(|ids| ids.retain(|&id| table.column(id).is_some()));
    let hidden = table.columns.iter().filter(|column| is_hidden(&column.name));
    mode.updated.iter_mut().for_each(|ids| ids.extend(hidden.clone().map(|column| column.id)));
    let condition = mode.condition.and_then(|id| table.column(id));
    mode.condition = condition.map(|column| column.id);

    let ranks =
        condition.map(|column| comparable_rows(&[writes[&column.name].clone()])).transpose()?;
    let outranks = |new: u32, old: u32| {
        ranks.as_ref().is_none_or(|ranks| ranks.row(new as usize) >= ranks.row(old as usize))
    };
    let (keys, deletes, hasher) =
        (keys_of(table, writes)?, deletes_in(writes), RandomState::default());
    let key = |row: u32| keys.row(row as usize).data();
    let mut by_key = HashTable::<Winners>::with_capacity(writes.num_rows());
    for row in 0..writes.num_rows() as u32 {
        let found = by_key.entry(
            hasher.hash_one(key(row)),
            |each| key(each.first) == key(row),
            |each| hasher.hash_one(key(each.first)),
        );
        let winners =
            found.or_insert(Winners { first: row, upsert: None, delete: None }).into_mut();
        if deletes.value(row as usize) {
            (winners.upsert, winners.delete) = (None, Some(row));
        } else if winners.upsert.is_none_or(|old| outranks(row, old)) {
            winners.upsert = Some(row);
        }
    }
    let deleted = by_key.iter().filter_map(|each| each.delete);
    let delete = select(writes, table.key_columns().chain(hidden), deleted)?.map(Mutation::Delete);
    let upsert =
        select(writes, table.columns.iter(), by_key.iter().filter_map(|each| each.upsert))?;
    Ok(delete.into_iter().chain(upsert.map(|rows| Mutation::Upsert { rows, mode })).collect())
}

/// Some columns of some rows, in the batch's order. `None` if there are no rows.
pub(crate) fn select<'a>(
    batch: &RecordBatch,
    columns: impl Iterator<Item = &'a Column>,
    rows: impl Iterator<Item = u32>,
) -> Result<Option<RecordBatch>, ArrowError> {
    let mut is_chosen = BooleanBufferBuilder::new(batch.num_rows());
    is_chosen.advance(batch.num_rows());
    rows.for_each(|row| is_chosen.set_bit(row as usize, true));
    let chosen = FilterBuilder::new(&BooleanArray::from(is_chosen.finish())).build();
    if chosen.count() == 0 {
        return Ok(None);
    }
    let by_name: HashMap<_, _> =
        batch.schema_ref().fields().iter().map(|field| field.name()).zip(batch.columns()).collect();
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for column in columns {
        fields.push(column.arrow());
        arrays.push(chosen.filter(by_name[&column.name])?);
    }
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).map(Some)
}
