//! The room for keys, which all tables and shards share.
//!
//! Whether a key is new shows only when its batch is applied, and an applier never refuses. So each
//! upsert counts as a new key from its decoding until it is published.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use millrace_table::BYTES_PER_KEY;

use crate::load::Refusal;
use crate::runtime::{sleep, within};

const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct KeyBudget {
    pub limit: u64,
    indexed: AtomicU64,
    unpublished: AtomicU64,
}

/// Room for one write's keys, which is free again when this is dropped.
pub(crate) struct KeyClaim {
    budget: Arc<KeyBudget>,
    keys: u64,
}

/// A write's content, which takes its claim wherever it goes.
struct Claimed {
    content: Bytes,
    _claim: KeyClaim,
}

impl AsRef<[u8]> for Claimed {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

impl KeyBudget {
    /// For so many bytes of index.
    pub fn new(memory: usize) -> Arc<Self> {
        Arc::new(Self {
            limit: (memory / BYTES_PER_KEY) as u64,
            indexed: 0.into(),
            unpublished: 0.into(),
        })
    }

    pub fn indexed(&self) -> u64 {
        self.indexed.load(Ordering::Relaxed)
    }

    /// One table's number of keys has changed.
    pub fn handle_indexed(&self, before: u64, now: u64) {
        self.indexed.fetch_add(now.wrapping_sub(before), Ordering::Relaxed);
    }

    /// For rows that come past admission, from a replica's source or another site.
    pub fn check_room_for(&self, new_keys: u64) -> Result<(), String> {
        let (wanted, limit) = (self.indexed() + new_keys, self.limit);
        (new_keys == 0 || wanted <= limit).then_some(()).ok_or_else(|| {
            format!(
                "the key index needs room for {wanted} keys and has {limit}; raise key_index_mib"
            )
        })
    }

    pub fn claim(self: &Arc<Self>) -> KeyClaim {
        KeyClaim { budget: self.clone(), keys: 0 }
    }
}

impl KeyClaim {
    /// For keys that have been admitted before.
    pub fn force(&mut self, keys: u64) -> u64 {
        self.keys += keys;
        self.budget.unpublished.fetch_add(keys, Ordering::Relaxed) + keys
    }

    /// False, and it is as it was, if there is no room now.
    pub fn try_grow(&mut self, keys: u64) -> bool {
        let has_room = keys == 0 || self.force(keys) + self.budget.indexed() <= self.budget.limit;
        if !has_room {
            self.keys -= keys;
            self.budget.unpublished.fetch_sub(keys, Ordering::Relaxed);
        }
        has_room
    }

    /// Waits only if it is other writes' claims that are in the way.
    pub async fn grow(&mut self, keys: u64, patience: Duration) -> Result<(), Refusal> {
        if self.try_grow(keys) {
            return Ok(());
        }
        let retry = async {
            while !self.try_grow(keys) {
                let (indexed, limit, wanted) =
                    (self.budget.indexed(), self.budget.limit, self.keys + keys);
                if indexed + wanted > limit {
                    return Err(Refusal::Unavailable(format!(
                        "the key index has {indexed} keys and room for {limit}, too few for {wanted} rows that \
                         may be new; raise key_index_mib, or delete rows"
                    )));
                }
                sleep(RETRY_PAUSE).await;
            }
            Ok(())
        };
        let crowded = Refusal::Overloaded("unpublished rows may fill the key index");
        Box::pin(within(patience, retry)).await.unwrap_or(Err(crowded))
    }

    /// Lasts for as long as the content does: in a transaction, in a batch, and up to its commit.
    pub fn attach_to(self, content: Bytes) -> Bytes {
        if self.keys == 0 { content } else { Bytes::from_owner(Claimed { content, _claim: self }) }
    }
}

impl Drop for KeyClaim {
    fn drop(&mut self) {
        self.budget.unpublished.fetch_sub(self.keys, Ordering::Relaxed);
    }
}
