//! Deals rows by the hash of their key to one file for each group, in memory.

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use millrace_core::group_of;
use millrace_schema::TableSpec;
use xxhash_rust::xxh3::xxh3_64;

use crate::keys::keys_of;
use crate::{FileEncoder, TableError, batch_size};

/// So many decoded bytes are dealt at a time, so that no group's share is tiny.
const DEAL_SIZE: usize = 2 << 20;

pub(super) struct Dealer<'a> {
    table: &'a TableSpec,
    held: Vec<RecordBatch>,
    held_size: usize,
    /// By group, from its first row on.
    hands: Vec<Option<Hand>>,
}

struct Hand {
    encoder: FileEncoder,
    pieces: Vec<Vec<u8>>,
}

impl<'a> Dealer<'a> {
    pub fn new(table: &'a TableSpec, group_count: usize) -> Self {
        let hands = (0..group_count).map(|_| None).collect();
        Self { table, held: Vec::new(), held_size: 0, hands }
    }

    /// About that of the files so far.
    pub fn size(&self) -> usize {
        let size = |hand: &Hand| {
            hand.encoder.memory_size() + hand.pieces.iter().map(Vec::len).sum::<usize>()
        };
        self.hands.iter().flatten().map(size).sum()
    }

    pub fn push(&mut self, rows: RecordBatch) -> Result<(), TableError> {
        self.held_size += batch_size(&rows);
        self.held.push(rows);
        if self.held_size >= DEAL_SIZE { self.deal() } else { Ok(()) }
    }

    /// Gives each file to `take`, after its group and before its number of rows.
    pub fn finish(mut self, mut take: impl FnMut(usize, Vec<u8>, u64)) -> Result<(), TableError> {
        self.deal()?;
        for (group, hand) in self.hands.into_iter().enumerate() {
            let Some(Hand { encoder, mut pieces }) = hand else { continue };
            let (last, stats) = encoder.finish()?;
            pieces.extend(last);
            take(group, pieces.concat(), stats.num_records);
        }
        Ok(())
    }

    fn deal(&mut self) -> Result<(), TableError> {
        let Some(first) = self.held.first() else { return Ok(()) };
        let all = concat_batches(first.schema_ref(), &self.held)?;
        (self.held, self.held_size) = (Vec::new(), 0);
        let mut shares = vec![Vec::new(); self.hands.len()];
        // Unlike the index's hash, this is the same after a restart, so what is staged still fits.
        for (key, row) in keys_of(self.table, &all)?.iter().zip(0..) {
            shares[group_of(xxh3_64(key.data()), self.hands.len())].push(row);
        }
        for (hand, share) in self.hands.iter_mut().zip(shares).filter(|(_, rows)| !rows.is_empty())
        {
            let rows = take_record_batch(&all, &UInt32Array::from(share))?;
            let Hand { encoder, pieces } = match hand {
                Some(hand) => hand,
                none => none.insert(Hand { encoder: FileEncoder::new(&rows)?, pieces: Vec::new() }),
            };
            for step in FileEncoder::steps(&rows) {
                pieces.extend(encoder.write(&step)?);
            }
        }
        Ok(())
    }
}
