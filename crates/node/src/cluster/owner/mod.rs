//! What the owner's shards and coordinator have that those of a lone node do not.

mod candidacy;
mod log;

use std::io;
use std::sync::Arc;

use millrace_core::TableId;
use millrace_storage::Place;
use millrace_table::Term;
use serde::de::DeserializeOwned;

pub(super) use self::candidacy::{Candidacy, owner_config};
pub(crate) use self::log::SharedLog;
use super::messages::{OwnerRequest, ToLeader};
use super::peer::{CallError, Peer};
use super::tenure::Tenure;
use super::{FOLDER, Membership};
use crate::entries::{Entries, Kind};
use crate::runtime::threads::Alarm;

/// One term as the owner. Every call blocks.
pub(crate) struct Ownership {
    pub membership: Arc<Membership>,
    pub log: Arc<SharedLog>,
    tenure: Arc<Tenure>,
    appointment: u64,
}

/// Keeps the leader from committing to a table, so that the owner's commit is not overtaken. Nothing
/// but progress depends on it.
pub(crate) struct Hold {
    leader: Arc<Peer>,
    release: ToLeader,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.leader.tell(&self.release);
    }
}

impl Ownership {
    pub fn term(&self) -> Term {
        self.tenure.term
    }

    pub fn check_term(&self) -> io::Result<()> {
        self.tenure.check()
    }

    pub fn spool(&self) -> Place {
        self.membership.warehouse.join(FOLDER).join("spool")
    }

    pub fn entries(self: &Arc<Self>, kind: Kind, alarm: &Alarm) -> Arc<dyn Entries> {
        Arc::new(LeadersEntries { ownership: self.clone(), kind, alarm: alarm.clone() })
    }

    fn ask<T: DeserializeOwned>(&self, request: OwnerRequest) -> Result<T, CallError> {
        if self.tenure.is_over.is_set() {
            return Err(CallError::Refused("this node is no longer the owner".into()));
        }
        self.membership.ask(&ToLeader::AsOwner(self.appointment, request))
    }

    /// Without a leader there is none, and no need for one.
    pub fn hold(&self, table: TableId) -> Option<Hold> {
        let leader = self.membership.leader().filter(|_| !self.tenure.is_over.is_set())?;
        let [hold, release] = [OwnerRequest::Hold, OwnerRequest::Release]
            .map(|kind| ToLeader::AsOwner(self.appointment, kind(table)));
        leader.ask(&hold).wait().ok().map(|()| Hold { leader, release })
    }

    /// Has every node that is present publish what it has for the table.
    pub fn flush_nodes(&self, table: TableId) -> Result<(), String> {
        self.ask(OwnerRequest::Flush(table))
            .map_err(|cause| format!("the nodes cannot publish: {cause}"))
    }
}

struct LeadersEntries {
    ownership: Arc<Ownership>,
    kind: Kind,
    alarm: Alarm,
}

impl Entries for LeadersEntries {
    fn read_all(&self) -> io::Result<Vec<(String, String)>> {
        self.ownership.ask(OwnerRequest::Read(self.kind)).map_err(io::Error::other)
    }

    fn write(&self, name: &str, json: Option<&str>) -> io::Result<()> {
        let request = OwnerRequest::Write(self.kind, name.into(), json.map(String::from));
        self.ownership.ask(request).map_err(|error| match error {
            CallError::Refused(cause) => io::Error::other(cause),
            // Nobody knows what is stored, so this term must not act on either guess.
            CallError::Lost => {
                let doubt = || {
                    io::Error::other(
                        "the leader was lost meanwhile, so the change may or may not be made",
                    )
                };
                self.ownership.tenure.is_over.set();
                self.alarm.raise(doubt().into());
                doubt()
            }
        })
    }

    fn location(&self, name: &str) -> String {
        format!("the leader's entry {}.{name}", self.kind.name())
    }
}
