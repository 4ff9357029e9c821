//! Reads and decodes a body in bounded memory.
//!
//! A small body becomes a block of rows for the log. A large one is encoded as it arrives, straight
//! into the file that the table will keep, and the log only names that file.

use millrace_core::Content;
use millrace_decode::{BadRow, Decoder};
use xxhash_rust::xxh3::Xxh3Default;

use super::window::{Window, check_body_size};
use super::{BodySource, Load, Progress, Refusal};
use crate::memory_plan::ENCODER_MEMORY;
use crate::shard::{Lease, Shard};
use crate::sink::{PartWriter, SinkError};

/// Rows of this size are staged. Below it they would make a file too small to be worth keeping.
const STAGED_SIZE_MIN: usize = 4 << 20;
/// With the columns that it decodes to, a window of this size stays in the core's cache.
const WINDOW_SIZE: usize = 256 << 10;
/// What a body of unknown size is taken for, until it proves larger.
const UNKNOWN_SIZE_GUESS: usize = 32 << 10;
/// A decoder keeps the capacity that its largest load needed, so only a small one is reused.
const REUSED_DECODER_SIZE_MAX: usize = 32 << 10;

pub(super) struct Decoded {
    pub content: Content,
    /// Of the table and the body; 0 for a load without a label.
    pub fingerprint: u64,
    /// Covers `content`.
    pub memory: Lease,
}

struct Intake<'a> {
    shard: &'a Shard,
    load: &'a Load,
    progress: &'a mut Progress,
    memory: Lease,
    is_streaming: bool,
    window: Window,
    hasher: Option<Box<Xxh3Default>>,
    staging: Option<Box<dyn PartWriter>>,
    first_bad_row: Option<Box<BadRow>>,
}

pub(super) async fn decode(
    shard: &Shard,
    load: &Load,
    body: &mut impl BodySource,
    progress: &mut Progress,
) -> Result<Decoded, Refusal> {
    check_body_size(body.size().unwrap_or(0))?;
    // Bad options are refused before the body is asked for. The decoder goes back meanwhile, so
    // that requests which wait for their bodies do not need one each.
    let decoder = load.table.take_decoder(&load.options)?;
    let size = body.size().map_or(UNKNOWN_SIZE_GUESS, |size| size as usize);
    let memory_estimate = 3 * size + 2 * decoder.row_size_min();
    load.table.keep_decoder(&load.options, decoder);

    let is_streaming = size > STAGED_SIZE_MIN;
    let memory = if is_streaming {
        stream_memory(shard, load).await?
    } else {
        let memory =
            shard.body_memory.lease(load.table.id, memory_estimate, shard.admission_wait()).await;
        memory.ok_or(Refusal::Overloaded("too many requests are being read"))?
    };
    let hasher = load.label.map(|_| {
        let mut hasher = Box::new(Xxh3Default::new());
        hasher.update(load.table.id.0.as_bytes());
        hasher
    });
    // One spare byte lets the first fill see the end of a small body.
    let window = Window::new((size + 1).min(WINDOW_SIZE));
    Intake {
        shard,
        load,
        progress,
        memory,
        is_streaming,
        window,
        hasher,
        staging: None,
        first_bad_row: None,
    }
    .run(body)
    .await
}

/// Large loads take turns, for as long as their own timeouts allow.
async fn stream_memory(shard: &Shard, load: &Load) -> Result<Lease, Refusal> {
    let memory = shard
        .stream_memory
        .lease(load.table.id, ENCODER_MEMORY, load.give_up_at.since(shard.now()))
        .await;
    memory.ok_or(Refusal::Overloaded("too many large loads are running"))
}

fn cannot_stage(error: impl Into<SinkError>) -> Refusal {
    Refusal::Unavailable(format!("cannot store the rows: {}", error.into()))
}

impl Intake<'_> {
    async fn run(mut self, body: &mut impl BodySource) -> Result<Decoded, Refusal> {
        self.read_more(body).await?;
        let mut decoder = self.load.table.take_decoder(&self.load.options)?;
        decoder.start((self.load.arrived.0 / 1000) as i64);
        loop {
            let taken = self.decode_step(&mut decoder)?;
            if self.window.is_last && self.window.unread().is_empty() {
                break;
            }
            Box::pin(self.between_steps(&mut decoder, body, taken)).await?;
        }
        if self.progress.bad_rows > 0 {
            let share = self.progress.bad_rows as f64
                / (self.progress.bad_rows + self.progress.good_rows) as f64;
            self.check_bad_rows(share)?;
        }

        let content = if self.must_stage(&mut decoder) {
            Box::pin(self.finish_staging(&mut decoder)).await?
        } else {
            Content::Rows(decoder.columns().take_block())
        };
        if self.staging.is_none()
            && content.bytes().len().max(self.window.capacity()) <= REUSED_DECODER_SIZE_MAX
        {
            self.load.table.keep_decoder(&self.load.options, decoder);
        }
        self.memory.resize(content.bytes().len());
        Ok(Decoded {
            content,
            fingerprint: self.hasher.map_or(0, |hasher| hasher.digest()),
            memory: self.memory,
        })
    }

    async fn read_more(&mut self, body: &mut impl BodySource) -> Result<(), Refusal> {
        let new_bytes = self.window.fill(body).await?;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(new_bytes);
        }
        self.progress.bytes = self.window.bytes_read;
        Ok(())
    }

    fn decode_step(&mut self, decoder: &mut Decoder) -> Result<usize, Refusal> {
        let rows_before = decoder.columns().rows();
        let taken = decoder.decode(self.window.unread(), self.window.is_last)?;
        self.window.consume(taken);
        self.progress.good_rows += (decoder.columns().rows() - rows_before) as u64;
        for bad_row in decoder.take_bad_rows() {
            self.progress.bad_rows += 1;
            self.first_bad_row.get_or_insert_with(|| Box::new(bad_row));
        }
        // Where no bad row is allowed, the rest of the body cannot change the outcome.
        self.check_bad_rows(f64::MIN_POSITIVE)?;
        Ok(taken)
    }

    fn check_bad_rows(&self, share: f64) -> Result<(), Refusal> {
        match &self.first_bad_row {
            Some(row) if share > self.load.filter_ratio_max => {
                Err(Refusal::Invalid(format!("too many filtered rows: {row}")))
            }
            _ => Ok(()),
        }
    }

    async fn between_steps(
        &mut self,
        decoder: &mut Decoder,
        body: &mut impl BodySource,
        taken: usize,
    ) -> Result<(), Refusal> {
        if self.shard.now() > self.load.give_up_at {
            return Err(Refusal::Unavailable("the timeout passed before the body was read".into()));
        }
        // Vectors may be half empty, and a long record is copied as it is encoded.
        let in_use = 2 * decoder.columns().byte_size() + self.window.capacity();
        if in_use > self.memory.bytes() {
            self.become_stream().await?;
            self.memory.resize(ENCODER_MEMORY.max(2 * in_use));
        }
        if self.must_stage(decoder) {
            self.stage(decoder).await?;
        }
        glommio::yield_if_needed().await;
        // A rest that is mostly one unfinished record is not worth a step of its own.
        if !self.window.is_last
            && (taken == 0 || self.window.unread().len() < self.window.capacity() / 4)
        {
            self.read_more(body).await?;
        }
        Ok(())
    }

    async fn become_stream(&mut self) -> Result<(), Refusal> {
        if !self.is_streaming {
            self.memory = stream_memory(self.shard, self.load).await?;
            self.window.grow_to(WINDOW_SIZE);
            self.is_streaming = true;
        }
        Ok(())
    }

    fn must_stage(&self, decoder: &mut Decoder) -> bool {
        let inline_size_max = STAGED_SIZE_MIN.min(self.shard.context.config.segment_size() / 4);
        self.staging.is_some() || decoder.columns().byte_size() > inline_size_max
    }

    async fn stage(&mut self, decoder: &mut Decoder) -> Result<&mut dyn PartWriter, Refusal> {
        self.become_stream().await?;
        let writer = self
            .staging
            .get_or_insert_with(|| self.shard.context.sink.writer(&self.load.table.definition));
        if decoder.columns().rows() > 0 {
            writer
                .write(decoder.columns().take_batch().map_err(cannot_stage)?)
                .await
                .map_err(cannot_stage)?;
        }
        Ok(&mut **writer)
    }

    async fn finish_staging(&mut self, decoder: &mut Decoder) -> Result<Content, Refusal> {
        self.stage(decoder).await?.finish().await.map(Content::Staged).map_err(cannot_stage)
    }
}
