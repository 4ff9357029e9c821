//! The asynchronous client.

use std::net::TcpStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::thread::JoinHandle;

use futures_channel::oneshot;
use millrace_core::{TxnId, TxnState, lock};
use millrace_protocol::{Ack, Done, Step};
use millrace_tls::Duplex;
use serde::Deserialize;

use crate::connection::{Connector, Dialer, connect_tcp};
use crate::pipeline::{Answer, Ask, Pipeline, closed};
use crate::renewer::Renewer;
use crate::rows::Payload;
use crate::{ClientOptions, Error, Rows, Transaction};

/// One writer's connection to a node. Clones share it.
///
/// Dropping the last clone waits up to ten seconds for writes that are still unanswered. Call
/// [`Client::flush`] first to learn how they fared.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub pipeline: Arc<Pipeline>,
    pub renewer: Arc<Renewer>,
    sending: Option<JoinHandle<()>>,
    /// Started with the first transaction.
    renewing: Mutex<Option<JoinHandle<()>>>,
}

/// Rows are durable, and will become visible exactly once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The rows for the table.
    pub rows: u64,
    /// Bad rows that went to the table's dead-letter table.
    pub rows_filtered: u64,
    /// They had been loaded before this answer, which therefore does not count them.
    pub is_repeat: bool,
    /// Why they are not visible yet, although [`Ack::Visible`] was asked for. Do not send them
    /// again.
    pub unpublished_because: Option<String>,
}

/// What SQL statements answered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct SqlOutput {
    /// Of the last `SHOW`.
    pub columns: Vec<String>,
    /// Its rows.
    pub rows: Vec<Vec<Option<String>>>,
    /// Remarks, such as on a clause that has no effect.
    pub notes: Vec<String>,
}

fn spawn(run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Error> {
    let thread = std::thread::Builder::new().name("millrace-client".into()).spawn(run);
    thread.map_err(|error| Error::Unavailable(format!("cannot start a thread: {error}")))
}

impl Client {
    /// Connects to a node's native port, such as `127.0.0.1:8060`. It fails at once if it cannot;
    /// later connections are retried.
    pub async fn connect(address: &str) -> Result<Self, Error> {
        Self::connect_with(address, ClientOptions::default()).await
    }

    /// The same, with settings.
    pub async fn connect_with(address: &str, options: ClientOptions) -> Result<Self, Error> {
        let (address, (report, contact)) = (address.to_owned(), oneshot::channel());
        let authority = options.tls_ca.as_deref();
        let tls =
            (options.tls || authority.is_some()).then(|| millrace_tls::client_config(authority));
        let tls = tls.transpose().map_err(Error::invalid)?;
        let connector = move || connect_tcp(&address, tls.clone());
        let client = Self::start(options, Arc::new(connector), Some(report))?;
        contact.await.unwrap_or_else(|_| Err(closed())).map(|()| client)
    }

    /// A client that gets each of its sockets from `connector`, the first at its first call.
    /// It does not use TLS.
    pub fn with_connector(
        options: ClientOptions,
        connector: impl Fn() -> Result<TcpStream, Error> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::start(options, Arc::new(move || connector().map(Duplex::plain)), None)
    }

    fn start(
        options: ClientOptions,
        connector: Arc<Connector>,
        first_contact: Option<oneshot::Sender<Result<(), Error>>>,
    ) -> Result<Self, Error> {
        let dialer = || Dialer::new(connector.clone(), options.clone());
        let pipeline = Arc::new(Pipeline::new(dialer(), &options));
        let running = pipeline.clone();
        let sending = Some(spawn(move || running.run(first_contact))?);
        let renewer = Arc::new(Renewer::new(dialer()));
        Ok(Self(Arc::new(Inner { pipeline, renewer, sending, renewing: Mutex::default() })))
    }

    /// Loads rows into `database.table`: all of them, in one version of the table, or none.
    pub async fn write(&self, table: &str, rows: Rows, ack: Ack) -> Result<Written, Error> {
        self.send(table, rows, ack).await?.await
    }

    /// Starts a [`Self::write`], waiting only for room in the client's buffer. Writes take effect
    /// in the order in which they were started, and the refusal of one affects no other.
    pub async fn send(&self, table: &str, rows: Rows, ack: Ack) -> Result<Pending, Error> {
        let ask = match rows.into_one_payload() {
            Ok(payload) => (Ask::Write { table: table.into(), ack, txn: None }, payload),
            Err(rows) => return Box::pin(self.send_as_transaction(table, rows, ack)).await,
        };
        Ok(Pending::new(self, self.0.pipeline.submit(ask.0, ask.1).await?))
    }

    /// For rows that are too many for one frame.
    async fn send_as_transaction(
        &self,
        table: &str,
        rows: Rows,
        ack: Ack,
    ) -> Result<Pending, Error> {
        let transaction = self.begin().await?;
        if let Err(error) = transaction.write(table, rows).await {
            let _ = transaction.abort().await;
            return Err(error);
        }
        // Awaited here, since a commit that is retried takes a later place in the order.
        let (reply, answer) = oneshot::channel();
        let _ =
            reply.send(transaction.decide(Step::Commit, ack).await.map(|done| (done, Vec::new())));
        Ok(Pending::new(self, answer))
    }

    /// Waits for the answers to all earlier calls. Returns the first failure, since the last
    /// flush, of a write whose [`Pending`] was dropped.
    pub async fn flush(&self) -> Result<(), Error> {
        self.0.pipeline.flush().await
    }

    /// Runs statements such as `CREATE TABLE`. If one fails, those before it stand. They are not
    /// resent after a lost connection.
    pub async fn sql(&self, statements: &str) -> Result<SqlOutput, Error> {
        let (_, json) = self.0.pipeline.call(Ask::Sql, Payload::text(statements)?).await?;
        serde_json::from_slice(&json).map_err(|error| Error::OutcomeUnknown(error.to_string()))
    }

    /// Begins a transaction, which the client keeps alive for as long as the handle exists.
    pub async fn begin(&self) -> Result<Transaction, Error> {
        self.open_transaction(Ask::Begin).await
    }

    /// Takes over a transaction by its id, in whatever state it is, from any client.
    pub async fn attach(&self, txn: TxnId) -> Result<Transaction, Error> {
        self.open_transaction(Ask::Advance { txn, step: Step::Attach, ack: Ack::Durable }).await
    }

    async fn open_transaction(&self, ask: Ask) -> Result<Transaction, Error> {
        if let renewing @ None = &mut *lock(&self.0.renewing) {
            let renewer = self.0.renewer.clone();
            *renewing = Some(spawn(move || renewer.run())?);
        }
        let (done, _) = self.0.pipeline.call(ask, Payload::none()).await?;
        let txn = done.txn.ok_or_else(|| Error::unreachable("it named no transaction"))?;
        Ok(Transaction::new(self.clone(), txn, done.state == TxnState::Open))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.pipeline.close();
        self.renewer.close();
        // A waker may drop the last handle on one of those very threads.
        let is_own_thread = std::thread::current().name() == Some("millrace-client");
        for thread in self.sending.take().into_iter().chain(lock(&self.renewing).take()) {
            if !is_own_thread {
                let _ = thread.join();
            }
        }
    }
}

impl Written {
    pub(crate) fn of(Done { rows, rows_filtered, is_repeat, state, .. }: Done) -> Self {
        let unpublished_because =
            if let TxnState::Stalled(reason) = state { Some(reason) } else { None };
        Self { rows, rows_filtered, is_repeat, unpublished_because }
    }
}

/// A write that is under way. It goes on if this is dropped, and [`Client::flush`] or its
/// transaction's commit then reports its failure.
pub struct Pending {
    client: Client,
    answer: oneshot::Receiver<Answer>,
    /// The earlier frames of a write that took several.
    pub(crate) before: Written,
    pub(crate) is_in_transaction: bool,
}

impl Pending {
    pub(crate) fn new(client: &Client, answer: oneshot::Receiver<Answer>) -> Self {
        Self {
            client: client.clone(),
            answer,
            before: Written::default(),
            is_in_transaction: false,
        }
    }

    /// Blocks until the write is answered.
    pub fn wait(self) -> Result<Written, Error> {
        futures_lite::future::block_on(self)
    }
}

impl Future for Pending {
    type Output = Result<Written, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(Pin::new(&mut self.answer).poll(context));
        let last = Written::of(answer.unwrap_or_else(|_| Err(closed()))?.0);
        let Written { rows, rows_filtered, is_repeat, .. } = self.before;
        Poll::Ready(Ok(Written {
            rows: rows + last.rows,
            rows_filtered: rows_filtered + last.rows_filtered,
            is_repeat: is_repeat || last.is_repeat,
            ..last
        }))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.answer.close();
        if let (Ok(Some(Err(error))), false) = (self.answer.try_recv(), self.is_in_transaction) {
            self.client.0.pipeline.note_unheard(error);
        }
    }
}
