//! A node's first steps: who it is, and whether this is the cluster that it belongs to.
//!
//! Its log names tables by their ids. Against another cluster's catalog all would look dropped.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use millrace_core::{NodeId, SlotMap, lock};
use millrace_storage::Place;
use millrace_wal::{Archive, Disk, Folder, LogError, MANIFEST};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::link::Finder;
use super::{Membership, State};
use crate::access::Gate;
use crate::cluster::messages::{Charter, ToLeader, ToNode};
use crate::cluster::owner::owner_config;
use crate::cluster::peer::Heard;
use crate::cluster::{FOLDER, MARKER};
use crate::config::open_warehouse;
use crate::entries::{Entries, Kind};
use crate::memory_plan::MemoryPlan;
use crate::runtime::Latch;
use crate::runtime::blocking_pool::BlockingPool;
use crate::runtime::threads::Alarm;
use crate::{Config, NodeError};

/// In the data folder.
pub(crate) const IDENTITY_FILE: &str = "node.json";
const FORMAT_VERSION: u32 = 1;
/// For a leader, at the start.
const WAIT_MAX: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    node: NodeId,
    cluster: Uuid,
}

/// `None` for a new data folder.
fn read_identity(config: &Config, log: &Folder) -> Result<Option<Identity>, NodeError> {
    let (file, files) = (Place::local(config.data_dir.join(IDENTITY_FILE)), log.list()?);
    let Some(json) = file.read_if_there()? else {
        let is_used = config.data_dir.join(Kind::Catalog.name()).exists()
            || files.iter().any(|name| !name.starts_with(MANIFEST));
        let cause =
            format!("{} has been used, but not by a cluster's node", config.data_dir.display());
        return if is_used { Err(NodeError::Config(cause)) } else { Ok(None) };
    };
    match serde_json::from_slice(&json) {
        _ if files.is_empty() => Err(config.log_error(LogError::Missing("every file".into()))),
        Ok(identity @ Identity { format: FORMAT_VERSION, .. }) => Ok(Some(identity)),
        _ => Err(file.name_in("it is damaged, or of a later format").into()),
    }
}

fn await_leader(
    finder: &Finder,
    node: NodeId,
    alarm: &Alarm,
) -> io::Result<(Charter, Vec<(String, String)>)> {
    let (started, mut has_said) = (Instant::now(), false);
    loop {
        let found = finder.dial(node, WAIT_MAX / 10, alarm, |_: Heard<ToNode>, _| {});
        let found = found.and_then(|(peer, _, charter)| {
            let catalog = peer.ask(&ToLeader::Catalog).within(WAIT_MAX);
            peer.close();
            Ok((charter, catalog.map_err(io::Error::other)?))
        });
        match found {
            Err(error) if started.elapsed() >= WAIT_MAX => {
                return Err(io::Error::other(format!("a node needs a leader to start: {error}")));
            }
            Err(error) if !std::mem::replace(&mut has_said, true) => {
                tracing::info!(%error, "waiting for a leader")
            }
            Err(_) => std::thread::sleep(RETRY_PAUSE),
            found => return found,
        }
    }
}

impl Membership {
    /// Blocks until a leader has given it the catalog to recover by.
    pub fn join(
        config: &Config,
        slots: SlotMap,
        gate: &Arc<Gate>,
        alarm: &Alarm,
        pool: &BlockingPool,
    ) -> Result<Arc<Self>, NodeError> {
        MemoryPlan::new(&owner_config(config, 0), slots.shards())?;
        let (finder, log) =
            (Finder::new(config, gate.clone())?, Folder::create(&config.log_folder())?);
        let known = read_identity(config, &log)?;
        let (high, low) = Uuid::new_v4().as_u64_pair();
        // The protocol takes 0 for none.
        let id = known.as_ref().map_or(NodeId((high ^ low).max(1)), |known| known.node);
        let (charter, first_catalog) = await_leader(&finder, id, alarm)?;

        let location = config.warehouse.clone().unwrap_or_else(|| charter.warehouse.clone());
        let warehouse = open_warehouse(Some(&location), &config.data_dir)?;
        let marker = warehouse.join(FOLDER).join(MARKER).read_if_there()?;
        if marker != Some(charter.cluster.to_string().into()) {
            let (own, leaders) = (location.display(), charter.warehouse.display());
            return Err(NodeError::Config(format!(
                "{own} is not this cluster's warehouse, which its leader knows as {leaders}"
            )));
        }
        match known {
            Some(known) if known.cluster != charter.cluster => {
                return Err(NodeError::Config(format!(
                    "{} belongs to another cluster",
                    config.data_dir.display()
                )));
            }
            Some(_) => {}
            None => {
                // From now on an empty log folder is one that has lost its files.
                Archive::open(log, config.segment_size(), config.label_limits())
                    .map_err(|cause| config.log_error(cause))?;
                let identity =
                    Identity { format: FORMAT_VERSION, node: id, cluster: charter.cluster };
                let folder = Folder::create(&config.data_dir)?;
                folder.swap_in(
                    IDENTITY_FILE,
                    &serde_json::to_vec(&identity).map_err(io::Error::from)?,
                )?;
                folder.sync_names()?;
            }
        }
        Ok(Arc::new(Self {
            id,
            warehouse,
            config: Config { warehouse: Some(location), ..config.clone() },
            charter,
            finder,
            gate: gate.clone(),
            pool: pool.clone(),
            started: Instant::now(),
            current_until: 0.into(),
            is_over: Latch::default(),
            has_warned_of_tls: false.into(),
            views: 0.into(),
            state: State { first_catalog, stale_since: Some(Duration::ZERO), ..State::default() }
                .into(),
        }))
    }

    pub fn first_catalog(&self) -> Arc<dyn Entries> {
        Arc::new(FirstCatalog(std::mem::take(&mut self.state().first_catalog).into()))
    }
}

/// For reading once. Changes come from the leader.
struct FirstCatalog(Mutex<Vec<(String, String)>>);

impl Entries for FirstCatalog {
    fn read_all(&self) -> io::Result<Vec<(String, String)>> {
        Ok(std::mem::take(&mut lock(&self.0)))
    }

    fn write(&self, _: &str, _: Option<&str>) -> io::Result<()> {
        Err(io::Error::other("only the owner changes the catalog"))
    }

    fn location(&self, name: &str) -> String {
        format!("the leader's entry {name}")
    }
}
