//! The room for keys, which all tables and shards share.
//!
//! Whether a key is new shows only when its batch is applied, and an applier never refuses. So each
//! upsert counts as a new key from its decoding until it is published. Each shard counts its own,
//! and reads the others' counts only near the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use crossbeam::utils::CachePadded;
use millrace_table::BYTES_PER_KEY;

use crate::load::Refusal;
use crate::runtime::{sleep, within};

const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// A shard changes the shared count once in so many keys.
const GRAIN: u64 = 1024;

pub(crate) struct KeyBudget {
    pub limit: u64,
    indexed: AtomicU64,
    /// By shard.
    unpublished: Box<[CachePadded<AtomicU64>]>,
    /// The sum of the whole grains in each of those.
    unpublished_grains: AtomicI64,
}

/// One shard's way to the budget. It is padded so that no two have their reference counts together.
#[derive(Clone)]
pub(crate) struct KeyAccount(Arc<CachePadded<(Arc<KeyBudget>, usize)>>);

/// Room for one write's keys, which is free again when this is dropped.
pub(crate) struct KeyClaim {
    account: KeyAccount,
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
    pub fn new(memory: usize, shards: usize) -> Arc<Self> {
        Arc::new(Self {
            limit: (memory / BYTES_PER_KEY) as u64,
            indexed: 0.into(),
            unpublished: (0..shards).map(|_| CachePadded::default()).collect(),
            unpublished_grains: 0.into(),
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

    pub fn account_of(self: &Arc<Self>, shard: usize) -> KeyAccount {
        KeyAccount(Arc::new(CachePadded::new((self.clone(), shard))))
    }

    /// Of two shards that add and then ask this, at least one sees both changes.
    fn is_within_limit(&self) -> bool {
        let Some(room) = self.limit.checked_sub(self.indexed()) else { return false };
        let grains_max =
            self.unpublished_grains.load(Ordering::SeqCst) + self.unpublished.len() as i64;
        let exactly =
            || self.unpublished.iter().map(|keys| keys.load(Ordering::SeqCst)).sum::<u64>();
        grains_max <= (room / GRAIN) as i64 || exactly() <= room
    }
}

impl KeyAccount {
    pub fn claim(&self) -> KeyClaim {
        KeyClaim { account: self.clone(), keys: 0 }
    }

    fn budget(&self) -> &KeyBudget {
        &self.0.0
    }

    fn add(&self, keys: i64) {
        let (budget, shard) = &**self.0;
        let before = budget.unpublished[*shard].fetch_add(keys as u64, Ordering::SeqCst);
        let grains = (before.wrapping_add_signed(keys) / GRAIN) as i64 - (before / GRAIN) as i64;
        if grains != 0 {
            budget.unpublished_grains.fetch_add(grains, Ordering::SeqCst);
        }
    }
}

impl KeyClaim {
    /// For keys that have been admitted before.
    pub fn force(&mut self, keys: u64) {
        self.keys += keys;
        self.account.add(keys as i64);
    }

    /// False, and it is as it was, if there is no room now.
    pub fn try_grow(&mut self, keys: u64) -> bool {
        self.force(keys);
        let has_room = keys == 0 || self.account.budget().is_within_limit();
        if !has_room {
            self.keys -= keys;
            self.account.add(-(keys as i64));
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
                let budget = self.account.budget();
                let (indexed, limit, wanted) = (budget.indexed(), budget.limit, self.keys + keys);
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
        self.account.add(-(self.keys as i64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_together_get_exactly_the_room_that_there_is() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (limit, shards) = (random.u64(..20 * GRAIN), random.usize(1..8));
            let budget = KeyBudget::new(limit as usize * BYTES_PER_KEY, shards);
            let indexed = random.u64(..=limit / 2);
            budget.handle_indexed(0, indexed);
            let mut claims = Vec::<KeyClaim>::new();
            for _ in 0..500 {
                let held: u64 = claims.iter().map(|claim| claim.keys).sum();
                let mut claim = budget.account_of(random.usize(..shards)).claim();
                let keys = 1 + (random.u64(..2 * GRAIN) >> random.u32(..8));
                assert_eq!(claim.try_grow(keys), indexed + held + keys <= limit, "seed {seed}");
                claims.push(claim);
                claims.retain(|_| random.u8(..40) > 0);
            }
        }
    }
}
