//! The same calls for programs without an async runtime. Each blocks its thread.

use futures_lite::future::block_on;

use crate::{
    Ack, ClientOptions, Error, Pending, Rows, SqlOutput, TransactionState, TxnId, Written,
};

/// See [`crate::Client`].
#[derive(Clone)]
pub struct Client(crate::Client);

/// See [`crate::Transaction`].
pub struct Transaction(crate::Transaction);

impl From<crate::Client> for Client {
    fn from(client: crate::Client) -> Self {
        Self(client)
    }
}

impl Client {
    /// See [`crate::Client::connect`].
    pub fn connect(address: &str) -> Result<Self, Error> {
        block_on(crate::Client::connect(address)).map(Self)
    }

    /// See [`crate::Client::connect_with`].
    pub fn connect_with(address: &str, options: ClientOptions) -> Result<Self, Error> {
        block_on(crate::Client::connect_with(address, options)).map(Self)
    }

    /// See [`crate::Client::write`].
    pub fn write(&self, table: &str, rows: Rows, ack: Ack) -> Result<Written, Error> {
        block_on(self.0.write(table, rows, ack))
    }

    /// See [`crate::Client::send`], and [`Pending::wait`] for the answer.
    pub fn send(&self, table: &str, rows: Rows, ack: Ack) -> Result<Pending, Error> {
        block_on(self.0.send(table, rows, ack))
    }

    /// See [`crate::Client::flush`].
    pub fn flush(&self) -> Result<(), Error> {
        block_on(self.0.flush())
    }

    /// See [`crate::Client::sql`].
    pub fn sql(&self, statements: &str) -> Result<SqlOutput, Error> {
        block_on(self.0.sql(statements))
    }

    /// See [`crate::Client::begin`].
    pub fn begin(&self) -> Result<Transaction, Error> {
        block_on(self.0.begin()).map(Transaction)
    }

    /// See [`crate::Client::attach`].
    pub fn attach(&self, txn: TxnId) -> Result<Transaction, Error> {
        block_on(self.0.attach(txn)).map(Transaction)
    }
}

impl Transaction {
    /// See [`crate::Transaction::id`].
    pub fn id(&self) -> TxnId {
        self.0.id()
    }

    /// See [`crate::Transaction::write`].
    pub fn write(&self, table: &str, rows: Rows) -> Result<Written, Error> {
        block_on(self.0.write(table, rows))
    }

    /// See [`crate::Transaction::send`].
    pub fn send(&self, table: &str, rows: Rows) -> Result<Pending, Error> {
        block_on(self.0.send(table, rows))
    }

    /// See [`crate::Transaction::prepare`].
    pub fn prepare(&self) -> Result<(), Error> {
        block_on(self.0.prepare())
    }

    /// See [`crate::Transaction::commit`].
    pub fn commit(&self, ack: Ack) -> Result<Written, Error> {
        block_on(self.0.commit(ack))
    }

    /// See [`crate::Transaction::abort`].
    pub fn abort(&self) -> Result<(), Error> {
        block_on(self.0.abort())
    }

    /// See [`crate::Transaction::state`].
    pub fn state(&self) -> Result<TransactionState, Error> {
        block_on(self.0.state())
    }
}
