//! One socket, with the buffers on either side of it.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::time::Duration;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use millrace_core::SenderCredit;

use super::head::{Framing, HEADER_COUNT_MAX, Head, Rejection};
use super::login::Login;
use super::response::{Response, Status};
use crate::Config;
use crate::runtime::socket::{self, Stream, on_credit, patiently};
use crate::runtime::within;
use crate::shard::{Lease, Shard};

const BUFFER_SIZE: usize = 2048;
/// Room for a `columns` header that names thousands.
const HEAD_SIZE_MAX: usize = 128 << 10;

pub(super) struct Connection {
    stream: Stream,
    credit: SenderCredit,
    stall_time_max: Duration,
    input: Vec<u8>,
    start: usize,
    end: usize,
    output: Vec<u8>,
    /// Covers `input` while it is larger than the budget allows each connection.
    long_head: Option<Lease>,
}

enum Parsed<T> {
    Request(T, Framing),
    /// It is parsed again once these have been checked.
    NewCredentials(Vec<u8>),
    Partial,
}

impl Connection {
    pub fn new(stream: Stream, config: &Config) -> Self {
        Self {
            stream,
            credit: config.sender_credit(),
            stall_time_max: config.stall_time_max(),
            input: vec![0; BUFFER_SIZE],
            start: 0,
            end: 0,
            output: Vec::new(),
            long_head: None,
        }
    }

    /// Bytes that were received and not yet taken.
    pub fn buffered(&self) -> &[u8] {
        &self.input[self.start..self.end]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// Adds to the buffered bytes. Returns false if the client has closed its side.
    /// Only a client that is between requests may be silent for long.
    pub async fn receive(&mut self, is_idle: bool) -> io::Result<bool> {
        self.input.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.input.len() {
            self.input.resize(self.end * 2, 0);
        } else if self.end == 0 && self.input.len() > BUFFER_SIZE {
            (self.input, self.long_head) = (vec![0; BUFFER_SIZE], None);
        }
        let read = self.stream.read(&mut self.input[self.end..]);
        let count = match is_idle {
            true => read.await.inspect(|_| self.credit.restore())?,
            false => on_credit(&mut self.credit, read).await?,
        };
        self.end += count;
        Ok(count > 0)
    }

    /// Takes buffered bytes or, if there are none, reads from the socket without a copy.
    pub async fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.buffered().len().min(out.len());
        if count == 0 {
            return on_credit(&mut self.credit, self.stream.read(out)).await;
        }
        out[..count].copy_from_slice(&self.buffered()[..count]);
        self.consume(count);
        Ok(count)
    }

    /// Reads the next request's head and passes it to `interpret`. `None` if there is none.
    pub async fn read_head<T>(
        &mut self,
        shard: &Shard,
        login: &mut Login,
        interpret: impl Fn(&Head<'_>, &Login) -> T,
    ) -> io::Result<Option<Result<(T, Framing), Rejection>>> {
        login.forget_failure();
        loop {
            if let Some(membership) =
                shard.context.role.membership().filter(|_| self.end > self.start)
                && let Err(cause) = membership.await_current().await
            {
                return Ok(Some(Err((Status::Unavailable, cause.into()))));
            }
            match self.parse_head(login, &interpret) {
                Ok(Parsed::Request(request, framing)) => return Ok(Some(Ok((request, framing)))),
                Ok(Parsed::NewCredentials(credentials)) => {
                    *login = Box::pin(Login::attempt(shard, credentials)).await;
                    continue;
                }
                Ok(Parsed::Partial) => {}
                Err(rejection) => return Ok(Some(Err(rejection))),
            }
            if self.buffered().len() >= 2 * BUFFER_SIZE && self.long_head.is_none() {
                match Box::pin(shard.lease_for_no_table(HEAD_SIZE_MAX)).await {
                    Ok(memory) => self.long_head = Some(memory),
                    Err(refusal) => {
                        return Ok(Some(Err((Status::Unavailable, refusal.to_string()))));
                    }
                }
            }
            let has_more = match self.buffered() {
                [] => within(shard.context.config.idle_time_max(), self.receive(true)).await,
                _ => Some(self.receive(false).await),
            };
            if has_more.transpose()? != Some(true) {
                return Ok(None);
            }
        }
    }

    fn parse_head<T>(
        &mut self,
        login: &Login,
        interpret: impl Fn(&Head<'_>, &Login) -> T,
    ) -> Result<Parsed<T>, Rejection> {
        if self.buffered().is_empty() {
            return Ok(Parsed::Partial);
        }
        let mut headers = [const { MaybeUninit::uninit() }; HEADER_COUNT_MAX];
        let mut request = httparse::Request::new(&mut []);
        let too_large = || {
            let limits =
                format!("{HEADER_COUNT_MAX} headers and {} KiB of them", HEAD_SIZE_MAX >> 10);
            Err((Status::HeadTooLarge, format!("a request has at most {limits}")))
        };
        let size = match request.parse_with_uninit_headers(self.buffered(), &mut headers) {
            Ok(httparse::Status::Complete(size)) => size,
            Ok(httparse::Status::Partial) if self.buffered().len() < HEAD_SIZE_MAX => {
                return Ok(Parsed::Partial);
            }
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                return too_large();
            }
            Err(error) => return Err((Status::BadRequest, format!("malformed HTTP: {error}"))),
        };
        let head = Head::new(&request);
        let framing = head.framing(request.version == Some(0))?;
        if let Some(credentials) = login.news_in(&head) {
            return Ok(Parsed::NewCredentials(credentials));
        }
        let interpreted = interpret(&head, login);
        self.consume(size);
        Ok(Parsed::Request(interpreted, framing))
    }

    pub async fn send_continue(&mut self) -> io::Result<()> {
        patiently(self.stall_time_max, self.write(b"HTTP/1.1 100 Continue\r\n\r\n")).await
    }

    /// For a request that is passed on, whose receiver may make it wait for as long as it likes.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        write_out(&mut self.stream, bytes).await
    }

    pub async fn send(
        &mut self,
        response: &Response,
        request: &Framing,
        goes_on: bool,
    ) -> io::Result<()> {
        self.output.clear();
        self.output.shrink_to(BUFFER_SIZE);
        response.write(&mut self.output, request, goes_on);
        patiently(self.stall_time_max, write_out(&mut self.stream, &self.output)).await
    }

    pub async fn send_and_close(&mut self, response: &Response) -> io::Result<()> {
        self.send(response, &Framing::default(), false).await?;
        self.linger().await
    }

    pub async fn end_writing(&mut self) -> io::Result<()> {
        patiently(self.stall_time_max, self.stream.close()).await
    }

    /// Between requests to another node: whether it has ended.
    pub async fn is_spoilt(&mut self) -> bool {
        self.stream.is_spoilt().await
    }

    /// Where this client reaches a node that listens on `address`, which may stand for many.
    pub fn own_address(&self, address: SocketAddr) -> SocketAddr {
        let specific =
            address.ip().is_unspecified().then(|| self.stream.socket().local_addr().ok());
        specific.flatten().unwrap_or(address)
    }

    pub async fn linger(&mut self) -> io::Result<()> {
        self.end_writing().await?;
        socket::linger(&mut self.stream).await
    }
}

async fn write_out(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
