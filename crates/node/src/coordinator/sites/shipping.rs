//! Deals each batch's hash groups to the shards' duplicators, and waits for all of them.

use std::sync::Arc;

use futures_channel::{mpsc, oneshot};
use millrace_core::group_of;

use crate::context::Context;
use crate::duplication::{
    Batch, DuplicationSettings, Duplicator, Letter, Mutation, Receipt, Route, ShippingCounters,
};
use crate::messages::ToShard;
use crate::sink::SinkError;

/// Dropping it closes its connections. After an error it is of no further use.
pub(super) struct Shipping {
    group_count: usize,
    /// One for each shard that has a group. Each connects when it is first needed.
    duplicators: Vec<mpsc::UnboundedSender<Batch>>,
    /// The one for letters, which differs between duplications.
    courier: usize,
}

impl Shipping {
    /// `counters` are by shard.
    pub async fn open(
        context: &Context,
        settings: DuplicationSettings,
        counters: &[Arc<ShippingCounters>],
    ) -> Result<Self, SinkError> {
        let (group_count, mut duplicators) = (settings.groups, Vec::new());
        let route = Arc::new(context.pool.run(|| Route::find(settings)).await?);
        for (shard, counters) in context.shards.iter().zip(counters).take(group_count) {
            let (queue, batches) = mpsc::unbounded();
            shard
                .send(ToShard::Duplicate(Duplicator {
                    route: route.clone(),
                    counters: counters.clone(),
                    batches,
                }))
                .await;
            duplicators.push(queue);
        }
        Ok(Self {
            group_count,
            courier: context.clock.now().0 as usize % duplicators.len(),
            duplicators,
        })
    }

    /// Returns once all are confirmed.
    pub async fn ship(&mut self, mutations: Vec<Mutation>) -> Result<(), SinkError> {
        let mut shares: Vec<_> = self.duplicators.iter().map(|_| Vec::new()).collect();
        for mutation in mutations {
            shares[group_of(mutation.key_hash, self.group_count) % self.duplicators.len()]
                .push(mutation);
        }
        let filled = shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty());
        for outcome in filled.map(|(shard, share)| self.hand_over(shard, share)).collect::<Vec<_>>()
        {
            outcome.await?;
        }
        Ok(())
    }

    pub async fn post(&mut self, letter: Letter) -> Result<Receipt, SinkError> {
        Ok(serde_json::from_slice(
            &self.hand_over(self.courier, vec![letter.into_mutation()]).await?,
        )?)
    }

    /// The shard starts at once.
    fn hand_over(
        &self,
        shard: usize,
        share: Vec<Mutation>,
    ) -> impl Future<Output = Result<Vec<u8>, SinkError>> + use<> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.duplicators[shard].unbounded_send(Batch(share, reply));
        async { outcome.await.map_err(|_| "the node is stopping")? }
    }
}
