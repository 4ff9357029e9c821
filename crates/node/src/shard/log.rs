//! Writes a shard's log: direct I/O through io_uring, one group in flight. A cluster's owner
//! writes to the warehouse instead.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_channel::oneshot;
use millrace_core::Stamp;
use millrace_wal::{Group, LogWriter, Record, SegmentId};
use rustix::fs::OFlags;

use super::Shard;
use crate::cluster::SharedLog;
use crate::context::Context;
use crate::log_keeper::ToKeeper;
use crate::runtime::condition::Condition;
use crate::runtime::{DirectFile, sleep, spawn, within};
use crate::status::Stage;

enum Segment {
    File(DirectFile),
    Shared(Arc<SharedLog>),
}

pub(super) struct Log {
    writer: RefCell<LogWriter>,
    first_segment: SegmentId,
    last_appended: Cell<Stamp>,
    durable: Cell<Stamp>,
    /// Roughly in stamp order. A sync wakes only those that it concerns.
    awaiting_sync: RefCell<VecDeque<(Stamp, Waker)>>,
    appended: Condition,
    /// The file to write to next, opened in advance so that no failure to open can follow a reply.
    next_file: Cell<Option<Segment>>,
    room_grew: Condition,
}

impl Log {
    pub fn new(first_segment: SegmentId, context: &Context) -> Self {
        // Writes replayed from earlier runs are durable, and older than this.
        let start = context.clock.now();
        Self {
            writer: RefCell::new(LogWriter::new(first_segment, context.config.segment_size())),
            first_segment,
            last_appended: Cell::new(start),
            durable: Cell::new(start),
            awaiting_sync: RefCell::default(),
            appended: Condition::default(),
            next_file: Cell::new(None),
            room_grew: Condition::default(),
        }
    }

    pub fn has_room(&self, size: usize) -> bool {
        self.writer.borrow().has_room(size)
    }

    pub async fn await_room(&self, size: usize) {
        self.room_grew.until(|| self.has_room(size)).await;
    }

    /// The records share a stamp, and must have room. A crash leaves all of them or none.
    pub fn append(&self, records: &[Record]) {
        self.writer.borrow_mut().append(records);
        self.last_appended.set(records[0].change.stamp);
        self.appended.notify();
    }

    /// Every record stamped up to here is synced.
    pub fn durable(&self) -> Stamp {
        self.durable.get()
    }

    /// Never ends if the log fails: the outcome is unknown, and the node is stopping.
    pub async fn await_durable(&self, stamp: Stamp) {
        poll_fn(|context| {
            if stamp <= self.durable() {
                return Poll::Ready(());
            }
            self.awaiting_sync.borrow_mut().push_back((stamp, context.waker().clone()));
            Poll::Pending
        })
        .await;
    }

    pub async fn await_idle(&self) {
        self.await_durable(self.last_appended.get()).await;
    }

    fn mark_durable(&self, stamp: Stamp) {
        self.durable.set(stamp.max(self.durable()));
        self.awaiting_sync.borrow_mut().retain(|(awaited, waker)| {
            if *awaited <= stamp {
                waker.wake_by_ref();
            }
            *awaited > stamp
        });
    }
}

impl Shard {
    /// The stamp of the latest record.
    pub fn last_logged(&self) -> Stamp {
        self.log.last_appended.get()
    }

    pub async fn await_durable(&self, stamp: Stamp) {
        self.log.await_durable(stamp).await;
    }

    /// For a large load, between its steps. The kernel's workers that write and sync the log share
    /// the shard's CPU, and would wait many milliseconds for their turn. The limit keeps a slow
    /// disk from stopping the load.
    pub async fn pause_for_log(&self) {
        if self.context.role.ownership().is_none() {
            within(Duration::from_millis(1), self.log.await_idle()).await;
        }
    }

    /// A failed write or sync is never retried: the kernel may have dropped the data and the error.
    pub(super) async fn run_log(self: Rc<Self>) {
        let Err(error) = self.write_groups().await;
        self.context.alarm.raise(self.context.config.log_error(error));
    }

    async fn write_groups(self: &Rc<Self>) -> io::Result<std::convert::Infallible> {
        let log = &self.log;
        let mut file = self.open_segment(log.first_segment).await?;
        spawn(self.clone().obtain_segment(None, log.first_segment.next()));
        loop {
            let mut group = None;
            log.appended
                .until(|| {
                    group = log.writer.borrow_mut().poll_group();
                    group.is_some()
                })
                .await;
            let Some(group) = group else { continue };
            let began = self.now();
            match &file {
                Segment::File(file) => write_and_sync(file, &group).await?,
                Segment::Shared(shared) => {
                    let (shared, mut bytes) = (shared.clone(), vec![0; group.size()]);
                    group.fill(&mut bytes);
                    let (segment, offset) = (group.segment, group.offset);
                    self.context.pool.run(move || shared.put_group(segment, offset, &bytes)).await?
                }
            }
            self.note_latency(Stage::Sync, began);
            log.mark_durable(group.last_stamp);
            self.counters.borrow_mut().log_syncs += 1;
            self.counters.borrow_mut().log_bytes += group.size() as u64;
            if group.seals {
                let next =
                    log.next_file.take().expect("a segment is sealed only once the next is open");
                if let Segment::File(sealed) = std::mem::replace(&mut file, next) {
                    spawn(sealed.close());
                }
                spawn(
                    self.clone().obtain_segment(Some(group.segment), group.segment.next().next()),
                );
            }
        }
    }

    async fn obtain_segment(self: Rc<Self>, sealed: Option<SegmentId>, wanted: SegmentId) {
        let (ready, is_ready) = oneshot::channel();
        if self.keeper.send(ToKeeper::Advance { sealed, wanted, ready }).is_err()
            || is_ready.await.is_err()
        {
            return;
        }
        loop {
            match self.open_segment(wanted).await {
                Ok(file) => break self.log.next_file.set(Some(file)),
                // Out of descriptors, say. Writes are refused meanwhile, once the segment is full.
                Err(error) => {
                    tracing::error!(%error, "cannot open the next log segment; trying again")
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
        self.log.writer.borrow_mut().handle_next_segment_ready();
        self.log.room_grew.notify();
    }

    async fn open_segment(&self, segment: SegmentId) -> io::Result<Segment> {
        if let Some(ownership) = self.context.role.ownership() {
            return Ok(Segment::Shared(ownership.log.clone()));
        }
        let path = self.context.config.log_folder().join(segment.to_string());
        // Each write then ends with an `fdatasync` of its own, without a second trip to the kernel.
        DirectFile::open(path, OFlags::DSYNC).await.map(Segment::File)
    }
}

async fn write_and_sync(file: &DirectFile, group: &Group) -> io::Result<()> {
    if file.write_at(group.offset, group.size(), |buffer| group.fill(buffer)).await? < group.size()
    {
        return Err(io::Error::other(format!("a write to {} was cut short", group.segment)));
    }
    Ok(())
}
