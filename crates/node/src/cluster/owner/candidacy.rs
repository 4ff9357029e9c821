//! Takes over as the owner whenever the leader says so, and gives that up again.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Instant;

use millrace_storage::Place;
use millrace_table::Term;

use super::{Ownership, SharedLog};
use crate::cluster::Membership;
use crate::cluster::member::TICK;
use crate::cluster::messages::Doors;
use crate::cluster::tenure::Tenure;
use crate::context::Context;
use crate::running::{Purpose, Running};
use crate::runtime::Latch;
use crate::{Config, NodeError};

/// In the data folder, for what a successor can do without.
const WORK_FOLDER: &str = "owner";
/// Each group is an object, and a successor reads all those of each shard's last segment.
const SEGMENT_MIB: usize = 4;

/// The node's own, with other ports and another folder.
pub(in crate::cluster) fn owner_config(node: &Config, term: u64) -> Config {
    let host =
        node.http.or(node.listen).map_or(IpAddr::from(Ipv4Addr::LOCALHOST), |each| each.ip());
    let (any_port, data_dir) =
        (Some(SocketAddr::new(host, 0)), node.data_dir.join(WORK_FOLDER).join(term.to_string()));
    let mut config = Config { data_dir, http: any_port, listen: any_port, ..node.clone() };
    config.log.segment_mib = SEGMENT_MIB;
    config
}

#[derive(Default)]
pub(in crate::cluster) struct Candidacy {
    /// The node is stopping.
    pub is_withdrawn: Latch,
    /// It is doing so without publishing.
    pub is_abandoned: Latch,
}

impl Candidacy {
    /// Runs until it is withdrawn. Only a panic fails it: all else may pass, or suit another node.
    pub fn run(&self, membership: &Arc<Membership>) -> Result<(), NodeError> {
        membership.state().report.can_own = true;
        let mut failed_starts = 0;
        while !self.is_withdrawn.wait(TICK) {
            // A node that is cut off from the leader would depose each successor on old news.
            let confirmed = membership
                .appointment()
                .filter(|_| membership.beat())
                .and(membership.appointment());
            let Some(appointment) = confirmed else { continue };
            match self.serve_term(membership, appointment, &mut failed_starts) {
                Ok(()) => tracing::info!("this node is no longer the owner"),
                Err(panic @ NodeError::Panicked { .. }) => return Err(panic),
                Err(error) => {
                    let cause = if let NodeError::Log { cause, .. } = error {
                        format!("in its log: {cause}")
                    } else {
                        error.to_string()
                    };
                    tracing::warn!(cause, "this node cannot go on as the owner");
                    membership.state().report.can_own = false;
                    // Each attempt leaves a term in the warehouse, and a commit in every table.
                    self.is_withdrawn.wait(membership.lease() / 3 * (1 << failed_starts.min(6)));
                    membership.state().report.can_own = true;
                }
            }
        }
        membership.state().report.can_own = false;
        membership.beat();
        Ok(())
    }

    fn serve_term(
        &self,
        membership: &Arc<Membership>,
        appointment: u64,
        failed_starts: &mut u32,
    ) -> Result<(), NodeError> {
        // Claimed before the catalog is read, so that the log has no table which that lacks.
        let tenure = Tenure::claim(&membership.warehouse, Term::Owner)?;
        *failed_starts += 1;
        let log =
            SharedLog::take_over(&membership.warehouse, tenure.clone(), membership.patience())?
                .into();
        let _ = Place::local(membership.config.data_dir.join(WORK_FOLDER)).remove_folder();
        let config = owner_config(&membership.config, tenure.term.number());
        let ownership =
            Ownership { membership: membership.clone(), log, tenure: tenure.clone(), appointment };
        let running = Running::start(&config, Purpose::Owner(ownership.into()))?;

        *failed_starts = 0;
        let context = &running.context;
        let doors = context.http_address.zip(context.native_address);
        announce(
            membership,
            Arc::downgrade(context),
            doors.map(|(http, native)| Doors { appointment, http, native }),
        );
        membership.note_missed_commits();
        tracing::info!(term = tenure.term.number(), "this node is the owner");
        let watched = self.watch(membership, appointment, &tenure, &running);
        let hands_over = watched.is_ok()
            && membership.appointment() == Some(appointment)
            && !self.is_abandoned.is_set();
        if !hands_over {
            tenure.is_over.set();
            announce(membership, Weak::new(), None);
            return watched;
        }
        // Once the other nodes have heard, they keep new requests for the next owner.
        announce(membership, Arc::downgrade(context), None);
        self.is_abandoned.wait(membership.lease() / 6);
        let stopped = running.stop();
        tenure.is_over.set();
        stopped
    }

    /// Until the term is to end.
    fn watch(
        &self,
        membership: &Membership,
        appointment: u64,
        tenure: &Arc<Tenure>,
        running: &Running,
    ) -> Result<(), NodeError> {
        let mut checked_at = Instant::now();
        while membership.appointment() == Some(appointment) && !self.is_withdrawn.is_set() {
            running.watch(TICK)?;
            if tenure.is_over.is_set() {
                tenure.check()?;
            } else if checked_at.elapsed() >= membership.lease() {
                // A node that was appointed earlier may have been late to claim its term.
                let tenure = tenure.clone();
                membership.in_background(move || drop(tenure.check()));
                checked_at = Instant::now();
            }
        }
        Ok(())
    }
}

fn announce(membership: &Membership, owner: Weak<Context>, doors: Option<Doors>) {
    let mut state = membership.state();
    (state.owner, state.report.doors) = (owner, doors);
    drop(state);
    membership.beat();
}
