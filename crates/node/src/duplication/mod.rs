//! The link between two sites: what crosses it, and the shards' work at either end.
//!
//! The coordinator decides what is shipped and when it is committed. See `coordinator/sites`.

mod connection;
mod duplicator;
mod inbox;
mod receiver;
mod requests;
mod settings;

pub(crate) use self::connection::Route;
pub(crate) use self::duplicator::{Batch, Duplicator, Mutation, ShippingCounters};
pub(crate) use self::inbox::Inboxes;
pub(crate) use self::receiver::receive;
pub(crate) use self::requests::{Letter, Receipt, pieces, resumption};
pub use self::settings::{DuplicationCommand, DuplicationSettings};
