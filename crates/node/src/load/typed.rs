//! Reads Arrow and Parquet bodies.

use std::fs::File;
use std::io::{self, Write};

use bytes::Bytes;
use millrace_decode::{ArrowStream, ParquetBatches, TypedBatch};

use super::intake::Intake;
use super::source::{Source, check_body_size};
use super::{BodySource, Refusal};

/// Anything larger takes too long to check on a shard.
const INLINE_SIZE_MAX: usize = 1 << 20;
const SPOOL_PIECE_SIZE: usize = 1 << 20;
/// For a Parquet body until its footer tells more.
const PARQUET_MEMORY: usize = 16 << 20;

async fn decode_batch(
    intake: &mut Intake<'_>,
    batch: TypedBatch,
    memory: usize,
) -> Result<(), Refusal> {
    let mut row = 0;
    while row < batch.rows() {
        row += intake.take_rows(&batch, row).await?;
        intake.between_steps(memory).await?;
    }
    Ok(())
}

pub(super) async fn arrow(
    intake: &mut Intake<'_>,
    source: &mut Source<'_, impl BodySource>,
) -> Result<(), Refusal> {
    let (mut stream, mut whole) = (ArrowStream::default(), source.take_whole());
    if whole.as_ref().is_some_and(|whole| intake.adopt(whole)) {
        return Ok(());
    }
    while let Some(message) = match &mut whole {
        Some(rest) => ArrowStream::split_message(rest)?,
        None => next_message(intake, source).await?.map(Bytes::from),
    } {
        let memory = stream.memory_for(&message)?;
        intake.between_steps(memory).await?;
        let batch;
        let read = move || (stream.read(message), stream);
        (batch, stream) = if memory <= INLINE_SIZE_MAX {
            read()
        } else {
            intake.room.shard.context.pool.run(read).await
        };
        if let Some(batch) = batch? {
            decode_batch(intake, batch, memory).await?;
        }
    }
    Ok(())
}

async fn next_message(
    intake: &mut Intake<'_>,
    source: &mut Source<'_, impl BodySource>,
) -> Result<Option<Vec<u8>>, Refusal> {
    let mut message = Vec::new();
    loop {
        let (known, size) = (message.len(), ArrowStream::message_size(&message)?);
        if size == known {
            return Ok(Some(message));
        }
        intake.between_steps(size).await?;
        // A large zeroed allocation costs nothing until the body arrives to fill it.
        let mut longer = vec![0; size];
        longer[..known].copy_from_slice(&message);
        message = longer;
        match known + source.fill(&mut message[known..]).await? {
            0 => return Ok(None),
            filled if filled < size => return Err(ArrowStream::cut_off().into()),
            _ => {}
        }
    }
}

/// Parquet has its index at the end, so the body is first put in a file without a name.
pub(super) async fn parquet(
    intake: &mut Intake<'_>,
    source: &mut Source<'_, impl BodySource>,
) -> Result<(), Refusal> {
    let context = intake.room.shard.context.clone();
    intake.between_steps(PARQUET_MEMORY).await?;
    let (mut piece, mut spool) = (vec![0; SPOOL_PIECE_SIZE], None);
    let opened = loop {
        let size = source.fill(&mut piece).await?;
        piece.truncate(size);
        if size < SPOOL_PIECE_SIZE && spool.is_none() {
            break context.pool.run(|| ParquetBatches::open(Bytes::from(piece))).await;
        }
        let folder = context.config.data_dir.clone();
        let append = move || {
            let mut file: File = spool.map_or_else(|| tempfile::tempfile_in(folder), Ok)?;
            file.write_all(&piece).map(|()| (file, piece))
        };
        let cannot_spool =
            |error: io::Error| Refusal::Unavailable(format!("cannot store the body: {error}"));
        let (file, returned) = context.pool.run(append).await.map_err(cannot_spool)?;
        if size < SPOOL_PIECE_SIZE {
            break context.pool.run(|| ParquetBatches::open(file)).await;
        }
        (spool, piece) = (Some(file), returned);
        intake.between_steps(PARQUET_MEMORY).await?;
    };
    let batches = opened?;
    check_body_size(batches.inflated_size)?;
    // The last job also drops the file, which would block the shard.
    let read_next = |mut batches: ParquetBatches| {
        context
            .pool
            .run(move || batches.next_batch().map(|next| next.map(|batch| (batch, batches))))
    };
    let (memory, mut next) = (batches.memory.max(PARQUET_MEMORY), read_next(batches));
    while let Some((batch, batches)) = next.await? {
        next = read_next(batches);
        decode_batch(intake, batch, memory).await?;
    }
    Ok(())
}
