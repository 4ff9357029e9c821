//! Works out what the target still lacks of a shipment's parts, so that a new try goes on from there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use millrace_core::TableId;
use millrace_table::Part;

use crate::duplication::{Mutation, pieces, resumption};

/// For each part of the last shipment, whether its last piece is confirmed. The target's own list
/// cannot tell that: it has the sizes of files that may be unsynced.
#[derive(Default)]
pub(super) struct Staging(HashMap<u64, Arc<AtomicBool>>);

#[derive(Default)]
pub(super) struct Remainder {
    pub batches: Vec<Vec<Mutation>>,
    /// In bytes, like that of the whole.
    pub size: u64,
    pub size_of_whole: u64,
    /// Staged parts that the shipment does not have.
    pub obsolete: Vec<u64>,
}

impl Staging {
    /// `staged` has the size of each part at the target.
    pub fn begin(
        &mut self,
        table: TableId,
        batches: Vec<Vec<Part>>,
        mut staged: BTreeMap<u64, u64>,
    ) -> Remainder {
        let (earlier, mut remainder) = (std::mem::take(&mut self.0), Remainder::default());
        for batch in batches {
            let mut mutations = Vec::new();
            for part in batch {
                let (key, staged) = (part.key, staged.remove(&part.key).unwrap_or(0));
                remainder.size_of_whole += part.size;
                if let Some(is_confirmed) = earlier.get(&key)
                    && is_confirmed.load(Ordering::Relaxed)
                    && staged == part.size
                {
                    self.0.insert(key, is_confirmed.clone());
                    continue;
                }
                let start = resumption(&part, staged);
                remainder.size += part.size - start;
                for piece in pieces(table, part, start) {
                    self.0.insert(key, piece.is_confirmed.clone());
                    mutations.push(piece);
                }
            }
            remainder.batches.push(mutations);
        }
        Remainder { obsolete: staged.into_keys().collect(), ..remainder }
    }
}
