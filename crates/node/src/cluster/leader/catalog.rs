//! The leader's entries: the catalog and the settings that the owner stores, and its own two.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use millrace_core::{NodeId, TableId, lock};
use millrace_storage::{Place, PutError};
use millrace_table::Term;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::process::Office;
use super::{Leader, State};
use crate::NodeError;
use crate::catalog::Entry;
use crate::cluster::messages::{Appointment, CatalogUpdate, Charter, ToNode};
use crate::cluster::peer::Asker;
use crate::cluster::tenure::Tenure;
use crate::cluster::{FOLDER, MARKER};
use crate::entries::{Entries, Kind};
use crate::runtime::clock::Clock;

const CLUSTER: &str = "cluster";
const OWNER: &str = "owner";
const FORMAT_VERSION: u32 = 1;
/// etcd takes half as much again, by default.
const ENTRY_SIZE_MAX: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Founding {
    format: u32,
    id: Uuid,
}

/// Gives a new cluster its id, and checks that the warehouse is this cluster's.
fn cluster_id(
    stored: &dyn Entries,
    entries: &BTreeMap<String, String>,
    warehouse: &Place,
) -> Result<Uuid, NodeError> {
    let (marker, location) = (warehouse.join(FOLDER).join(MARKER), warehouse.path().display());
    let marked = marker.read_if_there().map_err(|error| marker.name_in(error))?;
    let refuse = |cause| Err(NodeError::Config(cause));
    let id = match entries.get(CLUSTER).map(|json| serde_json::from_str(json)) {
        Some(Ok(Founding { format: FORMAT_VERSION, id })) => id,
        Some(_) => {
            return refuse(format!(
                "{} is damaged, or of a later format",
                stored.location(CLUSTER)
            ));
        }
        None if marked.is_some() => {
            return refuse(format!(
                "{location} is the warehouse of a cluster whose catalog is not here: {} is missing",
                stored.location(CLUSTER)
            ));
        }
        None => {
            let id = Uuid::new_v4();
            stored.write(CLUSTER, Some(&to_json(&Founding { format: FORMAT_VERSION, id })))?;
            id
        }
    };
    match marked {
        Some(marked) if marked == id.to_string().as_bytes() => Ok(id),
        None if !entries.contains_key(OWNER) => {
            marker.parent().create_folder()?;
            match marker.put_new(id.to_string().into()) {
                Ok(()) => Ok(marker.parent().sync_folder().map(|()| id)?),
                Err(PutError::Taken) => {
                    refuse(format!("{location} has just become another cluster's warehouse"))
                }
                Err(error) => Err(marker.name_in(error).into()),
            }
        }
        _ => refuse(format!(
            "{location} is not the warehouse of the cluster in {}",
            stored.location(CLUSTER)
        )),
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}

/// What nodes are to make of a catalog entry.
fn update_for(name: &str, json: Option<&str>) -> Result<CatalogUpdate, String> {
    Ok(match json.map(Entry::parse).transpose()? {
        Some(entry @ (Entry::Database { .. } | Entry::Table(_))) => CatalogUpdate::Put(entry),
        _ => CatalogUpdate::Remove(name.into()),
    })
}

fn entries_of(all: &BTreeMap<String, String>, kind: Kind) -> impl Iterator<Item = (&str, &str)> {
    all.iter().filter_map(move |(key, json)| {
        Some((key.strip_prefix(kind.name())?.strip_prefix('.')?, json.as_str()))
    })
}

/// Databases and live tables, each with its JSON.
pub(super) fn live_entries(all: &BTreeMap<String, String>) -> impl Iterator<Item = (Entry, &str)> {
    entries_of(all, Kind::Catalog).filter_map(|(name, json)| match update_for(name, Some(json)) {
        Ok(CatalogUpdate::Put(entry)) => Some((entry, json)),
        _ => None,
    })
}

impl Leader {
    /// No other coordinator can change `stored` any more.
    pub(super) fn take_over(
        office: &Office,
        stored: Arc<dyn Entries>,
    ) -> Result<Arc<Self>, NodeError> {
        let mut state = State {
            entries: Arc::new(stored.read_all()?.into_iter().collect()),
            ..State::default()
        };
        let cluster = cluster_id(&*stored, &state.entries, &office.warehouse)?;
        let damaged =
            |key: &str, cause| NodeError::Config(format!("{}: {cause}", stored.location(key)));
        let owner = state.entries.get(OWNER).map(|json| serde_json::from_str(json)).transpose();
        state.owner = owner.map_err(|error| damaged(OWNER, error.to_string()))?;
        let parse = |(name, json)| {
            Entry::parse(json).map_err(|cause| damaged(&format!("catalog.{name}"), cause))
        };
        for entry in
            entries_of(&state.entries, Kind::Catalog).map(parse).collect::<Result<Vec<_>, _>>()?
        {
            state.define(&entry);
        }
        Ok(Arc::new(Self {
            tenure: Tenure::claim(&office.warehouse, Term::Leader)?,
            charter: Charter {
                cluster,
                warehouse: office.warehouse.path().into(),
                lease: Duration::from_millis(office.config.lease_ms),
            },
            warehouse: office.warehouse.clone(),
            stored: stored.into(),
            pool: office.pool.clone(),
            clock: Clock::starting_after(Default::default()),
            pushes_states: office.config.push_states,
            calls: 0.into(),
            state: state.into(),
        }))
    }

    /// After any write that is under way.
    pub(super) fn read_entries(&self, kind: Kind) -> Vec<(String, String)> {
        let _stored = lock(&self.stored);
        let entries = self.state().entries.clone();
        entries_of(&entries, kind).map(|(name, json)| (name.into(), json.into())).collect()
    }

    pub(super) fn live_catalog(&self) -> Vec<(String, String)> {
        let entries = self.state().entries.clone();
        live_entries(&entries).map(|(entry, json)| (entry.name(), json.into())).collect()
    }

    /// After a failure nobody knows what is stored, so the term ends.
    fn store(&self, stored: &dyn Entries, key: String, json: Option<String>) -> io::Result<()> {
        if self.tenure.is_over.is_set() {
            return Err(io::ErrorKind::Interrupted.into());
        } else if self.state().entries.get(&key) != json.as_ref() {
            stored.write(&key, json.as_deref()).inspect_err(|error| self.resign(error))?;
        }
        match json {
            Some(json) => Arc::make_mut(&mut self.state().entries).insert(key, json),
            None => Arc::make_mut(&mut self.state().entries).remove(&key),
        };
        Ok(())
    }

    pub(super) fn appoint(&self, node: NodeId) {
        let stored = lock(&self.stored);
        let owner =
            Appointment { node, number: self.state().owner.map_or(1, |last| last.number + 1) };
        if self.store(&**stored, OWNER.into(), Some(to_json(&owner))).is_ok() {
            tracing::info!(%node, "appointed an owner");
            self.state().owner = Some(owner);
        }
    }

    pub(super) fn write_for_owner(
        &self,
        (node, appointment): (NodeId, u64),
        (kind, name, json): (Kind, &str, Option<String>),
        mut asker: Asker,
    ) {
        self.await_first_joins();
        let stored = lock(&self.stored);
        let checked = self.state().check_is_owner(node, appointment).and_then(|()| {
            millrace_schema::check_name(name)?;
            if json.as_ref().is_some_and(|json| json.len() > ENTRY_SIZE_MAX) {
                return Err(format!(
                    "in a cluster, a definition has at most {} KiB",
                    ENTRY_SIZE_MAX >> 10
                ));
            }
            (kind == Kind::Catalog).then(|| update_for(name, json.as_deref())).transpose()
        });
        let update = match checked {
            // The owner has asked again on another connection, and may have gone further since.
            _ if !asker.peer.is_open() => return,
            Ok(update) => update,
            Err(cause) => return asker.refuse(&cause),
        };
        if self.store(&**stored, format!("{}.{name}", kind.name()), json).is_err() {
            return asker.peer.close();
        }
        let Some(update) = update else { return asker.succeed(()) };
        if let CatalogUpdate::Put(entry) = &update {
            self.state().define(entry);
        }
        let removed =
            matches!(update, CatalogUpdate::Remove(_)).then(|| name.parse().ok()).flatten();
        self.inform_nodes(&ToNode::Follow(update));
        removed.into_iter().for_each(|id| self.forget_table(TableId(id)));
        // Its successor may have nodes that have not heard.
        if self.tenure.is_over.is_set() { asker.peer.close() } else { asker.succeed(()) }
    }
}
