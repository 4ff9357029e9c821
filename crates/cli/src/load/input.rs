//! A file to load, and the ways in which it may be wrapped.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, bail};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressStyle};
use millrace_decode::{Compression, Inflater};
use xxhash_rust::xxh3::Xxh3Default;

const BUFFER_SIZE: usize = 256 << 10;

/// Can be read many times: what comes through a pipe or out of an archive is put in a file first.
pub struct Input {
    /// For messages.
    pub name: String,
    /// The same whichever folder the command is run in.
    identity: Vec<u8>,
    file: File,
    compression: Option<Compression>,
    encoding: Option<&'static Encoding>,
}

fn spool(mut source: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut source, &mut file).map(|_| file)
}

fn start_of(source: impl Read, size: usize) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    source.take(size as u64).read_to_end(&mut start).map(|_| start)
}

fn unzip(file: File) -> anyhow::Result<File> {
    let mut archive = zip::ZipArchive::new(file)?;
    let names =
        (0..archive.len()).map(|index| Ok(archive.by_index_raw(index)?.name_raw().to_vec()));
    let names = names.collect::<anyhow::Result<Vec<_>>>()?;
    if names.iter().any(|name| name == b"[Content_Types].xml" || name == b"mimetype") {
        bail!("it is a spreadsheet or another office document; save it as CSV");
    }
    // macOS adds a folder of its own to every archive.
    let is_data =
        |&index: &usize| !names[index].ends_with(b"/") && !names[index].starts_with(b"__MACOSX/");
    match (0..names.len()).filter(is_data).collect::<Vec<_>>()[..] {
        [only] => Ok(spool(archive.by_index(only)?)?),
        ref others => bail!("the archive holds {} files; unpack it and name them", others.len()),
    }
}

impl Input {
    /// `-` is standard input.
    pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> anyhow::Result<Self> {
        let (name, identity, mut file) = if path == Path::new("-") {
            ("standard input".into(), Vec::new(), spool(io::stdin())?)
        } else {
            let file = File::open(path)?;
            let name = path.display().to_string();
            match file.metadata()?.is_file() {
                true => (name, path.canonicalize()?.into_os_string().into_encoded_bytes(), file),
                false => (name, Vec::new(), spool(file)?),
            }
        };
        let signature = |mut file: &File| file.rewind().and_then(|()| start_of(file, 8));
        match signature(&file)?[..] {
            [b'P', b'K', 3, 4, ..] => file = unzip(file)?,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => {
                bail!("xz is not supported; pipe it through xz -dc")
            }
            _ => {}
        }
        Ok(Self {
            name,
            identity,
            compression: Compression::of(&signature(&file)?),
            file,
            encoding,
        })
    }

    /// A bar that is drawn only on a terminal.
    pub fn progress_bar(&self, doing: &str) -> anyhow::Result<ProgressBar> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
        let bar = ProgressBar::new(self.file.metadata()?.len()).with_style(style);
        Ok(bar
            .with_message(format!("{doing} {}", self.name))
            .with_finish(indicatif::ProgressFinish::AndClear))
    }

    /// Its contents from the start, decompressed. Only the latest reader may be used.
    pub fn bytes(&self, progress: &ProgressBar) -> io::Result<Box<dyn Read + '_>> {
        (&self.file).rewind()?;
        let stored = BufReader::with_capacity(BUFFER_SIZE, progress.wrap_read(&self.file));
        Ok(match self.compression {
            Some(compression) => {
                Box::new(Inflating { stored, inflater: Inflater::new(compression) })
            }
            None => Box::new(stored),
        })
    }

    /// The same as UTF-8 without a byte order mark. If it is not what it is said to be, it stays
    /// as it is, and the node names the line.
    pub fn text(&self, progress: &ProgressBar) -> io::Result<impl BufRead + '_> {
        let mut builder = DecodeReaderBytesBuilder::new();
        let text = builder
            .encoding(self.encoding)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(self.bytes(progress)?);
        Ok(BufReader::with_capacity(BUFFER_SIZE, text))
    }

    pub fn first_bytes(&self, size: usize) -> io::Result<Vec<u8>> {
        start_of(self.bytes(&ProgressBar::hidden())?, size)
    }

    pub fn first_text(&self, size: usize) -> io::Result<Vec<u8>> {
        start_of(self.text(&ProgressBar::hidden())?, size)
    }

    /// Its contents in a file that can be read anywhere.
    pub fn seekable(&self) -> io::Result<File> {
        match self.compression {
            Some(_) => spool(self.bytes(&ProgressBar::hidden())?),
            None => self.file.try_clone(),
        }
    }

    /// The same for the same path, contents and `table`, so that a second run loads nothing twice.
    pub fn label(&self, table: &[u8]) -> anyhow::Result<String> {
        let mut hasher = Xxh3Default::new();
        [table, &self.identity, b"\0"].iter().for_each(|part| hasher.update(part));
        (&self.file).rewind()?;
        let mut stored = BufReader::with_capacity(
            BUFFER_SIZE,
            self.progress_bar("checking")?.wrap_read(&self.file),
        );
        while let bytes @ [_, ..] = stored.fill_buf().context("cannot read it")? {
            hasher.update(bytes);
            let count = bytes.len();
            stored.consume(count);
        }
        Ok(format!("load-{:032x}", hasher.digest128()))
    }
}

struct Inflating<R> {
    stored: R,
    inflater: Inflater,
}

impl<R: BufRead> Read for Inflating<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        while !output.is_empty() {
            let input = self.stored.fill_buf()?;
            let (is_at_end, (taken, made)) =
                (input.is_empty(), self.inflater.inflate(input, output)?);
            self.stored.consume(taken);
            if made > 0 || is_at_end {
                return Ok(made);
            }
        }
        Ok(0)
    }
}
