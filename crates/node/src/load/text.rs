//! Reads CSV and JSON through a window that slides over the body.

use millrace_decode::ROW_SIZE_MAX;

use super::intake::{Intake, Room};
use super::source::Source;
use super::{BodySource, Progress, Refusal};

/// With the columns that it decodes to, a window of this size stays in the core's cache.
const WINDOW_SIZE: usize = 256 << 10;

/// Bytes that have been read but not yet decoded.
struct Window {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The body has no more to read.
    is_last: bool,
}

impl Window {
    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Reads until the window is full or the body ends.
    ///
    /// A record that fills half of the window doubles it. So however slowly a long record arrives,
    /// it is scanned only a few times.
    async fn fill(&mut self, source: &mut Source<'_, impl BodySource>) -> Result<(), Refusal> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let is_small_for_body = source.bytes_read > 0 && self.buffer.len() < WINDOW_SIZE;
        if self.end * 2 > self.buffer.len() || is_small_for_body {
            // Room for the longest record and the delimiter that shows it to have ended.
            self.buffer.resize((self.buffer.len() * 2).min(ROW_SIZE_MAX + 128), 0);
        }
        self.end += source.fill(&mut self.buffer[self.end..]).await?;
        self.is_last = self.end < self.buffer.len();
        Ok(())
    }
}

pub(super) async fn decode<'a>(
    room: Room<'a>,
    source: &mut Source<'_, impl BodySource>,
    progress: &'a mut Progress,
) -> Result<Intake<'a>, Refusal> {
    // One spare byte lets the first fill see the end of a small body.
    let mut window = Window {
        buffer: vec![0; (room.expected_size + 1).min(WINDOW_SIZE)],
        start: 0,
        end: 0,
        is_last: false,
    };
    // A decoder is taken only now, so that requests which wait for their bodies need none.
    window.fill(source).await?;
    let mut intake = Intake::new(room, progress)?;
    loop {
        let taken = intake.step(|decoder| decoder.decode(window.unread(), window.is_last))?;
        window.start += taken;
        if window.is_last && window.unread().is_empty() {
            return Ok(intake);
        }
        Box::pin(intake.between_steps(window.buffer.len())).await?;
        // A rest that is mostly one unfinished record is not worth a step of its own.
        if !window.is_last && (taken == 0 || window.unread().len() < window.buffer.len() / 4) {
            window.fill(source).await?;
        }
    }
}
