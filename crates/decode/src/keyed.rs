//! What writes to a keyed table have beyond their values: an operation for each row, and a mode for
//! them all.
//!
//! The operation is one more column, `__op`, so every format and expression can feed it. A delete
//! needs only its key, so the other columns take NULL, and NOT NULL is checked row by row.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use millrace_schema::{Column, ColumnId, ColumnType, TableSpec};

use crate::column::{Cause, ColumnBuilder};
use crate::{Columns, DecodeError, Options};

pub(crate) const OP_NAME: &str = "__op";
/// Doris' name for it.
pub(crate) const OP_ALIAS: &str = "__DORIS_DELETE_SIGN__";
pub(crate) const OP_ID: ColumnId = ColumnId(u32::MAX - 1);

const NOT_AN_OP: Cause = "not 0, upsert, 1 or delete";
const LACKS_VALUE: Cause = "NULL or missing in a NOT NULL column";

/// The columns in which a table's writes are decoded and logged.
pub fn logged_columns(table: &TableSpec) -> Vec<Column> {
    let mut columns = table.columns.clone();
    if table.layout.is_keyed() {
        columns.iter_mut().for_each(|each| each.nullable |= !table.layout.is_in_key(each.id));
        columns.push(operation_column());
    }
    columns
}

/// The column that tells deletes from other writes.
pub fn operation_column() -> Column {
    Column::new(OP_ID, OP_NAME.into(), ColumnType::String { length_max: None })
}

/// `None` if the text is no operation.
fn is_delete(op: &[u8]) -> Option<bool> {
    let is_one_of =
        |words: [&str; 3]| words.iter().any(|word| op.eq_ignore_ascii_case(word.as_bytes()));
    match op {
        [] => Some(false),
        _ if is_one_of(["1", "delete", "true"]) => Some(true),
        _ => is_one_of(["0", "upsert", "false"]).then_some(false),
    }
}

/// Which rows are deletes, in a batch of a keyed table's [`logged_columns`].
pub fn deletes_in(batch: &RecordBatch) -> BooleanBuffer {
    let ops = &batch[OP_NAME];
    // Only then may they be views.
    if ops.null_count() == ops.len() {
        return BooleanBuffer::new_unset(ops.len());
    }
    let ops = ops.as_string::<i32>();
    ops.iter().map(|op| op.is_some_and(|op| is_delete(op.as_bytes()) == Some(true))).collect()
}

impl Columns {
    /// Ends a row that has a value in each column but the last, which is the [`operation_column`].
    pub fn end_operation(&mut self, is_delete: bool) {
        let last = self.builders.len() - 1;
        if is_delete {
            self.push_bytes(last, b"1")
        } else {
            self.push_null(last)
        }
        self.rows += 1;
    }

    /// The number of rows that may add a key to a keyed table.
    pub fn upsert_count(&self) -> usize {
        let Some(place) = self.definitions.iter().rposition(|column| column.id == OP_ID) else {
            return 0;
        };
        (0..self.rows)
            .filter(|&row| is_delete(self.builders[place].stored(row)) != Some(true))
            .count()
    }
}

/// The rules that a keyed table's rows must meet, beyond those of each column.
pub(crate) struct RowCheck {
    op: usize,
    not_null: Vec<usize>,
}

impl RowCheck {
    /// For rows of its [`logged_columns`].
    pub fn of(table: &TableSpec) -> Option<Self> {
        let columns = table.columns.iter().enumerate();
        let loosened =
            columns.filter(|(_, each)| !each.nullable && !table.layout.is_in_key(each.id));
        let not_null = loosened.map(|(place, _)| place).collect();
        table.layout.is_keyed().then_some(Self { op: table.columns.len(), not_null })
    }

    /// `rows` are the last. Returns the column and the value at fault.
    pub fn check<'a>(
        &self,
        builders: &'a [ColumnBuilder],
        mut rows: Range<usize>,
    ) -> Result<(), (usize, Option<&'a [u8]>, Cause)> {
        let (ops, first) = (&builders[self.op], rows.start);
        if let Some(row) = rows.find(|&row| is_delete(ops.stored(row)).is_none()) {
            return Err((self.op, Some(ops.stored(row)), NOT_AN_OP));
        }
        let lacks_value = |&&column: &&usize| {
            let nulls = builders[column].nulls.iter().rev().map(|&row| row as usize);
            nulls
                .take_while(|&row| row >= first)
                .any(|row| is_delete(ops.stored(row)) != Some(true))
        };
        self.not_null.iter().find(lacks_value).map_or(Ok(()), |&at| Err((at, None, LACKS_VALUE)))
    }

    /// Whether these are all upserts that need no check.
    pub fn is_needless_for(&self, arrays: &[ArrayRef]) -> bool {
        arrays[self.op].null_count() == arrays[self.op].len()
            && self.not_null.iter().all(|&column| arrays[column].null_count() == 0)
    }
}

/// How an upsert treats the stored row of its key. By default it replaces that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WriteMode {
    /// In a partial update, the only columns that change.
    pub updated: Option<Vec<ColumnId>>,
    /// The stored row stays if its value in this column is the greater. NULL is the least.
    pub condition: Option<ColumnId>,
}

impl WriteMode {
    const NO_CONDITION: u32 = u32::MAX;

    /// Nothing for the default. Else the condition and then the updated columns, a `u32` each.
    pub fn encode(&self) -> Vec<u8> {
        let condition = (*self != Self::default())
            .then(|| self.condition.map_or(Self::NO_CONDITION, |column| column.0));
        let updated = self.updated.iter().flatten().map(|column| column.0);
        condition.into_iter().chain(updated).flat_map(u32::to_le_bytes).collect()
    }

    /// Reads what [`Self::encode`] made.
    pub fn decode(bytes: &[u8]) -> Self {
        let mut ids = bytes.as_chunks().0.iter().map(|&id| ColumnId(u32::from_le_bytes(id)));
        let condition = ids.next().filter(|column| column.0 != Self::NO_CONDITION);
        // The key is always among them.
        Self { condition, updated: (ids.len() > 0).then(|| ids.collect()) }
    }
}

/// Checks the options that need a key, and returns the column of the condition.
pub(crate) fn condition(
    table: &TableSpec,
    options: &Options,
) -> Result<Option<ColumnId>, DecodeError> {
    let Options { is_partial, merge_condition, delete_if, has_op_field, .. } = options;
    let refuse = |cause: String| DecodeError::Options(format!("merge_condition: {cause}"));
    if !table.layout.is_keyed() {
        // StarRocks' clients know these words, and do not try again.
        let asked = (is_partial.then_some("partial update"))
            .or(merge_condition.as_ref().map(|_| "merge_condition"))
            .or((delete_if.is_some() || *has_op_field).then_some("deletes in a load"));
        return asked.map_or(Ok(None), |what| {
            let cause =
                format!("only primary key table support {what}, and {} has no key", table.name);
            Err(DecodeError::Options(cause))
        });
    }
    let Some(name) = merge_condition else { return Ok(None) };
    let Column { id, name, column_type, .. } =
        &table.columns[table.place_of(name.trim_matches('`')).map_err(refuse)?];
    if table.layout.is_in_key(*id) {
        return Err(refuse(format!("{name} is in the key")));
    } else if !column_type.arrow().is_primitive() {
        return Err(refuse(format!("{name} is {column_type}, not a number or a time")));
    }
    Ok(Some(*id))
}
