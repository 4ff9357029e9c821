//! The sink that writes Delta Lake tables to `WAREHOUSE/database/table`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use futures_lite::future::{Boxed, block_on};
use millrace_core::Stamp;
use millrace_schema::Table;
use millrace_table::{Add, DataFile, DeltaLog, FileEncoder, TableError};
use millrace_wal::Folder;

use super::{Committer, LocalFuture, Part, PartWriter, Sink, SinkError, Summary};
use crate::runtime::blocking_pool::BlockingPool;

pub(crate) struct DeltaSink {
    pub warehouse: PathBuf,
    pub pool: BlockingPool,
}

impl DeltaSink {
    fn folder(&self, table: &Table) -> PathBuf {
        self.warehouse.join(&table.spec.name.database).join(&table.spec.name.table)
    }
}

fn files(parts: &[Part]) -> Result<Vec<Add>, serde_json::Error> {
    parts.iter().map(|part| serde_json::from_slice(part)).collect()
}

impl Sink for DeltaSink {
    fn location(&self, table: &Table) -> String {
        self.folder(table).display().to_string()
    }

    fn check_vacant(&self, table: &Table) -> Result<(), SinkError> {
        match fs::read_dir(self.folder(table)).map(|mut entries| entries.next()) {
            Ok(Some(_)) => Err(format!("the folder {} is not empty", self.location(table)).into()),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(format!("{}: {error}", self.location(table)).into())
            }
            _ => Ok(()),
        }
    }

    fn create(&self, table: &Table) -> Result<(), SinkError> {
        DeltaLog::create(Folder::create(&self.folder(table))?.path(), table)?;
        Ok(())
    }

    fn remove(&self, table: &Table) -> Result<(), SinkError> {
        let folder = self.folder(table);
        match fs::remove_dir_all(&folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(format!("{}: {error}", folder.display()).into());
            }
            _ => {}
        }
        // The database's folder goes with its last table; while it holds anything, this fails.
        let _ = folder.parent().map(fs::remove_dir);
        // Otherwise a power cut could bring back a folder that the catalog has forgotten.
        let surviving = folder.ancestors().find(|ancestor| ancestor.is_dir());
        Ok(surviving.map_or(Ok(()), |ancestor| fs::File::open(ancestor)?.sync_all())?)
    }

    fn open(&self, table: &Table) -> Result<Box<dyn Committer>, SinkError> {
        Ok(Box::new(DeltaLog::open(&self.folder(table), table)?))
    }

    fn writer(&self, table: &Table) -> Box<dyn PartWriter> {
        Box::new(ParquetWriter {
            folder: self.folder(table),
            pool: self.pool.clone(),
            encoder: None,
            appending: None,
        })
    }

    fn discard(&self, table: &Table, part: &Part) {
        for file in files(std::slice::from_ref(part)).unwrap_or_default() {
            DataFile::discard(&self.folder(table).join(file.path));
        }
    }
}

impl Committer for DeltaLog {
    fn summary(&self) -> Summary {
        Summary {
            position: self.position(),
            version: self.version(),
            files: self.file_count(),
            rows: self.row_count(),
        }
    }

    fn commit(&mut self, parts: &[Part], position: Stamp) -> Result<(), SinkError> {
        Ok(DeltaLog::commit(self, &files(parts)?, position)?)
    }

    fn upkeep(&mut self) -> Result<(), SinkError> {
        if self.is_checkpoint_due() {
            self.write_checkpoint()?;
        }
        Ok(())
    }

    fn remove_orphans(&self, staged: &[Part]) -> Result<usize, SinkError> {
        Ok(DeltaLog::remove_orphans(self, &files(staged)?)?)
    }
}

/// Encodes on the shard, while a side thread writes the row group before.
struct ParquetWriter {
    folder: PathBuf,
    pool: BlockingPool,
    encoder: Option<FileEncoder>,
    appending: Option<Boxed<Result<DataFile, TableError>>>,
}

fn append(
    file: Option<DataFile>,
    folder: &Path,
    pieces: &[Vec<u8>],
) -> Result<DataFile, TableError> {
    let mut file = file.map_or_else(|| DataFile::create(folder), Ok)?;
    pieces.iter().try_for_each(|piece| file.append(piece))?;
    Ok(file)
}

impl ParquetWriter {
    async fn take_file(&mut self) -> Result<Option<DataFile>, TableError> {
        match self.appending.take() {
            Some(appending) => appending.await.map(Some),
            None => Ok(None),
        }
    }
}

impl PartWriter for ParquetWriter {
    fn write(&mut self, batch: RecordBatch) -> LocalFuture<'_, ()> {
        Box::pin(async move {
            let encoder = match &mut self.encoder {
                Some(encoder) => encoder,
                none => none.insert(FileEncoder::new(&batch)?),
            };
            let mut ready = Vec::new();
            for step in FileEncoder::steps(&batch) {
                ready.extend(Some(encoder.write(&step)?).filter(|bytes| !bytes.is_empty()));
                glommio::yield_if_needed().await;
            }
            if !ready.is_empty() {
                let (file, folder) = (self.take_file().await?, self.folder.clone());
                self.appending =
                    Some(Box::pin(self.pool.run(move || append(file, &folder, &ready))));
            }
            Ok(())
        })
    }

    fn finish(&mut self) -> LocalFuture<'_, Part> {
        Box::pin(async move {
            let (rest, stats) = self.encoder.take().ok_or("a part has no rows")?.finish()?;
            let (file, folder) = (self.take_file().await?, self.folder.clone());
            let add = self.pool.run(move || append(file, &folder, &[rest])?.finish(&stats)).await?;
            Ok(serde_json::to_vec(&add)?.into())
        })
    }
}

impl Drop for ParquetWriter {
    fn drop(&mut self) {
        if let Some(appending) = self.appending.take() {
            // Dropping the file removes it, which would block the shard.
            drop(self.pool.run(|| drop(block_on(appending))));
        }
    }
}
