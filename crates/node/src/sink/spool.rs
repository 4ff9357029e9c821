//! Where a large load waits for its commit if the sink cannot stage it: a file in the data folder.
//!
//! It is read once, soon after, so it is neither encoded nor compressed. A part is the file's name.
//!
//! ```text
//! frame: size of the mode (u32), size of the rows (u32), XXH3-64 of both, mode, Arrow IPC stream
//! ```

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use bytes::{Buf, Bytes};
use millrace_decode::{WriteMode, without_views};
use millrace_schema::Table;
use millrace_table::{DataFile, TableFolder, batch_size};
use millrace_wal::Folder;
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::appender::Appender;
use super::batches::Writes;
use super::store::remove_folder;
use super::{Part, SinkError};
use crate::runtime::blocking_pool::BlockingPool;

const HEADER_SIZE: usize = 16;

fn checksum(mode: &[u8], stream: &[u8]) -> u64 {
    xxh3_64_with_seed(stream, xxh3_64(mode))
}

pub(super) struct Spool {
    pub root: PathBuf,
    pub pool: BlockingPool,
}

impl Spool {
    fn path(&self, table: &Table) -> PathBuf {
        self.root.join(table.id.to_string())
    }

    fn folder(&self, table: &Table) -> TableFolder {
        TableFolder::new(self.path(table))
    }

    pub fn create(&self, table: &Table) -> Result<(), SinkError> {
        Ok(Folder::create(&self.path(table)).map(drop)?)
    }

    pub fn remove(&self, table: &Table) -> Result<(), SinkError> {
        remove_folder(&self.path(table))
    }

    pub fn writer(&self, table: &Table) -> SpoolWriter {
        let create = |folder: &_| DataFile::create_named(folder, Uuid::new_v4().to_string());
        SpoolWriter(Appender::new(self.folder(table), self.pool.clone(), create))
    }

    pub fn read(&self, table: &Table, part: &Part) -> Result<SpoolReader, SinkError> {
        let open = |path: &std::path::Path| {
            let file = File::open(path)?;
            Ok(SpoolReader { size_left: file.metadata()?.len(), file, path: path.into() })
        };
        Ok(self.folder(table).at(str::from_utf8(part)?, open)?)
    }

    pub fn discard(&self, table: &Table, part: &Part) {
        self.folder(table).discard(&*String::from_utf8_lossy(part));
    }

    pub fn remove_orphans(&self, table: &Table, staged: &[Part]) -> Result<(), SinkError> {
        self.create(table)?;
        let (kept, folder): (HashSet<_>, _) =
            (staged.iter().map(|part| &part[..]).collect(), self.folder(table));
        let orphans = folder.list("")?.into_iter().filter(|name| !kept.contains(name.as_bytes()));
        orphans.for_each(|name| folder.discard(name));
        Ok(())
    }
}

pub(crate) struct SpoolWriter(Appender);

impl SpoolWriter {
    pub async fn write(&mut self, batch: &RecordBatch, mode: &WriteMode) -> Result<(), SinkError> {
        let (batch, mode) = (without_views(batch)?, mode.encode());
        let capacity = batch_size(&batch) * 17 / 16 + 512 * batch.num_columns();
        let mut writer = StreamWriter::try_new(Vec::with_capacity(capacity), batch.schema_ref())?;
        writer.write(&batch)?;
        let stream = writer.into_inner()?;
        let sizes = [mode.len(), stream.len()].map(|size| (size as u32).to_le_bytes());
        let head = [sizes.as_flattened(), &checksum(&mode, &stream).to_le_bytes(), &mode].concat();
        Ok(self.0.append(0, vec![head, stream]).await?)
    }

    /// At least one batch has been written.
    pub async fn finish(&mut self) -> Result<Part, SinkError> {
        Ok(self.0.finish(|mut files| files.remove(0).finish()).await?.into())
    }
}

pub(super) struct SpoolReader {
    file: File,
    path: PathBuf,
    size_left: u64,
}

impl SpoolReader {
    pub fn next_writes(&mut self) -> Result<Option<Writes>, SinkError> {
        let writes = (self.size_left > 0).then(|| self.read_frame()).transpose();
        writes.map_err(|error| format!("{}: {error}", self.path.display()).into())
    }

    fn read_frame(&mut self) -> Result<Writes, SinkError> {
        let mut header = self.read(HEADER_SIZE)?;
        let (mode, stream) =
            (self.read(header.get_u32_le() as usize)?, self.read(header.get_u32_le() as usize)?);
        if checksum(&mode, &stream) != header.get_u64_le() {
            return Err("it is damaged".into());
        }
        let batch =
            StreamDecoder::new().decode(&mut stream.into())?.ok_or("a frame has no rows")?;
        Ok((batch, WriteMode::decode(&mode)))
    }

    fn read(&mut self, size: usize) -> io::Result<Bytes> {
        self.size_left =
            self.size_left.checked_sub(size as u64).ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut bytes = Vec::with_capacity(size);
        (&self.file).take(size as u64).read_to_end(&mut bytes)?;
        if bytes.len() == size {
            Ok(bytes.into())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}
