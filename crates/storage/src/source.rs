//! A file to read parts of.
//!
//! Parquet is read a page at a time, from each column in turn. An object is therefore fetched in
//! large blocks, as they are needed, into a sparse local file.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use millrace_machine::File;

use crate::bucket::Bucket;

const BLOCK_SIZE: u64 = 4 << 20;

/// An open file, or the local copy of an object.
pub struct Source {
    file: Arc<dyn File>,
    object: Option<Object>,
}

struct Object {
    bucket: Arc<Bucket>,
    path: PathBuf,
    has_block: Vec<AtomicBool>,
}

impl Source {
    pub(crate) fn local(file: Arc<dyn File>) -> Self {
        Self { file, object: None }
    }

    pub(crate) fn remote(bucket: Arc<Bucket>, path: PathBuf) -> io::Result<Self> {
        let (first, size) = bucket.get(&path, Some(0..BLOCK_SIZE))?;
        let file = tempfile::tempfile_in(&bucket.scratch).map_err(io::Error::other)?;
        file.set_len(size)?;
        file.write_all_at(&first, 0)?;
        let has_block = (0..size.div_ceil(BLOCK_SIZE)).map(|block| (block == 0).into()).collect();
        Ok(Self { file: Arc::new(file), object: Some(Object { bucket, path, has_block }) })
    }

    /// A file of the right size, which has the right bytes at least in `range`.
    pub fn with_range(&self, range: Range<u64>) -> io::Result<&Arc<dyn File>> {
        let Some(Object { bucket, path, has_block }) = &self.object else { return Ok(&self.file) };
        let blocks = (0..range.end.div_ceil(BLOCK_SIZE)).zip(has_block);
        for (block, is_there) in blocks.skip((range.start / BLOCK_SIZE) as usize) {
            if !is_there.load(Ordering::Acquire) {
                let start = block * BLOCK_SIZE;
                self.file
                    .write_all_at(&bucket.get(path, Some(start..start + BLOCK_SIZE))?.0, start)?;
                is_there.store(true, Ordering::Release);
            }
        }
        Ok(&self.file)
    }

    /// All of it.
    pub fn into_file(self) -> io::Result<Arc<dyn File>> {
        self.with_range(0..u64::MAX)?;
        Ok(self.file)
    }
}
