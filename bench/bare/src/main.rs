//! The ceiling for small durable writes: an HTTP server on one glommio executor that appends each
//! body to a file with group commit, and answers. It checks, decodes and publishes nothing.
//!
//! Usage: `bare-server ADDRESS FILE`

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::future::poll_fn;
use std::io::Write;
use std::rc::Rc;
use std::task::{Poll, Waker};

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use glommio::io::{DmaFile, OpenOptions};
use glommio::net::{TcpListener, TcpStream};
use glommio::{LocalExecutor, spawn_local};

const BLOCK_SIZE: usize = 4096;
/// Written once in advance and then over and over, so that no sync waits for the journal.
const FILE_SIZE: usize = 64 << 20;
const REPLY: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 20\r\n\r\n{\"Status\":\"Success\"}";

type Outcome = Result<(), Box<dyn Error>>;

#[derive(Default)]
struct Log {
    group: RefCell<Vec<u8>>,
    waiting: RefCell<Vec<Waker>>,
    writer: Cell<Option<Waker>>,
    groups_taken: Cell<u64>,
    groups_synced: Cell<u64>,
}

impl Log {
    async fn append(&self, body: &[u8]) {
        self.group.borrow_mut().extend_from_slice(body);
        let group = self.groups_taken.get();
        self.writer.take().into_iter().for_each(Waker::wake);
        poll_fn(|context| {
            if self.groups_synced.get() > group {
                return Poll::Ready(());
            }
            self.waiting.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    async fn write_groups(&self, file: DmaFile) -> Outcome {
        let mut offset = 0;
        loop {
            poll_fn(|context| {
                self.writer.set(Some(context.waker().clone()));
                if self.group.borrow().is_empty() { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
            self.writer.take();
            let (mut group, waiting) = (self.group.take(), self.waiting.take());
            self.groups_taken.update(|count| count + 1);
            group.resize(group.len().next_multiple_of(BLOCK_SIZE), 0);
            let mut buffer = file.alloc_dma_buffer(group.len());
            buffer.as_bytes_mut().copy_from_slice(&group);
            offset += file.write_at(buffer, offset as u64).await?;
            offset = if offset < FILE_SIZE / 2 { offset } else { 0 };
            self.groups_synced.update(|count| count + 1);
            waiting.into_iter().for_each(Waker::wake);
        }
    }
}

/// Where the body of the request at the start of `input` lies, once its head is there.
fn body_range(input: &[u8]) -> Result<Option<std::ops::Range<usize>>, Box<dyn Error>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(start) = request.parse(input)? else { return Ok(None) };
    let length =
        request.headers.iter().find(|each| each.name.eq_ignore_ascii_case("content-length"));
    let length: usize = str::from_utf8(length.ok_or("no Content-Length")?.value)?.parse()?;
    Ok(Some(start..start + length))
}

async fn serve(mut stream: TcpStream, log: &Log) -> Outcome {
    stream.set_nodelay(true)?;
    let (mut input, mut filled) = (vec![0; BLOCK_SIZE], 0);
    while let count @ 1.. = stream.read(&mut input[filled..]).await? {
        filled += count;
        if let Some(body) = body_range(&input[..filled])?.filter(|body| body.end <= filled) {
            log.append(&input[body]).await;
            stream.write_all(REPLY).await?;
            filled = 0;
        }
    }
    Ok(())
}

fn main() -> Outcome {
    let [_, address, path] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: bare-server ADDRESS FILE".into());
    };
    let mut zeroed = std::fs::File::create(path)?;
    zeroed.write_all(&vec![0; FILE_SIZE])?;
    zeroed.sync_all()?;
    rustix::fs::fadvise(&zeroed, 0, None, rustix::fs::Advice::DontNeed)?;
    LocalExecutor::default().run(async {
        let (log, listener) = (Rc::new(Log::default()), TcpListener::bind(address)?);
        let syncs_data = rustix::fs::OFlags::DSYNC.bits() as i32;
        let file = OpenOptions::new().write(true).custom_flags(syncs_data).dma_open(path).await?;
        let accept = async {
            loop {
                let (stream, log) = (listener.accept().await?, log.clone());
                spawn_local(async move { drop(serve(stream, &log).await) }).detach();
            }
        };
        futures_lite::future::or(log.write_groups(file), accept).await
    })
}
