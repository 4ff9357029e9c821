//! Turns a batch's logged rows into one part of the sink.

use std::time::Duration;

use millrace_core::Change;
use millrace_schema::Table;

use super::Shard;
use crate::runtime::sleep;
use crate::sink::{Part, SinkError};

/// A batch that takes longer is probably waiting for a hung disk, and must not hold up others.
const TURN_LENGTH_MAX: Duration = Duration::from_secs(5);

impl Shard {
    /// `changes` hold rows, in stamp order. All were valid when logged, so only I/O can fail.
    pub(super) async fn apply(&self, table: &Table, changes: &[Change]) -> Result<Part, SinkError> {
        let turn = self.applier_turns.acquire_permit(1).await.map_err(|error| error.to_string())?;
        let give_way = async {
            sleep(TURN_LENGTH_MAX).await;
            drop(turn);
            std::future::pending().await
        };
        futures_lite::future::or(self.write_part(table, changes), give_way).await
    }

    async fn write_part(&self, table: &Table, changes: &[Change]) -> Result<Part, SinkError> {
        let store = &self.context.store;
        let mut writer = store.staging().writer(table);
        for batch in store.batches(table, changes) {
            writer.write(batch?).await?;
        }
        writer.finish().await
    }
}
