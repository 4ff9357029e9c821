//! Turns logged rows into one part, of the sink or of the spool.

use std::time::Duration;

use millrace_core::Change;
use millrace_schema::Table;

use super::Shard;
use crate::load::upserts_in;
use crate::runtime::give_way;
use crate::sink::{Part, SinkError};
use crate::status::Stage;

const TURN_LENGTH_MAX: Duration = Duration::from_secs(5);

impl Shard {
    /// `changes` hold rows, in stamp order. All were valid when logged, so only I/O can fail.
    pub(super) async fn apply(&self, table: &Table, changes: &[Change]) -> Result<Part, SinkError> {
        self.applier_turns.run(TURN_LENGTH_MAX, self.write_part(table, changes)).await
    }

    async fn write_part(&self, table: &Table, changes: &[Change]) -> Result<Part, SinkError> {
        let (store, began) = (&self.context.store, self.now());
        let (mut stager, mut keys) = (store.stager(table), self.keys.claim());
        for writes in store.batches(table, changes) {
            let (batch, mode) = writes?;
            keys.force(upserts_in(table, &batch));
            stager.write(batch, &mode).await?;
            give_way().await;
        }
        let part = stager.finish().await?;
        self.note_latency(Stage::Encode, began);
        Ok(keys.attach_to(part))
    }
}
