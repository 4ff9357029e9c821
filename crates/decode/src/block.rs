//! The form in which decoded rows are logged and wait for their batch.
//!
//! A block is the builders' own bytes with a few varints around them, so that a request of one
//! row costs one small allocation, where a `RecordBatch` would cost dozens.
//!
//! ```text
//! block:  rows, column count, then for each column its id, its size and its values
//! values: count, NULL count, data size, NULL rows (u32 each),
//!         ends (i32 each, only if lengths vary), data, the values of each child
//! ```
//!
//! A [`WriteMode`] other than the default stands first, in the place of a column.

use bytes::Bytes;

use crate::column::ColumnBuilder;
use crate::keyed::OP_ID;
use crate::{Columns, WriteMode};

const MODE_ID: usize = u32::MAX as usize - 2;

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

fn varint_size(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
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

/// The mode of a block's rows, for [`WriteMode::decode`].
pub fn encoded_mode(mut block: &[u8]) -> &[u8] {
    match [(); 4].map(|()| take_varint(&mut block)) {
        [_rows, _columns, Some(MODE_ID), Some(size)] => block.get(..size).unwrap_or_default(),
        _ => &[],
    }
}

impl Columns {
    /// Takes all rows as a block. Without rows it is empty.
    pub(crate) fn take_block(&mut self, mode: &WriteMode) -> Bytes {
        if self.rows == 0 {
            return Bytes::new();
        }
        let (mode, all) = (mode.encode(), self.definitions.iter().zip(&self.builders));
        let stored = all.filter(|(column, values)| column.id != OP_ID || !values.data.is_empty());
        let mut out = Vec::with_capacity(self.byte_size() + 16 * self.builders.len() + mode.len());
        put_varint(&mut out, self.rows);
        put_varint(&mut out, stored.clone().count() + usize::from(!mode.is_empty()));
        if !mode.is_empty() {
            [MODE_ID, mode.len()].into_iter().for_each(|field| put_varint(&mut out, field));
            out.extend(mode);
        }
        for (column, builder) in stored {
            put_varint(&mut out, column.id.0 as usize);
            put_varint(&mut out, builder.stored_size());
            builder.store(&mut out);
        }
        self.truncate(0);
        out.into_boxed_slice().into()
    }

    /// Adds the rows of a block. Columns that it lacks are NULL, and those that it has besides
    /// are left out.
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
        // Each row takes at least a byte, in any column.
        (rows <= input.len()).then_some(())?;
        let mut filled = 0;
        for _ in 0..column_count {
            let (id, size) = (take_varint(input)?, take_varint(input)?);
            let mut values = input.split_off(..size)?;
            // Columns are nearly always where they were.
            let mut candidates = (filled..self.definitions.len()).chain(0..filled);
            if let Some(index) =
                candidates.find(|&index| self.definitions[index].id.0 as usize == id)
            {
                let count = self.builders[index].append_stored(&mut values, self.rows)?;
                (count == rows && values.is_empty()).then_some(())?;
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

impl ColumnBuilder {
    fn counts(&self) -> [usize; 3] {
        [self.len(), self.nulls.len(), self.data.len()]
    }

    fn stored_size(&self) -> usize {
        let lists = 4 * (self.nulls.len() + self.offsets.len().saturating_sub(1));
        let children: usize = self.children.iter().map(Self::stored_size).sum();
        self.counts().map(varint_size).iter().sum::<usize>() + lists + self.data.len() + children
    }

    fn store(&self, out: &mut Vec<u8>) {
        self.counts().into_iter().for_each(|count| put_varint(out, count));
        out.extend(self.nulls.iter().flat_map(|row| row.to_le_bytes()));
        out.extend(self.offsets.iter().skip(1).flat_map(|end| end.to_le_bytes()));
        out.extend_from_slice(&self.data);
        self.children.iter().for_each(|child| child.store(out));
    }

    /// Returns the number of values added after the `first_row` that it had.
    fn append_stored(&mut self, input: &mut &[u8], first_row: usize) -> Option<usize> {
        let (count, null_count, data_size) =
            (take_varint(input)?, take_varint(input)?, take_varint(input)?);
        let nulls = input.split_off(..4 * null_count)?.as_chunks().0;
        nulls.iter().all(|&row| (u32::from_le_bytes(row) as usize) < count).then_some(())?;
        self.nulls.extend(nulls.iter().map(|&row| first_row as u32 + u32::from_le_bytes(row)));
        if let Some(&base) = self.offsets.last() {
            let ends = input.split_off(..4 * count)?.as_chunks().0;
            self.offsets.extend(ends.iter().map(|&end| base.wrapping_add(i32::from_le_bytes(end))));
            self.offsets[self.offsets.len() - count - 1..].is_sorted().then_some(())?;
        } else if data_size != count * self.width {
            return None;
        }
        self.data.extend_from_slice(input.split_off(..data_size)?);
        for child in &mut self.children {
            child.append_stored(input, child.len())?;
        }
        Some(count)
    }
}
