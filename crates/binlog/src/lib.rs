//! Copies MySQL and MariaDB tables and then follows their binary log.
//!
//! A [`Replica`] is a thread that reads one server and gives batches to a [`Destination`]. Each
//! table stores its own position and source definition with its rows, so a reconnect and a restart
//! are the same thing: read from the oldest position, and let each table skip what it has.

mod alteration;
mod applier;
mod changes;
mod control;
mod copy;
mod definition;
mod destination;
mod error;
mod event;
#[cfg(fuzzing)]
pub mod fuzzing;
mod layout;
mod position;
mod replica;
mod row_writer;
mod settings;
mod source;
mod sql;
mod status;
mod value;
mod wire;

pub use destination::{Destination, DestinationError, StoredTable, Update};
pub use error::Error;
pub use replica::{Replica, check_source, order_copies};
pub use settings::{Filter, Password, Settings, Tls};
pub use status::{CopyStatus, State, Status};
