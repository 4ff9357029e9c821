//! Several nodes as one. `docs/cluster.md` has what it promises, and `docs/architecture.md` why.
//!
//! - Every node is a *member*. It logs unlabelled appends on its own disk, writes their files, and
//!   offers those to the leader.
//! - One node is the *owner* too. It runs a second, ordinary node whose log is in the warehouse, and
//!   all other requests are forwarded to that. To take over is to recover from that log.
//! - One coordinator is the *leader*. It commits the offers, keeps the catalog and names the owner.
//!
//! Leases only decide when to move on. What keeps a deposed process from doing harm is its term.

mod etcd;
mod leader;
mod member;
mod messages;
mod owner;
mod peer;
mod tenure;

use std::sync::Arc;

use millrace_core::NodeId;
use millrace_storage::Place;

pub use self::leader::{Coordinator, CoordinatorConfig};
pub(crate) use self::member::{IDENTITY_FILE, MemberThreads, Membership, Route, Target};
pub(crate) use self::messages::{CatalogUpdate, ToLeader, ToNode};
pub(crate) use self::owner::{Ownership, SharedLog};
pub(crate) use self::peer::Asker;

/// In the warehouse. No database can have this name.
const FOLDER: &str = ".millrace";
/// In that folder. It has the cluster's id.
const MARKER: &str = "cluster";

/// What a set of shards with their coordinator is for.
#[derive(Clone)]
pub(crate) enum Role {
    Alone,
    Member(Arc<Membership>),
    Owner(Arc<Ownership>),
}

impl Role {
    pub fn membership(&self) -> Option<&Arc<Membership>> {
        if let Self::Member(membership) = self { Some(membership) } else { None }
    }

    pub fn ownership(&self) -> Option<&Arc<Ownership>> {
        if let Self::Owner(ownership) = self { Some(ownership) } else { None }
    }

    /// Set if its log is one of several that tables have a position in.
    pub fn node(&self) -> Option<NodeId> {
        self.membership().map(|membership| membership.id)
    }

    pub fn warehouse(&self) -> Option<&Place> {
        match self {
            Self::Alone => None,
            Self::Member(membership) => Some(&membership.warehouse),
            Self::Owner(ownership) => Some(&ownership.membership.warehouse),
        }
    }
}
