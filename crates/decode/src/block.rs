//! The form in which decoded rows are logged and wait for their batch.
//!
//! A block is the builders' own bytes with a few varints around them, so that a request of one
//! row costs one small allocation, where a `RecordBatch` would cost dozens.
//!
//! ```text
//! block:  rows, column count, columns
//! column: id, width, NULL count, data size, NULL rows (u32 each),
//!         value ends (i32 each, only if width is 0), data
//! ```

use bytes::Bytes;

use crate::Columns;
use crate::column::ColumnBuilder;

/// A block that does not fit the table. Checksums guard the log, so this points to a bug.
#[derive(Debug, thiserror::Error)]
#[error("logged rows do not match the table's columns")]
pub struct MalformedBlock;

fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn take_varint(input: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

impl Columns {
    /// Takes all rows as a block. Without rows it is empty.
    pub fn take_block(&mut self) -> Bytes {
        if self.rows == 0 {
            return Bytes::new();
        }
        let mut out = Vec::with_capacity(self.byte_size() + 16 * self.builders.len());
        put_varint(&mut out, self.rows);
        put_varint(&mut out, self.builders.len());
        for (id, column) in self.ids.iter().zip(&self.builders) {
            for number in [id.0 as usize, column.width, column.nulls.len(), column.data.len()] {
                put_varint(&mut out, number);
            }
            out.extend(column.nulls.iter().flat_map(|row| row.to_le_bytes()));
            out.extend(column.offsets.iter().skip(1).flat_map(|end| end.to_le_bytes()));
            out.extend_from_slice(&column.data);
        }
        self.truncate(0);
        out.into_boxed_slice().into()
    }

    /// Adds the rows of a block. It may be from before columns were added or dropped.
    pub fn append_block(&mut self, mut block: &[u8]) -> Result<(), MalformedBlock> {
        if block.is_empty() {
            return Ok(());
        }
        let rows =
            self.read_block(&mut block).filter(|_| block.is_empty()).ok_or(MalformedBlock)?;
        self.rows += rows;
        Ok(())
    }

    fn read_block(&mut self, input: &mut &[u8]) -> Option<usize> {
        let (rows, column_count) = (take_varint(input)?, take_varint(input)?);
        let mut filled = 0;
        for _ in 0..column_count {
            let stored = StoredColumn::take(input, rows)?;
            // Columns are nearly always where they were.
            let mut candidates = (filled..self.ids.len()).chain(0..filled);
            if let Some(index) = candidates.find(|&index| self.ids[index].0 as usize == stored.id) {
                stored.append_to(&mut self.builders[index], self.rows)?;
                filled += 1;
            }
        }
        if filled < self.builders.len() {
            for column in &mut self.builders {
                (column.len()..self.rows + rows).try_for_each(|_| column.push_null().ok())?;
            }
        }
        Some(rows)
    }
}

struct StoredColumn<'a> {
    id: usize,
    width: usize,
    nulls: &'a [[u8; 4]],
    ends: &'a [[u8; 4]],
    data: &'a [u8],
}

impl<'a> StoredColumn<'a> {
    fn take(input: &mut &'a [u8], rows: usize) -> Option<Self> {
        let (id, width) = (take_varint(input)?, take_varint(input)?);
        let (null_count, data_size) = (take_varint(input)?, take_varint(input)?);
        let nulls = input.split_off(..4 * null_count)?.as_chunks().0;
        let ends = input.split_off(..if width == 0 { 4 * rows } else { 0 })?.as_chunks().0;
        Some(Self { id, width, nulls, ends, data: input.split_off(..data_size)? })
    }

    fn append_to(&self, column: &mut ColumnBuilder, first_row: usize) -> Option<()> {
        let first_byte = column.data.len() as i32;
        column
            .nulls
            .extend(self.nulls.iter().map(|&row| first_row as u32 + u32::from_le_bytes(row)));
        column.offsets.extend(self.ends.iter().map(|&end| first_byte + i32::from_le_bytes(end)));
        column.data.extend_from_slice(self.data);
        (column.width == self.width).then_some(())
    }
}
