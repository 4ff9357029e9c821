//! Reads a table's own files back.

use std::io::BufReader;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBufferBuilder;
use arrow_select::filter::filter_record_batch;
use bytes::Bytes;
use foldhash::HashSet;
use millrace_decode::{Upgrade, parquet_reader};
use millrace_machine::FileReader;
use millrace_schema::Column;
use millrace_storage::{Place, Source};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use roaring::RoaringBitmap;

use crate::files::LiveFile;
use crate::sites::fill_in_versions;
use crate::{Add, TableError, TableFolder};

/// Stays in the core's cache until it is encoded again.
const BATCH_SIZE: i64 = 1 << 20;

type Batch = Result<RecordBatch, TableError>;

/// No page's header is longer.
const READ_AHEAD: u64 = 256 << 10;

/// A Parquet file, wherever it is.
pub(crate) struct Chunks {
    source: Source,
    size: u64,
}

impl Chunks {
    pub fn open(place: &Place) -> std::io::Result<Self> {
        let source = place.open()?;
        Ok(Self { size: source.with_range(0..0)?.size()?, source })
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<FileReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        let file = self.source.with_range(start..start.saturating_add(READ_AHEAD))?.clone();
        Ok(BufReader::new(FileReader { file, offset: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let (range, mut bytes) = (start..start.saturating_add(length as u64), Vec::new());
        if range.end > self.size {
            return Err(ParquetError::EOF("a page lies beyond the file's end".into()));
        }
        self.source.with_range(range.clone())?.read_onto(range, &mut bytes)?;
        Ok(bytes.into())
    }
}

fn open(
    folder: &TableFolder,
    add: &Add,
) -> Result<ParquetRecordBatchReaderBuilder<Chunks>, TableError> {
    let open =
        |place: &_| parquet_reader(Chunks::open(place)?, BATCH_SIZE).map_err(std::io::Error::other);
    folder.at(add.local_path(), open)
}

/// The number of rows in a file, masked ones too.
pub(crate) fn count_rows(folder: &TableFolder, add: &Add) -> Result<u64, TableError> {
    let in_footer = || Ok(open(folder, add)?.metadata().file_metadata().num_rows() as u64);
    add.rows().map_or_else(in_footer, Ok)
}

/// Gives some or all of a table's columns, with strings as views, from files of one schema version.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    folder: &'a TableFolder,
    columns: &'a [Column],
    version: u32,
}

impl<'a> Reader<'a> {
    pub fn new(folder: &'a TableFolder, columns: &'a [Column], version: u32) -> Self {
        Self { folder, columns, version }
    }

    /// Those that are not masked, in order.
    pub fn live_rows(
        &self,
        file: &LiveFile,
    ) -> Result<impl Iterator<Item = Batch> + use<>, TableError> {
        let (mask, mut start) = (file.mask.clone(), 0);
        Ok(self.read(file, None)?.map(move |batch| {
            let batch = batch?;
            let first = start;
            start += batch.num_rows() as u64;
            without_masked(batch, first, &mask)
        }))
    }

    /// Those with these numbers, which rise.
    pub fn rows_at(
        &self,
        file: &LiveFile,
        rows: impl Iterator<Item = u32>,
    ) -> Result<impl Iterator<Item = Batch>, TableError> {
        let ranges = rows.map(|row| row as usize..row as usize + 1);
        self.read(file, Some(RowSelection::from_consecutive_ranges(ranges, file.rows as usize)))
    }

    fn read(
        &self,
        file: &LiveFile,
        selection: Option<RowSelection>,
    ) -> Result<impl Iterator<Item = Batch> + use<>, TableError> {
        let (mut upgrade, path) =
            (Upgrade::new(self.columns, self.version)?, self.folder.path(&file.add.path));
        let mut builder = open(self.folder, &file.add)?;
        if builder.metadata().file_metadata().num_rows() as u64 != file.rows {
            return Err(TableError::unusable(&path, "the log gives it another number of rows"));
        }
        let wanted: HashSet<_> = upgrade.names().collect();
        let fields = builder.schema().fields().iter().enumerate();
        let places =
            fields.filter(|(_, field)| wanted.contains(field.name().as_str())).map(|(at, _)| at);
        let projection = ProjectionMask::roots(builder.parquet_schema(), places);
        if let Some(selection) = selection {
            builder = builder.with_row_selection(selection);
        }
        let add = file.add.clone();
        Ok(builder.with_projection(projection).build()?.map(move |batch| {
            batch
                .and_then(|batch| fill_in_versions(upgrade.apply(&batch)?, &add))
                .map_err(|error| TableError::unusable(&path, error))
        }))
    }
}

/// `start` is the number of the batch's first row in its file.
fn without_masked(batch: RecordBatch, start: u64, mask: &RoaringBitmap) -> Batch {
    let Some(start) = u32::try_from(start).ok().filter(|_| !mask.is_empty()) else {
        return Ok(batch);
    };
    let mut is_live = BooleanBufferBuilder::new(batch.num_rows());
    is_live.append_n(batch.num_rows(), true);
    for row in mask.range(start..start.saturating_add(batch.num_rows() as u32)) {
        is_live.set_bit((row - start) as usize, false);
    }
    Ok(filter_record_batch(&batch, &BooleanArray::from(is_live.finish()))?)
}

/// The numbers of the rows that [`Reader::live_rows`] gives, if a mask can name them all.
pub(crate) fn live_row_numbers(file: &LiveFile) -> Result<roaring::bitmap::IntoIter, TableError> {
    let too_many = |_| TableError::unusable(file.add.path.as_ref(), "it has over 4 billion rows");
    let mut all = RoaringBitmap::new();
    all.insert_range(..u32::try_from(file.rows).map_err(too_many)?);
    Ok((all - &*file.mask).into_iter())
}
