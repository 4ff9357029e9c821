//! Events that may yet be rolled back: those after a savepoint, and those of an XA transaction.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

use crate::definition::is_same_name;
use crate::error::Result;

const MEMORY_MAX: usize = 1 << 20;

pub(super) struct Held {
    /// Each as its code, its size and its data.
    events: SpooledTempFile,
    savepoints: Vec<(String, u64)>,
}

impl Held {
    pub fn new(folder: &Path) -> Self {
        Self { events: tempfile::spooled_tempfile_in(MEMORY_MAX, folder), savepoints: Vec::new() }
    }

    pub fn push(&mut self, code: u8, data: &[u8]) -> io::Result<()> {
        self.events.write_all(&[&[code][..], &(data.len() as u32).to_le_bytes(), data].concat())
    }

    pub fn save(&mut self, name: String) -> io::Result<()> {
        self.events.stream_position().map(|size| self.savepoints.push((name, size)))
    }

    /// False if there is no such savepoint.
    pub fn roll_back_to(&mut self, name: &str) -> io::Result<bool> {
        let Some(place) = self.savepoints.iter().rposition(|(each, _)| is_same_name(each, name))
        else {
            return Ok(false);
        };
        self.savepoints.truncate(place + 1);
        let size = self.events.seek(SeekFrom::Start(self.savepoints[place].1))?;
        self.events.set_len(size).map(|()| true)
    }

    pub fn replay(mut self, mut visit: impl FnMut(u8, &[u8]) -> Result<()>) -> Result<()> {
        self.events.rewind()?;
        let (mut events, mut header, mut data) = (BufReader::new(self.events), [0; 5], Vec::new());
        while !events.fill_buf()?.is_empty() {
            events.read_exact(&mut header)?;
            let [code, size @ ..] = header;
            data.resize(u32::from_le_bytes(size) as usize, 0);
            events.read_exact(&mut data)?;
            visit(code, &data)?;
        }
        Ok(())
    }
}
