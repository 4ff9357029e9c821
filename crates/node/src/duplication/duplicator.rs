//! Ships one shard's share of each batch of one duplication. It does not know what is in them.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures_channel::mpsc::UnboundedReceiver;
use futures_lite::StreamExt;
use futures_lite::future::or;
use millrace_core::ShippingQueues;
use millrace_protocol::{Duplicate, Message};

use super::connection::{Connection, Route};
use crate::runtime::give_way;
use crate::runtime::mailbox::Reply;
use crate::shard::Shard;
use crate::sink::SinkError;

/// One request.
pub(crate) struct Mutation {
    pub key_hash: u64,
    pub operation: u8,
    /// Blocks. It is called only when its turn has come, so a batch may be larger than memory.
    pub payload: Box<dyn FnOnce() -> Result<Vec<u8>, SinkError> + Send>,
    /// Set by its confirmation, also if the rest of its batch fails.
    pub is_confirmed: Arc<AtomicBool>,
}

/// The reply comes once all are confirmed, with the payload of the last answer. Dropping its other
/// end gives the batch up.
pub(crate) struct Batch(pub Vec<Mutation>, pub Reply<Result<Vec<u8>, SinkError>>);

/// One duplication's on one shard.
#[derive(Default)]
pub(crate) struct ShippingCounters {
    pub shipped_ops: AtomicU64,
    pub failed_ops: AtomicU64,
    pub shipped_bytes: AtomicU64,
}

/// It ends with its first failure, or with its queue.
pub(crate) struct Duplicator {
    pub route: Arc<Route>,
    pub counters: Arc<ShippingCounters>,
    /// One at a time: the next is sent only after the reply.
    pub batches: UnboundedReceiver<Batch>,
}

struct Shipper<'a> {
    shard: &'a Shard,
    route: &'a Route,
    counters: &'a ShippingCounters,
    connection: Option<Connection>,
    last_sequence: u64,
}

impl Duplicator {
    pub async fn run(mut self, shard: Rc<Shard>) {
        let (route, counters) = (&*self.route, &*self.counters);
        let mut shipper =
            Shipper { shard: &shard, route, counters, connection: None, last_sequence: 0 };
        while let Some(Batch(mutations, mut reply)) = self.batches.next().await {
            let by_key = mutations.into_iter().map(|mutation| (mutation.key_hash, mutation));
            let mut queues = ShippingQueues::new(route.settings.groups, by_key);
            let given_up = async {
                reply.cancellation().await;
                None
            };
            let Some(outcome) = or(async { Some(shipper.ship(&mut queues).await) }, given_up).await
            else {
                return;
            };
            let has_failed = outcome.is_err();
            if has_failed {
                counters.failed_ops.fetch_add(queues.in_flight().max(1) as u64, Ordering::Relaxed);
            }
            if reply.send(outcome).is_err() || has_failed {
                return;
            }
        }
    }
}

impl Shipper<'_> {
    async fn ship(&mut self, queues: &mut ShippingQueues<Mutation>) -> Result<Vec<u8>, SinkError> {
        if let Some(connection) = &mut self.connection
            && connection.is_closed().await
        {
            self.connection = None;
        }
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(Connection::open(self.route).await?),
        };
        let (context, mut in_flight, mut last_answer) =
            (&self.shard.context, foldhash::HashMap::default(), Vec::new());
        while !queues.is_done() {
            while let Some(Mutation { operation, payload, is_confirmed, .. }) =
                queues.poll_request(self.last_sequence + 1)
            {
                self.last_sequence += 1;
                let payload = context.pool.run(payload).await?;
                let request = Duplicate {
                    stamp: self.shard.now(),
                    cluster_id: context.config.cluster_id,
                    operation,
                };
                connection.send(self.last_sequence, &Message::Duplicate(request), &payload).await?;
                in_flight.insert(self.last_sequence, (payload.len() as u64, is_confirmed));
                give_way().await;
            }
            let (sequence, answer) = connection.receive().await?;
            // Any other says only that the target is still at work.
            if queues.handle_confirmed(sequence) {
                let (size, is_confirmed) = in_flight.remove(&sequence).expect("it was in flight");
                is_confirmed.store(true, Ordering::Relaxed);
                self.counters.shipped_ops.fetch_add(1, Ordering::Relaxed);
                self.counters.shipped_bytes.fetch_add(size, Ordering::Relaxed);
                last_answer = answer;
            }
        }
        Ok(last_answer)
    }
}
