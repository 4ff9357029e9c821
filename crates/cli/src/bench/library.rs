//! Writes and transactions through `millrace-client`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::ensure;
use futures_lite::FutureExt;
use futures_lite::future::{BoxedLocal, block_on};
use millrace_client::{Ack, Client, ClientOptions, Error, Rows, Written};

use super::audit::Fingerprint;
use super::drive::{Answer, Driver};
use super::events::Upserts;

/// Where each request's rows come from.
pub enum Source {
    /// In turn, again and again.
    Made(Vec<Rows>),
    Upserts(Upserts),
}

#[derive(Clone, Copy)]
pub enum Call {
    Write(Ack),
    /// Begin, write, prepare and commit. Each connection has one at a time.
    Transaction,
}

impl Call {
    async fn make(self, client: Client, table: Arc<str>, rows: Rows) -> Result<Written, Error> {
        if let Self::Write(ack) = self {
            return client.write(&table, rows, ack).await;
        }
        let transaction = client.begin().await?;
        transaction.write(&table, rows).await?;
        transaction.prepare().await?;
        transaction.commit(Ack::Durable).await
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

type InFlight = VecDeque<BoxedLocal<Result<Written, Error>>>;

pub struct Calls {
    connections: Vec<(Client, InFlight)>,
    tables: Vec<Arc<str>>,
    call: Call,
    source: Source,
    sent: usize,
    waker: Waker,
}

impl Calls {
    pub fn connect(
        (address, options): (&str, &ClientOptions),
        connections: usize,
        tables: &[String],
        (call, source): (Call, Source),
    ) -> anyhow::Result<Self> {
        let mut options = options.clone();
        // The run alone is to limit what is in flight.
        options.buffer_size = usize::MAX;
        let connect =
            |_| Ok((block_on(Client::connect_with(address, options.clone()))?, InFlight::new()));
        Ok(Self {
            connections: (0..connections).map(connect).collect::<anyhow::Result<_>>()?,
            tables: tables.iter().map(|name| name.as_str().into()).collect(),
            call,
            source,
            sent: 0,
            waker: Arc::new(Unpark(thread::current())).into(),
        })
    }
}

impl Driver for Calls {
    fn send(&mut self, connection: usize) -> anyhow::Result<()> {
        let rows = match &mut self.source {
            Source::Made(all) => all[self.sent % all.len()].clone(),
            Source::Upserts(upserts) => Rows::arrow(&upserts.next_batch()?)?,
        };
        let (client, in_flight) = &mut self.connections[connection];
        let table = self.tables[self.sent % self.tables.len()].clone();
        let mut call = self.call.make(client.clone(), table, rows).boxed_local();
        self.sent += 1;
        // The first poll sends it.
        if let Poll::Ready(outcome) = call.poll(&mut Context::from_waker(&self.waker)) {
            call = std::future::ready(outcome).boxed_local();
            self.waker.wake_by_ref();
        }
        in_flight.push_back(call);
        Ok(())
    }

    fn receive(
        &mut self,
        patience: Duration,
        answers: &mut Vec<(usize, Answer)>,
    ) -> anyhow::Result<()> {
        thread::park_timeout(patience);
        for (connection, (_, in_flight)) in self.connections.iter_mut().enumerate() {
            while let Some(oldest) = in_flight.front_mut()
                && let Poll::Ready(written) = oldest.poll(&mut Context::from_waker(&self.waker))?
            {
                let delay = written.unpublished_because;
                ensure!(
                    delay.is_none(),
                    "the table does not publish: {}",
                    delay.unwrap_or_default()
                );
                in_flight.pop_front();
                answers.push((connection, Answer::Acknowledged));
            }
        }
        Ok(())
    }

    fn distinct_keys(&self) -> Option<Fingerprint> {
        match &self.source {
            Source::Made(_) => None,
            Source::Upserts(upserts) => Some(Fingerprint::of(upserts.distinct_keys())),
        }
    }
}
