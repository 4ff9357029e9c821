//! Where one table's rows go as they are decoded.
//!
//! Few rows become a block for the log. Many are encoded as they arrive, straight into the file
//! that the table will keep or else into the spool, and the log only names that file.

use std::sync::Arc;

use arrow_array::RecordBatch;
use millrace_core::{ArrowRows, Content};
use millrace_decode::{Decoder, deletes_in};
use millrace_schema::Table;

use super::{Addition, Refusal};
use crate::key_budget::KeyClaim;
use crate::messages::ToCoordinator;
use crate::shard::Shard;
use crate::sink::Stager;

/// Rows of this size are staged. Below it they would make a file too small to be worth keeping.
pub(crate) const STAGED_SIZE_MIN: usize = 4 << 20;

/// The number of rows that may add a key, in a batch of the table's logged columns.
pub(crate) fn upserts_in(table: &Table, batch: &RecordBatch) -> u64 {
    if table.spec.layout.is_keyed() {
        (batch.num_rows() - deletes_in(batch).count_set_bits()) as u64
    } else {
        0
    }
}

pub(super) struct Output {
    pub table: Arc<Table>,
    pub decoder: Box<Decoder>,
    /// The whole body, if it needs no decoding.
    pub adopted: Option<ArrowRows>,
    staging: Option<Box<Stager>>,
    keys: Option<KeyClaim>,
}

impl Output {
    pub fn new(table: Arc<Table>, decoder: Box<Decoder>) -> Self {
        Self { table, decoder, adopted: None, staging: None, keys: None }
    }

    /// Whether the rows are too many for the log.
    pub fn is_large(&mut self, shard: &Shard) -> bool {
        let inline_size_max = shard.context.config.inline_size_max();
        self.staging.is_some() || self.decoder.columns().byte_size() > inline_size_max
    }

    /// Encodes the rows so far. Returns their size.
    pub async fn stage(&mut self, shard: &Shard) -> Result<usize, Refusal> {
        let columns = self.decoder.columns();
        let size = columns.byte_size();
        if columns.rows() > 0 {
            let batch = columns.take_batch().map_err(Refusal::cannot_stage)?;
            self.stage_batch(shard, batch).await?;
        }
        Ok(size)
    }

    pub async fn stage_batch(&mut self, shard: &Shard, batch: RecordBatch) -> Result<(), Refusal> {
        self.claim_keys(shard, upserts_in(&self.table, &batch)).await?;
        let stager =
            self.staging.get_or_insert_with(|| shard.context.store.stager(&self.table).into());
        stager.write(batch, &self.decoder.mode()).await.map_err(Refusal::cannot_stage)
    }

    async fn claim_keys(&mut self, shard: &Shard, count: u64) -> Result<(), Refusal> {
        if count == 0 {
            return Ok(());
        }
        self.keys
            .get_or_insert_with(|| shard.keys.claim())
            .grow(count, shard.admission_wait())
            .await
    }

    /// The table changes only now that the load is known to be good.
    async fn add_columns(&mut self, shard: &Shard) -> Result<(), Refusal> {
        let (table, wanted) = (self.table.clone(), self.decoder.added_columns().to_vec());
        let answer = shard
            .context
            .coordinator
            .call(|reply| ToCoordinator::AddColumns(table, wanted, reply))
            .await;
        self.table = answer.map_err(|_| Refusal::Stopping)?.map_err(Refusal::Unavailable)?;
        for column in self.decoder.added_columns() {
            let added = self.table.spec.columns.iter().find(|each| each.name == column.name);
            column.id = added.expect("the coordinator has added it").id;
        }
        Ok(())
    }

    /// If the output is large, all rows must have been staged.
    pub async fn finish(&mut self, shard: &Shard) -> Result<Addition, Refusal> {
        if !self.decoder.added_columns().is_empty() {
            Box::pin(self.add_columns(shard)).await?;
        }
        if let Some(rows) = self.adopted.take() {
            return Ok(Addition::to(&self.table, Content::Arrow(rows.into())));
        }
        let upserts = self.decoder.columns().upsert_count();
        self.claim_keys(shard, upserts as u64).await?;
        let (kind, bytes): (fn(_) -> _, _) = match &mut self.staging {
            Some(stager) => {
                (Content::Staged, Box::pin(stager.finish()).await.map_err(Refusal::cannot_stage)?)
            }
            None => (Content::Rows, self.decoder.take_block()),
        };
        let bytes = match self.keys.take() {
            Some(keys) => keys.attach_to(bytes),
            None => bytes,
        };
        Ok(Addition::to(&self.table, kind(bytes)))
    }
}
