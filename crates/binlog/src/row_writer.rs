//! Puts a source table's rows straight into columns.

use std::sync::Arc;

use arrow_array::RecordBatch;
use millrace_decode::{Columns, operation_column};
use millrace_schema::{Column, ColumnId};

use crate::definition::{Kind, SourceTable};
use crate::error::{Error, Result};
use crate::layout::Cell;
use crate::value::{Charset, Value};

/// The changes to a key condense to one within a batch, and a batch is what spills.
const BATCH_SIZE: usize = 4 << 20;

struct Field {
    name: String,
    /// Among the source's columns.
    place: usize,
    kind: Kind,
    charset: Arc<Charset>,
    is_in_key: bool,
}

/// After an error it must be cleared.
pub(crate) struct RowWriter {
    fields: Vec<Field>,
    is_keyed: bool,
    columns: Columns,
    /// Of those written so far.
    pub invalid_dates: u64,
}

impl RowWriter {
    pub fn new(
        table: &SourceTable,
        mut charset_of: impl FnMut(&str) -> Result<Arc<Charset>>,
    ) -> Result<Self> {
        let (key, mut fields) = (table.key_places(), Vec::new());
        for (place, column) in table.included() {
            let charset = charset_of(if let Kind::Text { charset, .. } = &column.kind {
                charset
            } else {
                "utf8mb4"
            })?;
            let (name, kind) = (column.name.clone(), column.kind.clone());
            fields.push(Field { name, place, kind, charset, is_in_key: key.contains(&place) });
        }
        let mut writer = Self {
            fields,
            is_keyed: !key.is_empty(),
            columns: Columns::default(),
            invalid_dates: 0,
        };
        writer.clear();
        Ok(writer)
    }

    /// Also gives back the memory.
    pub fn clear(&mut self) {
        let column = |field: &Field| {
            Column::new(ColumnId(field.place as u32), field.name.clone(), field.kind.column_type())
        };
        self.columns = Columns::new(
            &self.fields.iter().map(column).chain([operation_column()]).collect::<Vec<_>>(),
        );
    }

    pub fn size(&self) -> usize {
        self.columns.byte_size()
    }

    pub fn is_full(&self) -> bool {
        self.size() >= BATCH_SIZE
    }

    /// `None` if there are no rows.
    pub fn take_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = (self.columns.rows() > 0).then(|| self.columns.take_batch()).transpose();
        batch.map_err(|error| Error::Halt(format!("it has a value that cannot be stored: {error}")))
    }

    /// A row as it was and as it is. An insert and a delete have one of them empty.
    pub fn push_change(&mut self, before: &[Cell<'_>], after: &[Cell<'_>]) -> Result<()> {
        let keeps_key = || {
            self.fields
                .iter()
                .all(|field| !field.is_in_key || before[field.place] == after[field.place])
        };
        if !before.is_empty() && (after.is_empty() || !self.is_keyed || !keeps_key()) {
            self.push_logged(before, before, true)?;
        }
        if after.is_empty() { Ok(()) } else { self.push_logged(before, after, false) }
    }

    fn push_logged(
        &mut self,
        before: &[Cell<'_>],
        cells: &[Cell<'_>],
        is_delete: bool,
    ) -> Result<()> {
        let is_key_enough = is_delete && self.is_keyed;
        self.push_row(is_delete, |_, field| match cells[field.place] {
            _ if is_key_enough && !field.is_in_key => Ok(Value::Null),
            Cell::Null => Ok(Value::Null),
            Cell::Value(bytes) => Value::logged(&field.kind, &field.charset, bytes),
            Cell::Edits(edits) => match before[field.place] {
                Cell::Value(json) => Value::edited(json, edits),
                _ => Err(Error::malformed("a JSON edit")),
            },
        })
    }

    /// The row has the included columns.
    pub fn push_selected(&mut self, row: &[mysql::Value]) -> Result<()> {
        self.push_row(false, |column, field| Value::selected(&field.kind, &row[column]))
    }

    #[inline]
    fn push_row<'a>(
        &mut self,
        is_delete: bool,
        value_of: impl Fn(usize, &Field) -> Result<Value<'a>>,
    ) -> Result<()> {
        for (column, field) in self.fields.iter().enumerate() {
            match value_of(column, field).map_err(|error| error.about(&field.name))? {
                Value::Integer(number) => self.columns.push_bits(column, number),
                Value::Bytes(bytes) => self.columns.push_bytes(column, &bytes),
                _ if field.is_in_key => {
                    return Err(Error::Halt(format!(
                        "{} is in the key, and has a date such as 0000-00-00",
                        field.name
                    )));
                }
                absent => {
                    self.invalid_dates += u64::from(absent == Value::InvalidDate && !is_delete);
                    self.columns.push_null(column);
                }
            }
        }
        self.columns.end_operation(is_delete);
        Ok(())
    }
}
