//! Decodes a body step by step, in bounded memory, whatever its format.

use bytes::Bytes;
use millrace_core::Content;
use millrace_decode::{BadRow, DecodeError, Decoder, Format, TypedBatch};

use super::dead_letters::DeadLetters;
use super::output::{Output, STAGED_SIZE_MIN};
use super::source::{Source, check_body_size};
use super::{Addition, BodySource, Load, Progress, Refusal, text, typed};
use crate::memory_plan::ENCODER_MEMORY;
use crate::runtime::give_way;
use crate::shard::{Lease, Reservation, Shard};

/// What a body of unknown size is taken for, until it proves larger.
const UNKNOWN_SIZE_GUESS: usize = 32 << 10;
/// A decoder keeps the capacity that its largest load needed, so only a small one is reused.
const REUSED_DECODER_SIZE_MAX: usize = 32 << 10;
/// Smaller streams are better merged into one batch than applied one by one.
const ADOPTED_SIZE_MIN: usize = 16 << 10;
/// Dictionaries and defaults let a small body stand for any amount of data.
const DECODED_SIZE_MAX: usize = 256 << 30;

pub(super) struct Decoded {
    pub rows: Addition,
    pub dead_letters: Option<Addition>,
    pub fingerprint: u64,
    /// Covers their content.
    pub memory: Lease,
}

/// A load's share of the memory budget.
pub(super) struct Room<'a> {
    pub shard: &'a Shard,
    load: &'a Load,
    reservation: Option<&'a Reservation>,
    pub expected_size: usize,
    memory: Lease,
    is_streaming: bool,
}

impl<'a> Room<'a> {
    async fn take(
        shard: &'a Shard,
        load: &'a Load,
        reservation: Option<&'a Reservation>,
        size: Option<u64>,
    ) -> Result<Self, Refusal> {
        // Bad options are refused here, before the body is asked for.
        let decoder = load.table.take_decoder(&load.definition, &load.options)?;
        let row_size = decoder.row_size_min();
        load.table.keep_decoder(&load.definition, &load.options, decoder);

        let expected_size = size.map_or(UNKNOWN_SIZE_GUESS, |size| {
            size as usize * if load.compression.is_some() { 8 } else { 1 }
        });
        let is_streaming = expected_size > STAGED_SIZE_MIN;
        let memory = if is_streaming {
            stream_memory(shard, load).await?
        } else {
            let estimate = 3 * expected_size
                + 2 * row_size
                + load.compression.map_or(0, |each| each.fixed_memory());
            let memory =
                shard.body_memory.lease(load.table.id, estimate, shard.admission_wait()).await;
            memory.ok_or(Refusal::Overloaded("too many requests are being read"))?
        };
        Ok(Self { shard, load, reservation, expected_size, memory, is_streaming })
    }

    async fn become_stream(&mut self) -> Result<(), Refusal> {
        if !self.is_streaming {
            self.memory = stream_memory(self.shard, self.load).await?;
            self.is_streaming = true;
        }
        Ok(())
    }
}

/// Large loads take turns, for as long as their own timeouts allow.
async fn stream_memory(shard: &Shard, load: &Load) -> Result<Lease, Refusal> {
    let memory = shard
        .stream_memory
        .lease(load.table.id, ENCODER_MEMORY, load.give_up_at.since(shard.now()))
        .await;
    memory.ok_or(Refusal::Overloaded("too many large loads are running"))
}

pub(super) async fn decode(
    shard: &Shard,
    load: &Load,
    reservation: Option<&Reservation>,
    body: &mut impl BodySource,
    progress: &mut Progress,
) -> Result<Decoded, Refusal> {
    check_body_size(body.size().unwrap_or(0))?;
    let room = Room::take(shard, load, reservation, body.size()).await?;
    let mut source = Source::new(body, load);
    let decoded = async {
        let intake = match load.options.format {
            Format::Csv(_) | Format::Json(_) => text::decode(room, &mut source, progress).await?,
            _ => Box::pin(decode_typed(room, &mut source, progress)).await?,
        };
        intake.finish(source.fingerprint(), source.bytes_read).await
    };
    let decoded = decoded.await;
    progress.bytes = source.bytes_read;
    decoded
}

async fn decode_typed<'a>(
    room: Room<'a>,
    source: &mut Source<'_, impl BodySource>,
    progress: &'a mut Progress,
) -> Result<Intake<'a>, Refusal> {
    let mut intake = Intake::new(room, progress)?;
    match intake.room.load.options.format {
        Format::Arrow => typed::arrow(&mut intake, source).await?,
        _ => typed::parquet(&mut intake, source).await?,
    }
    Ok(intake)
}

pub(super) struct Intake<'a> {
    pub room: Room<'a>,
    progress: &'a mut Progress,
    rows: Output,
    dead_letters: Option<Box<DeadLetters>>,
    first_bad_row: Option<Box<BadRow>>,
    staged_size: usize,
}

impl<'a> Intake<'a> {
    pub fn new(room: Room<'a>, progress: &'a mut Progress) -> Result<Self, Refusal> {
        let Load { table, definition, options, .. } = room.load;
        let mut decoder = table.take_decoder(definition, options)?;
        decoder.start(room.load.arrived_micros());
        let rows = Output::new(definition.clone(), decoder);
        Ok(Self { room, progress, rows, dead_letters: None, first_bad_row: None, staged_size: 0 })
    }

    /// Makes one call to the decoder, and deals with the rows that it gives.
    pub fn step(
        &mut self,
        decode: impl FnOnce(&mut Decoder) -> Result<usize, DecodeError>,
    ) -> Result<usize, Refusal> {
        let decoder = &mut self.rows.decoder;
        let rows_before = decoder.columns().rows();
        let taken = decode(decoder)?;
        self.progress.good_rows += (decoder.columns().rows() - rows_before) as u64;
        self.progress.unselected_rows = decoder.unselected_rows();
        for bad_row in decoder.take_bad_rows() {
            self.set_aside(bad_row)?;
        }
        // Where no bad row is allowed, the rest of the body cannot change the outcome.
        self.check_bad_rows(f64::MIN_POSITIVE).map(|()| taken)
    }

    /// Takes a whole Arrow stream as it is, if that is possible and worth it.
    pub fn adopt(&mut self, stream: &Bytes) -> bool {
        let sizes = ADOPTED_SIZE_MIN..=self.room.shard.context.config.inline_size_max();
        let adopted = sizes.contains(&stream.len()).then(|| self.rows.decoder.adopt(stream));
        let Some((rows, count)) = adopted.flatten() else { return false };
        (self.rows.adopted, self.progress.good_rows) = (Some(rows), count as u64);
        true
    }

    /// Takes some rows of a batch from `first_row` on, and returns how many. In a load that is
    /// too large for the log they go to the sink as they are, if they can.
    pub async fn take_rows(
        &mut self,
        batch: &TypedBatch,
        first_row: usize,
    ) -> Result<usize, Refusal> {
        let shard = self.room.shard;
        let is_large = self.rows.is_large(shard)
            || (first_row == 0
                && batch.size(0..batch.rows()) > shard.context.config.inline_size_max());
        if is_large && let Some((rows, size)) = self.rows.decoder.convert_batch(batch, first_row)? {
            let count = rows.num_rows();
            self.room.become_stream().await?;
            self.rows.stage_batch(shard, rows).await?;
            self.progress.good_rows += count as u64;
            self.staged_size += size;
            return Ok(count);
        }
        self.step(|decoder| decoder.decode_batch(batch, first_row))
    }

    fn set_aside(&mut self, bad_row: BadRow) -> Result<(), Refusal> {
        let Room { shard, load, .. } = self.room;
        self.progress.note_bad_row(&bad_row);
        if let Some(name) = load.definition.spec.properties.dead_letter_table() {
            let dead_letters = match &mut self.dead_letters {
                Some(dead_letters) => dead_letters,
                none => none.insert(Box::new(DeadLetters::new(
                    shard,
                    &load.definition,
                    name,
                    load.arrived_micros(),
                )?)),
            };
            dead_letters.push(&bad_row)?;
        }
        self.first_bad_row.get_or_insert_with(|| Box::new(BadRow { raw: Vec::new(), ..bad_row }));
        Ok(())
    }

    fn check_bad_rows(&self, share: f64) -> Result<(), Refusal> {
        match &self.first_bad_row {
            Some(row) if share > self.room.load.filter_ratio_max => {
                Err(Refusal::Invalid(format!("too many filtered rows: {row}")))
            }
            _ => Ok(()),
        }
    }

    fn outputs(&mut self) -> impl Iterator<Item = &mut Output> {
        std::iter::once(&mut self.rows)
            .chain(self.dead_letters.as_mut().map(|each| &mut each.output))
    }

    /// Keeps within the load's time and memory, and lets others run. The caller holds
    /// `input_size` bytes of the body, or is about to.
    pub async fn between_steps(&mut self, input_size: usize) -> Result<(), Refusal> {
        if self.room.shard.now() > self.room.load.give_up_at {
            return Err(Refusal::Unavailable("the timeout passed before the body was read".into()));
        }
        if self.room.reservation.is_some_and(Reservation::is_cancelled) {
            return Err(Refusal::cancelled());
        }
        // Vectors may be half empty.
        let in_use = input_size
            + 2 * self.outputs().map(|output| output.decoder.columns().byte_size()).sum::<usize>();
        if in_use > self.room.memory.bytes() {
            self.room.become_stream().await?;
            self.room.memory.resize(ENCODER_MEMORY + in_use);
        }
        self.stage_large_outputs().await?;
        give_way().await;
        if self.room.is_streaming {
            self.room.shard.pause_for_log().await;
        }
        Ok(())
    }

    async fn stage_large_outputs(&mut self) -> Result<(), Refusal> {
        let shard = self.room.shard;
        self.room_for_staging().await?;
        let mut size = 0;
        for output in self.outputs() {
            if output.is_large(shard) {
                size += output.stage(shard).await?;
            }
        }
        self.staged_size += size;
        if self.staged_size > DECODED_SIZE_MAX {
            return Err(Refusal::Invalid(format!(
                "the rows take more than {} GiB when decoded",
                DECODED_SIZE_MAX >> 30
            )));
        }
        Ok(())
    }

    fn has_large_output(&mut self) -> bool {
        let shard = self.room.shard;
        self.outputs().any(|output| output.is_large(shard))
    }

    async fn room_for_staging(&mut self) -> Result<(), Refusal> {
        if self.has_large_output() { self.room.become_stream().await } else { Ok(()) }
    }

    async fn finish(mut self, fingerprint: u64, body_size: u64) -> Result<Decoded, Refusal> {
        let Room { shard, load, .. } = self.room;
        let Progress { good_rows, bad_rows, .. } = *self.progress;
        self.check_bad_rows(bad_rows as f64 / (bad_rows + good_rows) as f64)?;
        if self.has_large_output() {
            Box::pin(self.stage_large_outputs()).await?;
        }
        let rows = self.rows.finish(shard).await?;
        let dead_letters = match &mut self.dead_letters {
            None => None,
            Some(each) => Some(
                Box::pin(each.output.finish(shard))
                    .await
                    .inspect_err(|_| shard.discard(std::slice::from_ref(&rows)))?,
            ),
        };
        let size = rows.content.bytes().len();
        let is_small = match rows.content {
            Content::Rows(_) => size.max(body_size as usize) <= REUSED_DECODER_SIZE_MAX,
            Content::Arrow(_) => true,
            Content::Staged(_) => false,
        };
        if is_small && self.rows.decoder.added_columns().is_empty() {
            load.table.keep_decoder(&load.definition, &load.options, self.rows.decoder);
        }
        self.room
            .memory
            .resize(size + dead_letters.as_ref().map_or(0, |each| each.content.bytes().len()));
        Ok(Decoded { rows, dead_letters, fingerprint, memory: self.room.memory })
    }
}
