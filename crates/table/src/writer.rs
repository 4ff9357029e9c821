//! Writes rows to new files, on a thread that may block.

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use millrace_schema::TableSpec;

use crate::files::{FileId, Files, LiveFile, Location, NewFile};
use crate::partition::partitions_of;
use crate::sites::highest_version;
use crate::{DataFile, FileEncoder, TableError, TableFolder};

/// A file is ended at one of these, so that compaction can later rewrite it in one short step.
pub(crate) const FILE_ROWS_MAX: u64 = 2 << 20;
pub(crate) const FILE_SIZE_MAX: u64 = 128 << 20;
/// Past either of these, rows of different partitions share a file, which costs only speed.
const PARTITIONS_PER_WRITE_MAX: usize = 4096;
const FILES_PER_TABLE_MAX: usize = 50_000;

/// One file.
pub(crate) struct FileWriter {
    on_disk: DataFile,
    encoder: FileEncoder,
    partition: Option<String>,
    rows: u64,
    highest: Option<u64>,
}

impl FileWriter {
    /// For rows like those of `sample`, which it does not write.
    pub fn new(
        folder: &TableFolder,
        sample: &RecordBatch,
        partition: Option<String>,
    ) -> Result<Self, TableError> {
        Ok(Self {
            on_disk: DataFile::create(folder)?,
            encoder: FileEncoder::new(sample)?,
            partition,
            rows: 0,
            highest: None,
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), TableError> {
        for step in FileEncoder::steps(batch) {
            let ready = self.encoder.write(&step)?;
            if !ready.is_empty() {
                self.on_disk.append(&ready)?;
            }
        }
        self.rows += batch.num_rows() as u64;
        self.highest = self.highest.max(highest_version(batch));
        Ok(())
    }

    pub fn finish(self) -> Result<NewFile, TableError> {
        let Self { mut on_disk, encoder, partition, rows, highest } = self;
        let (rest, stats) = encoder.finish()?;
        on_disk.append(&rest)?;
        on_disk.seal()?;
        let mut add = on_disk.describe(&stats);
        add.set_partition(partition);
        add.set_highest_version(highest);
        Ok(NewFile { contents: LiveFile::new(add, rows), on_disk })
    }
}

/// Any number of files, each of one partition. It has one open at a time, so its memory does not
/// depend on how many there are.
pub(crate) struct TableWriter<'a> {
    folder: &'a TableFolder,
    table: &'a TableSpec,
    open: Option<(FileId, FileWriter)>,
    finished: Vec<(FileId, NewFile)>,
}

impl<'a> TableWriter<'a> {
    pub fn new(folder: &'a TableFolder, table: &'a TableSpec) -> Self {
        Self { folder, table, open: None, finished: Vec::new() }
    }

    /// Returns where each row has gone, in order.
    pub fn write(
        &mut self,
        batches: &[RecordBatch],
        files: &Files,
    ) -> Result<Vec<Location>, TableError> {
        let mut locations = Vec::new();
        let Some(first) = batches.first() else { return Ok(locations) };
        if self.table.layout.partitioning.is_empty() {
            for batch in batches {
                locations.extend(self.append(batch, None, files)?);
            }
            return Ok(locations);
        }
        let all = concat_batches(first.schema_ref(), batches)?;
        let has_room = files.len() + self.finished.len() < FILES_PER_TABLE_MAX;
        let mut groups =
            partitions_of(self.table, &all, if has_room { PARTITIONS_PER_WRITE_MAX } else { 0 })?;
        // Rows that come in the order of their partitions thus fill one file after another.
        let open = self.open.as_ref().map(|(_, writer)| writer.partition.clone());
        groups.sort_by_key(|(name, rows)| (open.as_ref() != Some(name), rows.last().copied()));
        let mut placed = vec![None; all.num_rows()];
        for (name, rows) in groups {
            let rows = UInt32Array::from(rows);
            let batch = if rows.len() == all.num_rows() {
                all.clone()
            } else {
                take_record_batch(&all, &rows)?
            };
            for (&row, location) in rows.values().iter().zip(self.append(&batch, name, files)?) {
                placed[row as usize] = Some(location);
            }
        }
        Ok(placed.into_iter().flatten().collect())
    }

    fn append(
        &mut self,
        batch: &RecordBatch,
        partition: Option<String>,
        files: &Files,
    ) -> Result<impl Iterator<Item = Location> + use<>, TableError> {
        let is_full =
            |open: &FileWriter| open.rows >= FILE_ROWS_MAX || open.on_disk.size() >= FILE_SIZE_MAX;
        if self.open.as_ref().is_some_and(|(_, open)| open.partition != partition || is_full(open))
        {
            self.end_file()?;
        }
        let &mut (file, ref mut writer) = match &mut self.open {
            Some(open) => open,
            none => none.insert((files.new_id(), FileWriter::new(self.folder, batch, partition)?)),
        };
        let start = writer.rows as u32;
        writer.write(batch)?;
        Ok((start..writer.rows as u32).map(move |row| Location { file, row }))
    }

    pub fn end_file(&mut self) -> Result<(), TableError> {
        let Some((id, writer)) = self.open.take() else { return Ok(()) };
        writer.finish().map(|file| self.finished.push((id, file)))
    }

    /// Adds the files that it has ended to the table's.
    pub fn hand_over(&mut self, files: &mut Files) {
        self.finished.drain(..).for_each(|(id, file)| files.add(id, file));
    }
}
