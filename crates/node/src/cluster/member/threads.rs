//! The threads that a node has for its cluster.

use std::sync::Arc;
use std::thread::JoinHandle;

use futures_lite::future::block_on;
use millrace_core::Stamp;

use super::Membership;
use crate::NodeError;
use crate::cluster::messages::ToLeader;
use crate::cluster::owner::Candidacy;
use crate::context::Context;
use crate::messages::ToCoordinator;

type Job = fn(&Arc<Membership>, &Arc<Context>);

/// Dropping it ends them at once, and any ownership with them.
pub(crate) struct MemberThreads {
    membership: Arc<Membership>,
    candidacy: Arc<Candidacy>,
    owner: Option<JoinHandle<()>>,
    others: Vec<JoinHandle<()>>,
}

impl MemberThreads {
    pub fn start(membership: &Arc<Membership>, context: &Arc<Context>) -> Result<Self, NodeError> {
        membership.state().report.http = context.http_address;
        let (membership, candidacy) = (membership.clone(), Arc::<Candidacy>::default());
        let mut threads = Self { membership, candidacy, owner: None, others: Vec::new() };
        let jobs: [(_, Job); 3] = [
            ("cluster-pulse", |membership, _| membership.watch_pulse()),
            ("cluster-link", Membership::keep_in_touch),
            ("cluster-lease", |membership, _| membership.stay_registered()),
        ];
        for (name, job) in jobs {
            let (membership, own) = (threads.membership.clone(), context.clone());
            let run = move || {
                job(&membership, &own);
                Ok(())
            };
            threads.others.push(context.alarm.spawn(name.into(), run)?);
        }
        let (membership, candidacy) = (threads.membership.clone(), threads.candidacy.clone());
        threads.owner =
            Some(context.alarm.spawn("cluster-owner".into(), move || candidacy.run(&membership))?);
        Ok(threads)
    }

    /// If the node is the owner, publishes what it has as that and lets another take over.
    pub fn hand_over_ownership(&mut self) {
        self.candidacy.is_withdrawn.set();
        self.owner.take().map(JoinHandle::join);
    }

    /// The node has published what it could of its writes, which are all from before `drained_at`.
    pub fn leave(&self, context: &Context, drained_at: Stamp) {
        let Ok(positions) = block_on(context.coordinator.ask_blocking(ToCoordinator::Positions))
        else {
            return;
        };
        if let tables @ 1.. = positions.values().filter(|&&position| position < drained_at).count()
        {
            return tracing::warn!(
                tables,
                "tables may lack rows until this node returns; keep its data folder"
            );
        }
        if let Some(leader) = self.membership.leader() {
            let _ = leader.ask(&ToLeader::Leave).within::<()>(self.membership.lease());
        }
    }
}

impl Drop for MemberThreads {
    fn drop(&mut self) {
        self.candidacy.is_abandoned.set();
        self.membership.is_over.set();
        self.hand_over_ownership();
        self.others.drain(..).for_each(|thread| drop(thread.join()));
    }
}
