//! An S3 bucket, through `object_store`.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::{StreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{
    BackoffConfig, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
};

use crate::transport::Transport;
use crate::{Description, Listed, PutError};

/// A request is tried again for this long. After that it is its table that tries again.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(500);
const REMOVALS_PER_REQUEST: usize = 1000;

pub(crate) struct Bucket {
    pub store: AmazonS3,
    /// Never repeats a request, so that a refusal is known to be the answer to the only one.
    once: AmazonS3,
    /// `s3://name`
    url: PathBuf,
    pub scratch: PathBuf,
}

/// The store's own would show its keys.
impl std::fmt::Debug for Bucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.url.fmt(f)
    }
}

/// Runs a call of the library on this thread. The runtime only times its pauses.
pub(crate) fn block_on<T: Send>(call: impl Future<Output = io::Result<T>> + Send) -> io::Result<T> {
    let run =
        || tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(call);
    if tokio::runtime::Handle::try_current().is_err() {
        return run();
    }
    // A host may start a node from one of its own tasks, and runtimes do not nest.
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn describe(object: &ObjectMeta) -> Description {
    Description { size: object.size, modified: object.last_modified.into() }
}

impl Bucket {
    pub fn connect(url: &str, scratch: &Path) -> io::Result<Self> {
        let name = url.strip_prefix("s3://").and_then(|rest| rest.split('/').next());
        let name = name.filter(|name| !name.is_empty()).ok_or_else(|| {
            io::Error::other(format!("{url} is neither a folder nor s3://bucket/prefix"))
        })?;
        let backoff = BackoffConfig { max_backoff: RETRY_PAUSE_MAX, ..BackoffConfig::default() };
        let builder = AmazonS3Builder::from_env()
            .with_bucket_name(name)
            .with_http_connector(Transport::new()?);
        let retry = RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: PATIENCE };
        let store = builder.clone().with_retry(retry.clone()).build()?;
        let once = builder.with_credentials(store.credentials().clone());
        let once = once.with_retry(RetryConfig { max_retries: 0, ..retry }).build()?;
        Ok(Self { store, once, url: format!("s3://{name}").into(), scratch: scratch.into() })
    }

    pub fn key(&self, path: &Path) -> io::Result<Key> {
        let inside = path.strip_prefix(&self.url).ok().and_then(Path::to_str);
        let inside = inside.ok_or_else(|| io::Error::other("it is outside the bucket"))?;
        Key::parse(inside).map_err(io::Error::other)
    }

    /// Also gives the size of the whole object. The range may reach past that.
    pub fn get(&self, path: &Path, range: Option<Range<u64>>) -> io::Result<(Bytes, u64)> {
        let (key, options) = (self.key(path)?, GetOptions::new().with_range(range));
        block_on(async {
            let found = self.store.get_opts(&key, options).await?;
            let size = found.meta.size;
            Ok((found.bytes().await?, size))
        })
    }

    pub fn head(&self, path: &Path) -> io::Result<Description> {
        block_on(async { Ok(describe(&self.store.head(&self.key(path)?).await?)) })
    }

    fn list_all(&self, folder: &Key) -> io::Result<Vec<ObjectMeta>> {
        block_on(async { Ok(self.store.list(Some(folder)).try_collect().await?) })
    }

    pub fn list(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        let key = self.key(folder)?;
        let found = block_on(async { Ok(self.store.list_with_delimiter(Some(&key)).await?) })?;
        let listed = |name: &Key, description| {
            Some(Listed { name: name.filename().filter(|_| *name != key)?.into(), description })
        };
        let files = found.objects.iter().map(|file| listed(&file.location, Some(describe(file))));
        let mut all: Vec<_> = files.flatten().collect();
        for folder in &found.common_prefixes {
            // Some stores go on listing a folder after its last file has gone.
            let first = block_on(async { Ok(self.store.list(Some(folder)).try_next().await?) })?;
            all.extend(first.and_then(|_| listed(folder, None)));
        }
        Ok(all)
    }

    pub fn put(&self, path: &Path, contents: Bytes) -> io::Result<()> {
        block_on(async { Ok(self.store.put(&self.key(path)?, contents.into()).await.map(drop)?) })
    }

    /// A put whose reply is lost may have landed, or may yet. So it is repeated until the name is
    /// taken, and then reading it back tells by whom.
    pub fn put_new(&self, path: &Path, contents: Bytes) -> Result<(), PutError> {
        let (key, started, mut is_first) = (self.key(path)?, Instant::now(), true);
        loop {
            let put = self.once.put_opts(&key, contents.clone().into(), PutMode::Create.into());
            let error = match block_on(async { Ok(put.await) })? {
                Ok(_) => return Ok(()),
                Err(Error::AlreadyExists { .. }) => match self.get(path, None) {
                    Ok((found, _)) if found == contents => return Ok(()),
                    Ok(_) => return Err(PutError::Taken),
                    // S3 also says so while another put is under way, which may fail.
                    Err(error) => error,
                },
                Err(
                    refusal @ (Error::PermissionDenied { .. }
                    | Error::Unauthenticated { .. }
                    | Error::NotFound { .. }),
                ) if is_first => return Err(io::Error::from(refusal).into()),
                Err(error) => error.into(),
            };
            if started.elapsed() >= PATIENCE {
                return Err(PutError::InDoubt(error));
            }
            is_first = false;
            std::thread::sleep(RETRY_PAUSE_MAX / 5);
        }
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        block_on(async { Ok(self.store.rename(&self.key(from)?, &self.key(to)?).await?) })
    }

    pub fn remove(&self, paths: impl Iterator<Item = PathBuf>) -> io::Result<()> {
        self.remove_keys(paths.map(|path| self.key(&path)).collect::<Result<_, _>>()?)
    }

    pub fn remove_all(&self, folder: &Path, check: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
        self.list_all(&self.key(folder)?)?.chunks(REMOVALS_PER_REQUEST).try_for_each(|objects| {
            check()?;
            self.remove_keys(objects.iter().map(|object| object.location.clone()).collect())
        })
    }

    fn remove_keys(&self, keys: Vec<Key>) -> io::Result<()> {
        let outcomes = self.store.delete_stream(stream::iter(keys).map(Ok).boxed());
        let mut errors = outcomes.filter_map(|outcome| outcome.err().map(io::Error::from));
        block_on(async {
            errors.find(|error| error.kind() != ErrorKind::NotFound).await.map_or(Ok(()), Err)
        })
    }
}
