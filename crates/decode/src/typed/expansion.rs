//! What unpacking an array takes. Runs, dictionaries and list views let a few bytes stand for any
//! number of values, so this is worked out before anything is allocated.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, make_array};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::DecodeError;

/// Any batch may unpack to this much, and a large one to a multiple of its own size.
const SIZE_ALWAYS_ALLOWED: usize = 32 << 20;
const GROWTH_MAX: usize = 32;
const SIZE_MAX: usize = 512 << 20;
/// An index or an offset.
const ROW_SIZE: usize = 8;
const VIEW_SIZE: usize = 16;

pub(super) fn check(batch: &RecordBatch) -> Result<(), DecodeError> {
    let columns: Vec<_> = batch.columns().iter().map(|column| column.to_data()).collect();
    let allowed = total(&columns, stored_size).saturating_mul(GROWTH_MAX);
    if total(&columns, unpacked_size) > allowed.clamp(SIZE_ALWAYS_ALLOWED, SIZE_MAX) {
        return Err(DecodeError::Unreadable(
            "a batch's runs, dictionaries or list views stand for too many values; write smaller \
             batches, or plain arrays"
                .into(),
        ));
    }
    Ok(())
}

fn total(arrays: &[ArrayData], size: fn(&ArrayData) -> usize) -> usize {
    arrays.iter().map(size).fold(0, usize::saturating_add)
}

fn stored_size(array: &ArrayData) -> usize {
    array.buffers().iter().map(|buffer| buffer.len()).sum::<usize>()
        + total(array.child_data(), stored_size)
}

/// The memory that [`super::Cells::new`] allocates at most, beyond a multiple of the stored size.
fn unpacked_size(array: &ArrayData) -> usize {
    use DataType::*;
    let copies =
        |count: usize, values| count.saturating_mul(largest_value(values).saturating_add(ROW_SIZE));
    let own = match (array.data_type(), array.child_data()) {
        (Dictionary(_, values), _)
            if matches!(**values, Utf8 | LargeUtf8 | Binary | LargeBinary) =>
        {
            array.len() * VIEW_SIZE
        }
        (Dictionary(..), [values]) | (RunEndEncoded(..), [_, values]) => {
            copies(array.len(), values)
        }
        (ListView(_), [values]) => copies(
            array.buffer::<i32>(1)[..array.len()].iter().map(|&size| size as usize).sum(),
            values,
        ),
        (LargeListView(_), [values]) => {
            let sizes = array.buffer::<i64>(1)[..array.len()].iter().map(|&size| size as usize);
            copies(sizes.fold(0, usize::saturating_add), values)
        }
        (FixedSizeList(..) | FixedSizeBinary(_), _) => array.len().saturating_mul(ROW_SIZE),
        _ => 0,
    };
    own.saturating_add(total(array.child_data(), unpacked_size))
}

/// For a nested type, a bound that holds even if one value is all of the array.
fn largest_value(values: &ArrayData) -> usize {
    fn longest(lengths: impl Iterator<Item = usize>) -> usize {
        lengths.max().unwrap_or(0)
    }
    let array = make_array(values.clone());
    match values.data_type() {
        DataType::Null | DataType::Boolean => 1,
        DataType::Utf8 => longest(array.as_string::<i32>().offsets().lengths()),
        DataType::LargeUtf8 => longest(array.as_string::<i64>().offsets().lengths()),
        DataType::Binary => longest(array.as_binary::<i32>().offsets().lengths()),
        DataType::LargeBinary => longest(array.as_binary::<i64>().offsets().lengths()),
        DataType::Utf8View | DataType::BinaryView => VIEW_SIZE,
        &DataType::FixedSizeBinary(size) => size as usize,
        other => other.primitive_width().unwrap_or_else(|| whole_size(values)),
    }
}

/// Packed arrays inside packed ones are not worth measuring: they count as too large.
fn whole_size(array: &ArrayData) -> usize {
    use DataType::*;
    if matches!(
        array.data_type(),
        Dictionary(..) | RunEndEncoded(..) | ListView(_) | LargeListView(_)
    ) {
        return usize::MAX;
    }
    let own = array
        .len()
        .saturating_mul(ROW_SIZE)
        .saturating_add(array.buffers().iter().map(|buffer| buffer.len()).sum());
    own.saturating_add(total(array.child_data(), whole_size))
}
