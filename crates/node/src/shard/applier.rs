//! Turns a batch's logged rows into one part of the sink.

use millrace_core::Change;
use millrace_decode::Columns;
use millrace_schema::Table;

use super::Shard;
use crate::sink::{Part, SinkError};

/// Rows go to the sink in batches of about this size, which stay in the core's cache.
const BATCH_SIZE: usize = 512 << 10;

impl Shard {
    /// `changes` hold rows, in stamp order. All were valid when logged, so only I/O can fail.
    pub(super) async fn apply(&self, table: &Table, changes: &[Change]) -> Result<Part, SinkError> {
        let _turn =
            self.applier_turns.acquire_permit(1).await.map_err(|error| error.to_string())?;
        let (mut columns, mut writer) =
            (Columns::new(&table.spec), self.context.sink.writer(table));
        let mut gathered = 0;
        for change in changes {
            columns.append_block(change.content.bytes())?;
            gathered += change.content.bytes().len();
            if gathered >= BATCH_SIZE {
                writer.write(columns.take_batch()?).await?;
                gathered = 0;
            }
        }
        if columns.rows() > 0 {
            writer.write(columns.take_batch()?).await?;
        }
        writer.finish().await
    }
}
