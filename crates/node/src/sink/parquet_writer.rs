//! Writes one part as Parquet: encodes on the shard, while a side thread writes the row
//! group before.

use arrow_array::RecordBatch;
use millrace_table::{DataFile, FileEncoder, FileStats, TableError, TableFolder};

use super::appender::Appender;
use super::{LocalFuture, Part, PartWriter};
use crate::runtime::blocking_pool::BlockingPool;
use crate::runtime::give_way;

/// A part is one file, and another for each time that its rows gain columns. It is described by a
/// JSON array of Delta's `add` actions.
pub(super) struct ParquetWriter {
    files: Appender,
    /// Of the last file, with its number of columns.
    encoder: Option<(FileEncoder, usize)>,
    /// Of the files before it.
    stats: Vec<FileStats>,
}

impl ParquetWriter {
    pub fn new(folder: TableFolder, pool: BlockingPool) -> Self {
        Self {
            files: Appender::new(pool, move || DataFile::create(&folder)),
            encoder: None,
            stats: Vec::new(),
        }
    }

    async fn end_file(&mut self) -> Result<(), TableError> {
        let Some((encoder, _)) = self.encoder.take() else { return Ok(()) };
        let (rest, stats) = encoder.finish()?;
        self.files.append(self.stats.len(), rest).await.map(|()| self.stats.push(stats))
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
                    self.files.append(self.stats.len(), ready).await?;
                }
                give_way().await;
            }
            Ok(())
        })
    }

    fn finish(&mut self) -> LocalFuture<'_, Part> {
        Box::pin(async move {
            self.end_file().await?;
            let stats = std::mem::take(&mut self.stats);
            let finish = move |files: Vec<DataFile>| {
                let adds: Vec<_> =
                    files.iter().zip(&stats).map(|(file, stats)| file.describe(stats)).collect();
                files.into_iter().try_for_each(|file| file.finish().map(drop)).map(|()| adds)
            };
            Ok(serde_json::to_vec(&self.files.finish(finish).await?)?.into())
        })
    }
}
