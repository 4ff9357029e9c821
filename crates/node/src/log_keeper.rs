//! The thread that owns the log folder: it supplies the shards with segments and frees old ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError};
use futures_lite::future::block_on;
use millrace_core::TxnId;
use millrace_machine::machine;
use millrace_wal::{Archive, LogError, Positions, SegmentId};

use crate::NodeError;
use crate::context::Context;
use crate::messages::ToCoordinator;
use crate::recovery::LogDisk;
use crate::runtime::mailbox::Reply;

/// By this time after its seal nearly all of a segment is published, so little need be copied.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// Past this many sealed segments per shard, they are freed before any other is supplied.
const SEALED_PER_SHARD_MAX: usize = 16;
const BUSY_TICK: Duration = Duration::from_millis(250);
/// Without sealed segments, checkpoints only free held records and old labels.
const HOLDING_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(600);

/// Each shard has one `Advance` outstanding at most, and each `Decided` took a sync of the log.
pub(crate) enum ToKeeper {
    /// A shard has moved on from `sealed`, and wants `wanted` ready before it needs it.
    Advance { sealed: Option<SegmentId>, wanted: SegmentId, ready: Reply<()> },
    /// A transaction's decision is durable, so its held records can go.
    Decided(TxnId),
    /// Ends the thread. With `frees_log`, the shards have ended and all streams are freed.
    Stop { frees_log: bool },
}

pub(crate) struct LogKeeper {
    context: Arc<Context>,
    archive: Archive<LogDisk>,
    sealed: VecDeque<(Instant, SegmentId)>,
    wanted: VecDeque<(SegmentId, Reply<()>)>,
    last_checkpoint: Instant,
    is_failing: bool,
}

impl LogKeeper {
    pub fn new(context: Arc<Context>, archive: Archive<LogDisk>) -> Self {
        let (sealed, wanted) = Default::default();
        let keeper = Self {
            context,
            archive,
            sealed,
            wanted,
            last_checkpoint: machine().now(),
            is_failing: false,
        };
        keeper.report_usage();
        keeper
    }

    /// Blocks its thread until the end.
    pub fn run(mut self, inbox: &Receiver<ToKeeper>) -> Result<(), NodeError> {
        loop {
            let news = match inbox.recv_timeout(self.patience()) {
                Ok(ToKeeper::Stop { frees_log: true }) => return block_on(self.free_log()),
                Ok(ToKeeper::Stop { .. }) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
                news => news.ok(),
            };
            block_on(self.step(news))?;
        }
    }

    /// How long the next step may wait for news.
    pub fn patience(&self) -> Duration {
        let is_busy = !self.sealed.is_empty() || !self.wanted.is_empty();
        if is_busy { BUSY_TICK } else { self.quiet_interval() }
    }

    pub async fn step(&mut self, news: Option<ToKeeper>) -> Result<(), NodeError> {
        match news {
            Some(ToKeeper::Advance { sealed, wanted, ready }) => {
                self.sealed.extend(sealed.map(|segment| (machine().now(), segment)));
                self.wanted.push_back((wanted, ready));
            }
            Some(ToKeeper::Decided(txn)) => self.archive.handle_decided(txn),
            Some(ToKeeper::Stop { .. }) | None => {}
        }
        match self.work().await {
            Ok(()) => self.is_failing = false,
            // A full disk, say. Shards refuse writes until it passes.
            Err(LogError::Io(error)) if !self.is_failing => {
                tracing::error!(%error, "cannot maintain the log; trying again");
                self.is_failing = true;
            }
            Err(LogError::Io(_)) => {}
            Err(damage) => return Err(self.context.config.log_error(damage)),
        }
        Ok(())
    }

    fn quiet_interval(&self) -> Duration {
        if self.archive.usage().held_bytes > 0 { HOLDING_INTERVAL } else { IDLE_INTERVAL }
    }

    async fn work(&mut self) -> Result<(), LogError> {
        let is_crowded = self.sealed.len() > SEALED_PER_SHARD_MAX * self.context.slots.shards();
        if is_crowded || self.is_failing {
            self.checkpoint(self.sealed.len()).await?;
        }
        while let Some((segment, _)) = self.wanted.front() {
            self.archive.prepare_segment(*segment)?;
            if let Some((_, ready)) = self.wanted.pop_front() {
                let _ = ready.send(());
            }
        }
        let settled =
            self.sealed.iter().take_while(|(at, _)| machine().since(*at) >= SETTLING_TIME).count();
        let pause = if settled > 0 { BUSY_TICK } else { self.quiet_interval() };
        if machine().since(self.last_checkpoint) >= pause {
            self.checkpoint(settled).await?;
        }
        Ok(())
    }

    async fn checkpoint(&mut self, segment_count: usize) -> Result<(), LogError> {
        let Some(positions) = self.positions().await else { return Ok(()) };
        let segments: Vec<_> =
            self.sealed.iter().take(segment_count).map(|&(_, segment)| segment).collect();
        self.archive.checkpoint(&segments, &positions, self.context.clock.now())?;
        self.sealed.drain(..segment_count);
        self.last_checkpoint = machine().now();
        self.report_usage();
        Ok(())
    }

    async fn free_log(&mut self) -> Result<(), NodeError> {
        let Some(positions) = self.positions().await else { return Ok(()) };
        let freed = self.archive.recover(&positions, self.context.clock.now());
        freed.map_err(|cause| self.context.config.log_error(cause))
    }

    /// `None` if the node is stopping on a failure.
    async fn positions(&self) -> Option<Positions> {
        self.context.coordinator.ask_blocking(ToCoordinator::Positions).await.ok()
    }

    fn report_usage(&self) {
        self.context.coordinator.send_blocking(ToCoordinator::LogUsage(self.archive.usage()));
    }
}
