//! Has a side thread append to a part's files while its shard prepares the next bytes.

use std::sync::Arc;

use futures_lite::future::Boxed;
use millrace_table::{DataFile, TableError};

use crate::runtime::block_on;
use crate::runtime::blocking_pool::BlockingPool;

/// Dropping it unfinished removes the files.
pub(super) struct Appender {
    pool: BlockingPool,
    create: Arc<dyn Fn() -> Result<DataFile, TableError> + Send + Sync>,
    /// Gives the files back when the side thread is done with them.
    appending: Option<Boxed<Result<Vec<DataFile>, TableError>>>,
}

impl Appender {
    pub fn new(
        pool: BlockingPool,
        create: impl Fn() -> Result<DataFile, TableError> + Send + Sync + 'static,
    ) -> Self {
        Self { pool, create: Arc::new(create), appending: None }
    }

    async fn take_files(&mut self) -> Result<Vec<DataFile>, TableError> {
        match self.appending.take() {
            Some(appending) => appending.await,
            None => Ok(Vec::new()),
        }
    }

    /// `index` is that of the last file, or of a new one after it.
    pub async fn append(&mut self, index: usize, bytes: Vec<Vec<u8>>) -> Result<(), TableError> {
        let (mut files, create) = (self.take_files().await?, self.create.clone());
        self.appending = Some(Box::pin(self.pool.run(move || {
            if files.len() == index {
                files.push(create()?);
            }
            files[index].append(&bytes).map(|()| files)
        })));
        Ok(())
    }

    /// Gives the files to `finish`, on a side thread.
    pub async fn finish<T: Send + 'static>(
        &mut self,
        finish: impl FnOnce(Vec<DataFile>) -> Result<T, TableError> + Send + 'static,
    ) -> Result<T, TableError> {
        let files = self.take_files().await?;
        self.pool.run(|| finish(files)).await
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        if let Some(appending) = self.appending.take() {
            // Dropping a file removes it, which would block the shard.
            drop(self.pool.run(|| drop(block_on(appending))));
        }
    }
}
