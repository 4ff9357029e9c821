//! What nodes and their leader say to each other, besides the states of offers.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use millrace_core::{NodeId, TableId, TxnId};
use millrace_schema::{Column, Table};
use millrace_table::Offer;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::catalog::Entry;
use crate::entries::Kind;

/// Each is answered with what its comment says, or with nothing but its success.
#[derive(Serialize, Deserialize)]
pub(crate) enum ToLeader {
    /// Names and JSON of the databases and tables, for a node that is starting.
    Catalog,
    /// A [`View`], once the node has taken the whole catalog.
    Join(Report),
    /// A [`View`].
    Beat(Report),
    /// The node has published all its writes, and stops.
    Leave,
    /// Not answered. Its state is pushed.
    Offer(TableId, TxnId, Offer),
    /// Not answered. The node has nothing for the table's round.
    Pass(TableId),
    /// The table with the columns, from the owner.
    AddColumns(Arc<Table>, Vec<Column>),
    /// Refused unless the node is the owner, by the appointment with this number.
    AsOwner(u64, OwnerRequest),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum OwnerRequest {
    /// Names and JSON.
    Read(Kind),
    /// A change to the catalog is answered once every node that is present has it.
    Write(Kind, String, Option<String>),
    /// Answered once every node that is present has published what it has for the table.
    Flush(TableId),
    /// Answered once the leader is leaving the table alone.
    Hold(TableId),
    /// Not answered.
    Release(TableId),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToNode {
    Follow(CatalogUpdate),
    /// Not answered, but by an offer or a pass.
    Gather(TableId),
    Flush(TableId),
    /// For the owner, and not answered: the leader has committed to this table, or to any.
    Changed(Option<TableId>),
    /// For the owner.
    AddColumns(Arc<Table>, Vec<Column>),
}

/// It has only databases and live tables.
#[derive(Serialize, Deserialize)]
pub(crate) enum CatalogUpdate {
    Whole(Vec<Entry>),
    Put(Entry),
    Remove(String),
}

/// The leader's answer to a greeting.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Charter {
    pub cluster: Uuid,
    pub warehouse: PathBuf,
    /// A process that is silent for so long counts as gone.
    pub lease: Duration,
}

/// What a node says of itself.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub http: Option<SocketAddr>,
    pub can_own: bool,
    /// Set while it takes requests as the owner.
    pub doors: Option<Doors>,
}

/// Where an owner takes requests.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Doors {
    pub appointment: u64,
    pub http: SocketAddr,
    pub native: SocketAddr,
}

/// The leader's choice of an owner.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Appointment {
    pub node: NodeId,
    /// Counts the choices.
    pub number: u64,
}

/// The cluster as its leader sees it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct View {
    pub term: u64,
    pub calls: u64,
    pub owner: Option<Appointment>,
    /// Those that this leader has heard from.
    pub nodes: Vec<NodeView>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct NodeView {
    pub id: NodeId,
    pub report: Report,
    pub is_present: bool,
}
