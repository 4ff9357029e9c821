//! The requests that are not writes. Each is started in its turn, and answered when it is done.

use std::pin::pin;
use std::time::Duration;

use millrace_core::{Stamp, TxnId, TxnState};
use millrace_protocol::{Ack, Done, Duplicate, Message, Step};

use super::Ending;
use super::inbound::Received;
use super::session::Session;
use super::writes::TIMEOUT;
use crate::duplication;
use crate::load::Refusal;
use crate::runtime::{spawn, within};
use crate::shard::{Action, LeaseTerm, Terms, TxnName, TxnReport};

/// Far more ids than a node has transactions per client.
const RENEWAL_SIZE_MAX: usize = 1 << 20;
/// A copy may take long to commit, and its sender must tell that from a dead link.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);

fn done(TxnReport { txn, state, tally }: TxnReport) -> (Done, Vec<u8>) {
    let (rows, rows_filtered) = tally.map_or((0, 0), |tally| (tally.good_rows, tally.bad_rows));
    (Done { rows, rows_filtered, is_repeat: tally.is_none(), txn: Some(txn), state }, Vec::new())
}

impl Session<'_> {
    pub async fn request(
        &self,
        sequence: u64,
        message: Message<'_>,
        payload: &[u8],
    ) -> Result<(), Ending> {
        let (shard, account) = (self.link.shard.clone(), self.account.clone());
        match message {
            Message::Begin => self.answer_with(sequence, async move {
                let (user, lease) = (account.name.clone(), LeaseTerm::Configured);
                let terms =
                    Terms { user, label: None, lease, deadline: Stamp::NEVER, is_prepared: false };
                let txn = shard.begin_transaction(terms).await?;
                Ok(done(TxnReport { txn, state: TxnState::Open, tally: Some(Default::default()) }))
            }),
            Message::Advance { txn, step, ack } => {
                let action = match step {
                    Step::Attach => Action::Attach,
                    Step::Prepare => Action::Prepare(None),
                    Step::Commit => {
                        Action::Commit((ack == Ack::Visible).then(|| shard.now() + TIMEOUT))
                    }
                    Step::Abort => Action::Abort("its client aborted it".into()),
                };
                self.answer_with(sequence, async move {
                    shard
                        .context
                        .act_with_restriction(TxnName::Id(txn), action, account.restriction())
                        .await
                        .map(done)
                });
            }
            Message::Renew => {
                let (ids, []) = payload.as_chunks() else {
                    return Err(Ending::protocol("the payload of Renew is ids of 8 bytes each"));
                };
                if payload.len() > RENEWAL_SIZE_MAX {
                    return Err(Ending::protocol("Renew names too many transactions"));
                }
                shard.renew_transactions(ids.iter().map(|&id| TxnId(u64::from_le_bytes(id)))).await;
                self.answer_with(sequence, async {
                    Ok((Done::in_state(TxnState::Open), Vec::new()))
                });
            }
            Message::Sql => {
                let text = shard
                    .lease_for_sql(payload.len())
                    .await
                    .map(|memory| (payload.to_vec(), memory));
                self.answer_with(sequence, async move {
                    let (text, _memory) = text?;
                    let json = serde_json::to_vec(&shard.run_sql(&account, text, None).await?);
                    Ok((Done::in_state(TxnState::Visible), json.expect("the output is plain data")))
                });
            }
            _ => return Err(Ending::protocol("that message is not a request")),
        }
        Ok(())
    }

    pub fn duplicate(&self, sequence: u64, request: Duplicate, received: Received) {
        let link = self.link.clone();
        let answer = duplication::receive(
            link.shard.clone(),
            self.account.clone(),
            request,
            received.payload.clone(),
        );
        self.answer_with(sequence, async move {
            let (_memory, mut answer) = (received, pin!(answer));
            loop {
                match within(HEARTBEAT_INTERVAL, &mut answer).await {
                    Some(answer) => return Ok((Done::in_state(TxnState::Committed), answer?)),
                    None => link.send(0, &Message::Done(Done::in_state(TxnState::Open)), &[]),
                }
            }
        });
    }

    fn answer_with(
        &self,
        sequence: u64,
        outcome: impl Future<Output = Result<(Done, Vec<u8>), Refusal>> + 'static,
    ) {
        let link = self.link.clone();
        link.expect_answers(1);
        spawn(async move {
            match outcome.await {
                Ok((done, payload)) => link.answer(sequence, &Message::Done(done), &payload),
                Err(refusal) => link.refuse(sequence, &refusal),
            }
        });
    }
}
