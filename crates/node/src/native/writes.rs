//! Native writes. Small ones that arrive together share a decoder and a record, but each is still
//! judged and answered alone.

use std::time::Duration;

use bytes::Bytes;
use millrace_core::{Content, Stamp, Tally, TxnState, WriterMark};
use millrace_decode::{JsonOptions, Options};
use millrace_protocol::{Ack, Done, Format, Frames, Message, Write as Request};

use super::inbound::{Inbound, is_small};
use super::link::Link;
use super::session::Session;
use crate::access::Right;
use crate::load::{Addition, BodySource, Load, Progress, Receipt, Refusal, Wait, Write};
use crate::runtime::spawn;
use crate::shard::Logged;
use crate::status::Stage;

/// For a write to be decoded, and to become visible.
pub(super) const TIMEOUT: Duration = Duration::from_secs(600);
/// A run ends at about this many bytes of columns.
const RUN_SIZE_MAX: usize = 128 << 10;

/// Writes that follow each other to one table, as one.
pub(super) struct Run {
    write: Write,
    members: Vec<Member>,
}

#[derive(Clone, Copy)]
struct Member {
    sequence: u64,
    rows: u64,
    bad_rows: u64,
    is_repeat: bool,
}

struct Payload(Bytes);

impl BodySource for Payload {
    fn size(&self) -> Option<u64> {
        Some(self.0.len() as u64)
    }

    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Refusal> {
        let piece = self.0.split_to(buffer.len().min(self.0.len()));
        buffer[..piece.len()].copy_from_slice(&piece);
        Ok(piece.len())
    }

    fn take_whole(&mut self) -> Option<Bytes> {
        Some(std::mem::take(&mut self.0))
    }
}

fn load_for(
    Session { shard, account, .. }: &Session<'_>,
    request: Request<'_>,
) -> Result<Load, Refusal> {
    let (database, table) = request.table.split_once('.').ok_or_else(|| {
        Refusal::Invalid(format!("name the table as database.table, unlike {:?}", request.table))
    })?;
    account.check(Right::Write, database).map_err(Refusal::Denied)?;
    let table = shard.tables.writable(database, table)?;
    let options = Options {
        is_partial: request.partial_columns.is_some(),
        columns: request.partial_columns.filter(|list| !list.is_empty()).map(str::to_owned),
        merge_condition: request.merge_condition.map(str::to_owned),
        ..Options::new(match request.format {
            Format::Json => millrace_decode::Format::Json(JsonOptions::default()),
            Format::Arrow => millrace_decode::Format::Arrow,
        })
    };
    let load = Load::new(table, options, shard.now(), TIMEOUT);
    let visible_by = (request.ack == Ack::Visible).then_some(load.give_up_at);
    Ok(Load { wait: Wait { visible_by, cut_within: None }, ..load })
}

/// Takes the next frame off `input` if it is a small JSON write that comes after `sequence`.
fn take_small_write<'a>(
    input: &mut Frames<'a>,
    sequence: u64,
) -> Option<(u64, Request<'a>, &'a [u8])> {
    let frame = input.take().ok()??;
    let Message::Write(request @ Request { format: Format::Json, .. }) = frame.message else {
        return None;
    };
    (frame.sequence > sequence && is_small(frame.payload.len())).then_some((
        frame.sequence,
        request,
        frame.payload,
    ))
}

impl Session<'_> {
    /// Decodes up to `count_max` buffered writes, for as long as they are alike and plainly good.
    /// Whatever ends a run is left in the buffer, to be dealt with alone.
    pub fn gather_run(&mut self, inbound: &mut Inbound, count_max: usize) -> Option<Run> {
        let (mut input, mut taken) = (Frames::new(inbound.buffered()), 0);
        let after = self.last_sequence.max(self.logged.sequence);
        let mut next = take_small_write(&mut input, after).filter(|_| !self.is_skipping);
        let (_, first, _) = next?;
        let load = load_for(self, first).ok()?;
        let mut decoder = load.table.take_decoder(&load.definition, &load.options).ok()?;
        decoder.start(load.arrived_micros());
        let rows_max = (RUN_SIZE_MAX / decoder.row_size_min()) as u64;
        let (mut members, mut tally, mut is_decoder_spent) = (Vec::new(), Tally::default(), false);
        while let Some((sequence, request, payload)) = next
            && request == first
        {
            let Some(rows) = decoder.decode_another(payload).map(|rows| rows as u64) else {
                is_decoder_spent = true;
                break;
            };
            members.push(Member { sequence, rows, bad_rows: 0, is_repeat: false });
            tally =
                tally + Tally { bytes: payload.len() as u64, good_rows: rows, ..Tally::default() };
            taken = inbound.buffered().len() - input.rest().len();
            let has_room = members.len() < count_max && tally.good_rows < rows_max;
            next = if has_room { take_small_write(&mut input, sequence) } else { None };
        }
        let (upserts, block) = (decoder.columns().upsert_count() as u64, decoder.take_block());
        if !is_decoder_spent {
            load.table.keep_decoder(&load.definition, &load.options, decoder);
        }
        let mut keys = (upserts > 0).then(|| self.shard.keys.claim());
        keys.as_mut().is_none_or(|keys| keys.try_grow(upserts)).then_some(())?;
        let content =
            Content::Rows(keys.into_iter().fold(block, |block, keys| keys.attach_to(block)));
        self.last_sequence = members.last()?.sequence;
        let txn = first.txn;
        inbound.consume(taken);
        self.shard.note_latency(Stage::Decode, load.arrived);
        let rows = Addition::to(&load.definition, content);
        Some(Run {
            write: Write { txn: txn.zip(Some(tally)), ..Write::new(rows, load.wait) },
            members,
        })
    }

    pub async fn log_run(&mut self, Run { write, members }: Run) {
        let _memory = self.shard.body_memory.take(write.rows.table, write.rows.content.cost());
        self.link.expect_answers(1);
        self.log(Ok(write), members).await;
    }

    /// A write that goes the whole way of a load.
    pub async fn write(&mut self, sequence: u64, request: Request<'_>, payload: &Bytes) {
        self.link.expect_answers(1);
        let load = load_for(self, request);
        if sequence <= self.logged.sequence {
            let load = load.ok().filter(|_| request.ack == Ack::Visible && request.txn.is_none());
            return self
                .repeat(Member { sequence, rows: 0, bad_rows: 0, is_repeat: true }, load)
                .await;
        }
        let (mut progress, mut body) = (Progress::default(), Payload(payload.clone()));
        let decoded =
            async { load?.decode(self.shard, None, &mut body, &mut progress).await }.await;
        let (tally, mut _memory) = (progress.tally(), None);
        let write = decoded.map(|(write, memory)| {
            _memory = Some(memory);
            Write { txn: request.txn.zip(Some(tally)), ..write }
        });
        let (rows, bad_rows) = (tally.good_rows, tally.bad_rows);
        self.log(write, vec![Member { sequence, rows, bad_rows, is_repeat: false }]).await;
    }

    /// The original is in the log, but may not be synced or visible yet. A write without rows is
    /// ordered after it, so waiting for that waits for both.
    async fn repeat(&mut self, member: Member, awaiting_visibility: Option<Load>) {
        let mut state = TxnState::Committed;
        if let Some(Load { definition, wait, .. }) = awaiting_visibility {
            let no_rows = Addition::to(&definition, Content::Rows(Bytes::new()));
            match self.shard.log_write(Write::new(no_rows, wait)).await {
                Ok(logged) => return self.answer_when_settled(logged, vec![member], wait),
                // Passing it on would say that nothing was written.
                Err(refusal) => state = TxnState::Stalled(refusal.to_string()),
            }
        }
        let (link, stamp) = (self.link.clone(), self.shard.last_logged());
        spawn(async move {
            link.shard.await_durable(stamp).await;
            link.acknowledge(&[member], state);
        });
    }

    /// One answer is expected already.
    async fn log(&mut self, write: Result<Write, Refusal>, members: Vec<Member>) {
        let (first, last) = (members[0].sequence, members[members.len() - 1].sequence);
        let mark = WriterMark { sequence: last, ..self.logged };
        let restriction = |write: &Write| write.txn.and_then(|_| self.account.restriction());
        let write = write.map(|write| Write {
            writer: Some(mark),
            restriction: restriction(&write),
            ..write
        });
        match self.try_log(write, members).await {
            Ok(stamp) => {
                self.logged = mark;
                self.shard.writers.store.borrow_mut().insert(mark, stamp);
            }
            Err(refusal) => {
                self.shard.counters.borrow_mut().count_refusal(&refusal);
                // The rest of a run is skipped like all that follows it.
                (self.is_skipping, self.last_sequence) = (true, first - 1);
                self.link.refuse(first, &refusal);
            }
        }
    }

    async fn try_log(
        &self,
        write: Result<Write, Refusal>,
        members: Vec<Member>,
    ) -> Result<Stamp, Refusal> {
        let write = write?;
        let wait = if write.txn.is_some() { Wait::default() } else { write.wait };
        if self.shard.other_owner(&write).is_some() {
            // A mark vouches for all the writer's earlier writes, so it must not be synced first.
            self.shard.await_durable(self.shard.last_logged()).await;
            let receipt = Box::pin(self.shard.write(write)).await?;
            self.link.expect_answers(members.len() - 1);
            self.link.acknowledge(&members, TxnState::Committed);
            return Ok(receipt.stamp);
        }
        let logged = self.shard.log_write(write).await?;
        let stamp = logged.stamp;
        self.link.expect_answers(members.len() - 1);
        self.answer_when_settled(logged, members, wait);
        Ok(stamp)
    }

    fn answer_when_settled(&self, logged: Logged, members: Vec<Member>, wait: Wait) {
        let link = self.link.clone();
        spawn(async move {
            let state = match link.shard.settle(logged).await {
                Ok(Receipt { unpublished_because: Some(reason), .. }) => TxnState::Stalled(reason),
                Ok(_) if wait.visible_by.is_some() => TxnState::Visible,
                Ok(_) => TxnState::Committed,
                // It was logged, so it is no refusal: the table was dropped with it.
                Err(refusal) => TxnState::Aborted(refusal.to_string()),
            };
            link.acknowledge(&members, state);
        });
    }
}

impl Link {
    fn acknowledge(&self, members: &[Member], state: TxnState) {
        let mut counters = self.shard.counters.borrow_mut();
        for alike in members.chunk_by(|left, right| left.rows == right.rows) {
            // Only a write that is alone has bad rows or is a repeat.
            let Member { rows, bad_rows, is_repeat, .. } = alike[0];
            let done =
                Done { rows, rows_filtered: bad_rows, is_repeat, txn: None, state: state.clone() };
            self.answer_alike(alike.iter().map(|member| member.sequence), &Message::Done(done));
            alike.iter().for_each(|_| counters.count_success(rows, bad_rows));
        }
    }
}
