//! Takes one writer's requests in the order that they were sent.

use std::rc::Rc;
use std::sync::Arc;

use millrace_core::{TxnState, WriterMark};
use millrace_protocol::{Fault, Message, Welcome};

use super::inbound::{Inbound, Received};
use super::link::{Link, WINDOW};
use super::{Ending, Greeted};
use crate::access::Account;
use crate::load::Refusal;
use crate::runtime::give_way;
use crate::shard::Shard;

pub(super) struct Session<'a> {
    pub shard: &'a Shard,
    pub link: &'a Rc<Link>,
    pub account: Arc<Account>,
    /// The writer's last write that is in the log.
    pub logged: WriterMark,
    /// Of the last request on this connection.
    pub last_sequence: u64,
    /// A write was refused, and the client has yet to say that it knows. If a later one were
    /// logged before that, a resend of the refused one would pass for a repeat.
    pub is_skipping: bool,
}

impl<'a> Session<'a> {
    pub async fn run(
        link: &'a Rc<Link>,
        mut inbound: Inbound,
        Greeted { writer: name, account }: Greeted,
    ) -> Result<(), Ending> {
        let (shard, writer) = (&*link.shard, name.of_user(&account.name));
        let _claim = shard.writers.claim(writer, link).await;
        let (sequence, reach) = {
            let store = shard.writers.store.borrow();
            (store.last_sequence(writer), store.reach(shard.now()))
        };
        let (window, lease) = (WINDOW as u32, shard.context.config.lease());
        let welcome = Welcome { writer: name, last_sequence: sequence, reach, window, lease };
        link.send(0, &Message::Welcome(welcome), &[]);

        let logged = WriterMark { writer, sequence };
        let mut session =
            Self { shard, link, account, logged, last_sequence: 0, is_skipping: false };
        while let Some(header) = inbound.await_frame().await? {
            let room = link.await_room().await;
            if room == 0 {
                return Err(Ending::Silent);
            } else if session.account.is_revoked() {
                return Err(Ending::Refused(Fault::TryAgain, "the user has changed".into()));
            }
            match session.gather_run(&mut inbound, room) {
                Some(run) => session.log_run(run).await,
                None => session.take(Box::pin(inbound.receive(header)).await?).await?,
            }
            give_way().await;
        }
        Ok(())
    }

    async fn take(&mut self, received: Received) -> Result<(), Ending> {
        let frame = received.frame()?;
        if frame.message == Message::Resume {
            self.is_skipping = false;
        }
        if self.is_skipping || frame.message == Message::Resume {
            return Ok(());
        }
        if frame.sequence <= self.last_sequence {
            return Err(Ending::protocol("sequence numbers must be above 0, and rise"));
        }
        self.last_sequence = frame.sequence;
        match frame.message {
            Message::Write(write) => {
                Box::pin(self.write(frame.sequence, write, &received.payload)).await;
                Ok(())
            }
            Message::Duplicate(request) => {
                self.duplicate(frame.sequence, request, received);
                Ok(())
            }
            other => Box::pin(self.request(frame.sequence, other, frame.payload)).await,
        }
    }
}

impl Refusal {
    /// `None` if no answer would be true. The client resends, and so finds out.
    pub(super) fn fault(&self) -> Option<Fault> {
        Some(match self {
            Self::Invalid(_) | Self::LabelInUse { .. } => Fault::Invalid,
            Self::NotFound(_) | Self::WrongState(TxnState::Unknown) => Fault::NotFound,
            Self::Denied(_) => Fault::Denied,
            Self::WrongState(TxnState::Aborted(_)) => Fault::Aborted,
            Self::WrongState(_) => Fault::Invalid,
            Self::Unavailable(_) => Fault::Unavailable,
            Self::Overloaded(_) | Self::Stopping | Self::TransactionBusy => Fault::TryAgain,
            Self::OutcomeUnknown => return None,
        })
    }
}

impl Link {
    pub fn refuse(&self, sequence: u64, refusal: &Refusal) {
        let Some(fault) = refusal.fault() else { return self.break_off() };
        self.answer(sequence, &Message::Refused { fault, reason: &refusal.to_string() }, &[]);
    }
}
