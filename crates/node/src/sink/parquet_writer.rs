//! Writes one part as Parquet: encodes on the shard, while a side thread writes the row
//! group before.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use futures_lite::future::{Boxed, block_on};
use millrace_table::{Add, DataFile, FileEncoder, FileStats, TableError};

use super::{LocalFuture, Part, PartWriter, SinkError};
use crate::runtime::blocking_pool::BlockingPool;
use crate::runtime::give_way;

/// A part is a JSON array of Delta's `add` actions.
pub(super) fn files(parts: &[Part]) -> Result<Vec<Add>, serde_json::Error> {
    let lists = parts.iter().map(|part| serde_json::from_slice::<Vec<Add>>(part));
    Ok(lists.collect::<Result<Vec<_>, _>>()?.concat())
}

pub(super) fn discard_files(folder: &Path, part: &Part) {
    for file in files(std::slice::from_ref(part)).unwrap_or_default() {
        DataFile::discard(&folder.join(file.path));
    }
}

/// Removes a folder with all its parts, if it is there.
pub(super) fn remove_folder(folder: &Path) -> Result<(), SinkError> {
    match std::fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(format!("{}: {error}", folder.display()).into())
        }
        _ => Ok(()),
    }
}

/// A part is one file, and another for each time that its rows gain columns.
pub(super) struct ParquetWriter {
    folder: PathBuf,
    pool: BlockingPool,
    /// Of the last file, with its number of columns.
    encoder: Option<(FileEncoder, usize)>,
    /// Of the files before it.
    stats: Vec<FileStats>,
    /// Gives the files back when the side thread is done with them.
    appending: Option<Boxed<Result<Vec<DataFile>, TableError>>>,
}

impl ParquetWriter {
    pub fn new(folder: PathBuf, pool: BlockingPool) -> Self {
        Self { folder, pool, encoder: None, stats: Vec::new(), appending: None }
    }

    async fn take_files(&mut self) -> Result<Vec<DataFile>, TableError> {
        match self.appending.take() {
            Some(appending) => appending.await,
            None => Ok(Vec::new()),
        }
    }

    async fn append(&mut self, bytes: Vec<Vec<u8>>) -> Result<(), TableError> {
        let (mut files, folder, index) =
            (self.take_files().await?, self.folder.clone(), self.stats.len());
        self.appending = Some(Box::pin(self.pool.run(move || {
            if files.len() == index {
                files.push(DataFile::create(&folder)?);
            }
            files[index].append(&bytes).map(|()| files)
        })));
        Ok(())
    }

    async fn end_file(&mut self) -> Result<(), TableError> {
        let Some((encoder, _)) = self.encoder.take() else { return Ok(()) };
        let (rest, stats) = encoder.finish()?;
        self.append(rest).await.map(|()| self.stats.push(stats))
    }
}

impl PartWriter for ParquetWriter {
    fn write(&mut self, batch: RecordBatch) -> LocalFuture<'_, ()> {
        Box::pin(async move {
            if self.encoder.as_ref().is_some_and(|(_, columns)| *columns != batch.num_columns()) {
                self.end_file().await?;
            }
            for step in FileEncoder::steps(&batch) {
                let (encoder, _) = match &mut self.encoder {
                    Some(encoder) => encoder,
                    none => none.insert((FileEncoder::new(&batch)?, batch.num_columns())),
                };
                let ready = encoder.write(&step)?;
                if !ready.is_empty() {
                    self.append(ready).await?;
                }
                give_way().await;
            }
            Ok(())
        })
    }

    fn finish(&mut self) -> LocalFuture<'_, Part> {
        Box::pin(async move {
            self.end_file().await?;
            let (files, stats) = (self.take_files().await?, std::mem::take(&mut self.stats));
            let finish = move || {
                files
                    .into_iter()
                    .zip(&stats)
                    .map(|(file, stats)| file.finish(stats))
                    .collect::<Result<Vec<_>, _>>()
            };
            Ok(serde_json::to_vec(&self.pool.run(finish).await?)?.into())
        })
    }
}

impl Drop for ParquetWriter {
    fn drop(&mut self) {
        if let Some(appending) = self.appending.take() {
            // Dropping a file removes it, which would block the shard.
            drop(self.pool.run(|| drop(block_on(appending))));
        }
    }
}
