//! Connections that deliver late and in pieces, break, fall silent, and are heard twice.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::{AsyncRead, AsyncWrite, AsyncWriteExt};
use millrace_core::lock;

use super::disk::is_on;
use super::scheduler::{count, current_site, draw, draw_delay, elapsed, one_in, sleep, wake_at};

const DELAY_MAX: Duration = Duration::from_millis(10);
const STORMY_DELAY_MAX: Duration = Duration::from_secs(1);

/// Its site, and what takes its connections.
type Listener = (usize, Rc<dyn Fn(TcpStream)>);
/// An address, and all that was sent there on one connection.
type Recording = (SocketAddr, Vec<Vec<u8>>);

thread_local! {
    static LISTENERS: RefCell<BTreeMap<SocketAddr, Listener>> = RefCell::default();
    static RECORDINGS: RefCell<Vec<Arc<Mutex<Recording>>>> = RefCell::default();
    pub(super) static IS_STORMY: Cell<bool> = const { Cell::new(false) };
}

/// One direction.
#[derive(Default)]
struct Pipe {
    /// Each with its time of arrival.
    pieces: VecDeque<(Duration, VecDeque<u8>)>,
    is_closed: bool,
    /// Nothing more gets through, not even the end.
    is_silent: bool,
    reader: Option<Waker>,
}

struct End {
    site: Option<usize>,
    inbound: Arc<Mutex<Pipe>>,
    outbound: Arc<Mutex<Pipe>>,
    recording: Option<Arc<Mutex<Recording>>>,
}

pub(crate) struct TcpStream(Arc<End>);

pub(super) fn reset() {
    LISTENERS.take();
    RECORDINGS.take();
    IS_STORMY.take();
}

pub(super) fn listen(address: SocketAddr, site: usize, take: impl Fn(TcpStream) + 'static) {
    LISTENERS.with_borrow_mut(|all| all.insert(address, (site, Rc::new(take))));
}

pub(super) fn stop_listening(site: usize) {
    drop(
        LISTENERS
            .with_borrow_mut(|all| Vec::from_iter(all.extract_if(.., |_, each| each.0 == site))),
    );
}

/// For a node, which must bear hearing all of another's requests twice.
pub(crate) async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    dial(address, true).await
}

pub(super) async fn dial(address: SocketAddr, may_repeat: bool) -> io::Result<TcpStream> {
    sleep(draw_delay(DELAY_MAX)).await;
    let listener = LISTENERS.with_borrow(|all| all.get(&address).cloned());
    let (site, take) = listener.ok_or(ErrorKind::ConnectionRefused)?;
    let (there, back) = (Arc::<Mutex<Pipe>>::default(), Arc::<Mutex<Pipe>>::default());
    let recording = may_repeat.then(|| Arc::new(Mutex::new((address, Vec::new()))));
    RECORDINGS.with_borrow_mut(|all| all.extend(recording.clone()));
    let (inbound, outbound) = (there.clone(), back.clone());
    take(TcpStream(End { site: Some(site), inbound, outbound, recording: None }.into()));
    Ok(TcpStream(End { site: current_site(), inbound: back, outbound: there, recording }.into()))
}

/// Sends again all that an earlier connection has, as a proxy that retries would.
pub(super) async fn repeat_a_connection() {
    let pick = |all: &Vec<_>| all.get(draw(0..all.len() as u64 + 1) as usize).cloned();
    let Some(recording) = RECORDINGS.with_borrow(pick) else { return };
    let (address, messages) = lock(&recording).clone();
    let Ok(mut stream) = dial(address, false).await else { return };
    for message in messages {
        count("repeated messages", 1);
        let _ = stream.write_all(&message).await;
        sleep(draw_delay(10 * DELAY_MAX)).await;
    }
}

impl Pipe {
    fn close(&mut self) {
        self.is_closed |= !self.is_silent;
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for End {
    fn drop(&mut self) {
        lock(&self.outbound).close();
    }
}

impl TcpStream {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.clone()))
    }

    pub async fn peek(&self, _: &mut [u8]) -> io::Result<usize> {
        unreachable!("no simulated node has TLS")
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        unreachable!("none listens on all addresses")
    }

    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        lock(&self.0.outbound).close();
        if how == Shutdown::Both {
            let mut inbound = lock(&self.0.inbound);
            *inbound = Pipe { reader: inbound.reader.take(), ..Pipe::default() };
            inbound.close();
        }
        Ok(())
    }
}

impl AsyncRead for TcpStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let pipe = &mut *lock(&self.0.inbound);
        match pipe.pieces.front_mut() {
            Some((arrival, bytes)) if *arrival <= elapsed() => {
                let size =
                    if one_in(8) { draw(1..out.len() as u64 + 1) as usize } else { out.len() };
                let count = bytes.read(&mut out[..size]);
                if bytes.is_empty() {
                    pipe.pieces.pop_front();
                }
                return Poll::Ready(count);
            }
            Some((arrival, _)) => wake_at(*arrival, context.waker().clone()),
            None if pipe.is_closed => return Poll::Ready(Ok(0)),
            None => {}
        }
        pipe.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let (End { site, inbound, outbound, recording }, is_stormy) = (&*self.0, IS_STORMY.get());
        let mut pipe = lock(outbound);
        if pipe.is_closed || !site.is_none_or(is_on) {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let size =
            if one_in(8) { draw(0..bytes.len() as u64).max(1) as usize } else { bytes.len() };
        recording.iter().for_each(|recording| lock(recording).1.push(bytes[..size].into()));
        if is_stormy && one_in(8) {
            count("lost messages", 1);
            // What follows a loss is lost too, or the stream would have a hole.
            pipe.is_silent |= one_in(4);
            if !pipe.is_silent {
                pipe.close();
                lock(inbound).close();
            }
        } else if !pipe.is_silent {
            let is_late = is_stormy && one_in(4);
            count("delayed messages", is_late.into());
            let arrival =
                elapsed() + draw_delay(if is_late { STORMY_DELAY_MAX } else { DELAY_MAX });
            pipe.pieces.push_back((arrival, bytes[..size].to_vec().into()));
            pipe.reader.take().into_iter().for_each(Waker::wake);
        } else {
            count("lost messages", 1);
        }
        Poll::Ready(Ok(size))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        lock(&self.0.outbound).close();
        Poll::Ready(Ok(()))
    }
}
