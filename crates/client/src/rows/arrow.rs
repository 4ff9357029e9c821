//! Record batches as Arrow IPC streams that each fit in a frame.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait, RecordBatch};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;

use super::PAYLOAD_SIZE_TARGET;

pub(super) fn streams(batch: &RecordBatch) -> Result<Vec<Vec<u8>>, ArrowError> {
    let mut streams = Vec::new();
    divide(batch, &mut streams).map(|()| streams)
}

/// Halving goes on for as long as it helps, which it does not where a dictionary is most of it.
fn divide(batch: &RecordBatch, streams: &mut Vec<Vec<u8>>) -> Result<(), ArrowError> {
    let size_of = |batch: &RecordBatch| batch.columns().iter().map(used_size).sum::<usize>();
    let (size, rows) = (size_of(batch), batch.num_rows());
    if size > PAYLOAD_SIZE_TARGET && rows > 1 {
        let halves = [batch.slice(0, rows / 2), batch.slice(rows / 2, rows - rows / 2)];
        if halves.iter().map(size_of).sum::<usize>() < size + size / 10 * 8 {
            return halves.iter().try_for_each(|half| divide(half, streams));
        }
    }
    let columns = batch.columns().iter().map(without_unused_bytes).collect();
    let batch = RecordBatch::try_new(batch.schema(), columns)?;
    let mut writer = StreamWriter::try_new(Vec::with_capacity(size + 4096), batch.schema_ref())?;
    writer.write(&batch)?;
    streams.push(writer.into_inner()?);
    Ok(())
}

/// Of a slice, without the rest of the buffers that it shares.
fn used_size(array: &ArrayRef) -> usize {
    let of_views = |text_size| text_size + size_of::<u128>() * array.len();
    if let Some(views) = array.as_string_view_opt() {
        of_views(views.total_buffer_bytes_used())
    } else if let Some(views) = array.as_binary_view_opt() {
        of_views(views.total_buffer_bytes_used())
    } else if let Some(list) = array.as_list_opt::<i32>() {
        list_size(list.value_offsets(), list.values())
    } else if let Some(list) = array.as_list_opt::<i64>() {
        list_size(list.value_offsets(), list.values())
    } else if let Some(map) = array.as_map_opt() {
        list_size(map.value_offsets(), map.entries())
    } else if let Some(fields) = array.as_struct_opt() {
        fields.columns().iter().map(used_size).sum()
    } else {
        array.to_data().get_slice_memory_size().unwrap_or(0)
    }
}

fn list_size<O: OffsetSizeTrait>(ends: &[O], values: &dyn Array) -> usize {
    let (start, end) = (ends[0].as_usize(), ends[ends.len() - 1].as_usize());
    size_of_val(ends) + used_size(&values.slice(start, end - start))
}

/// The writer would send all buffers of an array of views, whatever its rows use of them.
fn without_unused_bytes(array: &ArrayRef) -> ArrayRef {
    let is_wasteful = || array.get_buffer_memory_size() > used_size(array) * 3 / 2;
    match (array.as_string_view_opt(), array.as_binary_view_opt()) {
        (Some(views), _) if is_wasteful() => Arc::new(views.gc()),
        (_, Some(views)) if is_wasteful() => Arc::new(views.gc()),
        _ => array.clone(),
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::types::Int64Type;
    use arrow_array::{DictionaryArray, Int32Array, ListArray, StringArray, StringViewArray};
    use arrow_ipc::reader::StreamReader;

    use super::*;

    #[test]
    fn a_batch_that_is_mostly_dictionary_stays_whole() {
        let values = StringArray::from_iter_values((0..40_000).map(|row| format!("{row:1000}")));
        let column =
            DictionaryArray::new(Int32Array::from_iter_values(0..40_000), Arc::new(values));
        let batch = RecordBatch::try_from_iter([("column", Arc::new(column) as ArrayRef)]).unwrap();
        assert_eq!(streams(&batch).unwrap().len(), 1);
    }

    #[test]
    fn a_large_batch_is_divided_without_repeating_its_buffers() {
        let texts = || (0..40_000).map(|row| format!("{row:1000}"));
        let lists = (0..40_000).map(|row| Some(vec![Some(row); 125]));
        let columns: [ArrayRef; 3] = [
            Arc::new(StringArray::from_iter_values(texts())),
            Arc::new(StringViewArray::from_iter_values(texts())),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        ];
        for column in columns {
            let batch = RecordBatch::try_from_iter([("column", column)]).unwrap();
            let (streams, mut rows) = (streams(&batch).unwrap(), 0);
            for stream in &streams {
                let piece =
                    StreamReader::try_new(&stream[..], None).unwrap().next().unwrap().unwrap();
                assert!(stream.len() < 22_000_000 && piece == batch.slice(rows, piece.num_rows()));
                rows += piece.num_rows();
            }
            assert_eq!((streams.len(), rows), (2, batch.num_rows()));
        }
    }
}
