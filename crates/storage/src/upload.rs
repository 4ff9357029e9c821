//! A file that is written from its start to its end.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_machine::File;
use object_store::MultipartId;
use object_store::multipart::{MultipartStore, PartId};

use crate::bucket::{Bucket, block_on};

/// S3 takes 10,000 parts of 5 MiB or more, and some stores want all but the last to be equal.
const PART_SIZE: usize = 6 << 20;

/// A new file. An object appears only when it is finished.
pub struct Upload {
    target: Target,
    size: u64,
}

enum Target {
    File(Arc<dyn File>),
    Object(Object),
}

struct Object {
    bucket: Arc<Bucket>,
    path: PathBuf,
    unsent: Vec<u8>,
    /// Begun once there is a whole part.
    parts: Option<(MultipartId, Vec<PartId>)>,
}

impl Upload {
    pub(crate) fn local(file: Arc<dyn File>) -> Self {
        Self { target: Target::File(file), size: 0 }
    }

    pub(crate) fn remote(bucket: Arc<Bucket>, path: PathBuf) -> Self {
        let object = Object { bucket, path, unsent: Vec::new(), parts: None };
        Self { target: Target::Object(object), size: 0 }
    }

    /// Adds to its end. After an error it is of no further use.
    pub fn append(&mut self, pieces: &[Vec<u8>]) -> io::Result<()> {
        let start = self.size;
        for piece in pieces {
            match &mut self.target {
                Target::File(file) => file.write_all_at(piece, self.size)?,
                Target::Object(object) => object.append(piece)?,
            }
            self.size += piece.len() as u64;
        }
        if let Target::File(file) = &self.target {
            // So that the sync at the end has less to wait for.
            file.forget_cached(start);
        }
        Ok(())
    }

    /// Makes its contents durable. So is its name, once its folder is synced.
    pub fn finish(self) -> io::Result<()> {
        match self.target {
            Target::File(file) => file.sync_data(),
            Target::Object(object) => object.finish(),
        }
    }
}

impl Object {
    fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(rest_of_part) = bytes.split_off(..PART_SIZE - self.unsent.len()) {
            self.unsent.extend_from_slice(rest_of_part);
            self.send_part()?;
            self.unsent.reserve_exact(PART_SIZE);
        }
        self.unsent.extend_from_slice(bytes);
        Ok(())
    }

    fn send_part(&mut self) -> io::Result<()> {
        let Self { bucket, path, unsent, parts } = self;
        block_on(async {
            let key = bucket.key(path)?;
            let (id, sent) = match parts {
                Some(parts) => parts,
                none => none.insert((bucket.store.create_multipart(&key).await?, Vec::new())),
            };
            sent.push(
                bucket.store.put_part(&key, id, sent.len(), std::mem::take(unsent).into()).await?,
            );
            Ok(())
        })
    }

    fn finish(mut self) -> io::Result<()> {
        if self.parts.is_some() && !self.unsent.is_empty() {
            self.send_part()?;
        }
        let Self { bucket, path, unsent, parts } = &mut self;
        let Some((id, sent)) = parts else {
            return bucket.put(path, std::mem::take(unsent).into());
        };
        let key = bucket.key(path)?;
        let completed =
            block_on(async { Ok(bucket.store.complete_multipart(&key, id, sent.clone()).await?) });
        // If its reply was lost, the repeat has found no such upload.
        completed.map(drop).or_else(|error| bucket.head(path).map(drop).map_err(|_| error))?;
        *parts = None;
        Ok(())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if let Self { bucket, path, parts: Some((id, _)), .. } = self {
            let _ =
                block_on(async { Ok(bucket.store.abort_multipart(&bucket.key(path)?, id).await?) });
        }
    }
}
