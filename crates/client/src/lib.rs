//! A client of Millrace's native protocol.
//!
//! Its futures run on any runtime, and [`blocking`] needs none: a few threads of its own do the
//! I/O. They send writes in batches, reconnect, and resend what was not answered. Each write is
//! loaded once, and in the order of the calls. `docs/client.md` has examples.

pub mod blocking;
mod client;
mod connection;
mod error;
mod options;
mod pipeline;
mod queue;
mod renewer;
mod rows;
mod transaction;

pub use arrow_array;
pub use client::{Client, Pending, SqlOutput, Written};
pub use error::Error;
pub use millrace_core::TxnId;
pub use millrace_protocol::Ack;
pub use options::ClientOptions;
pub use rows::Rows;
pub use transaction::{Transaction, TransactionState};
