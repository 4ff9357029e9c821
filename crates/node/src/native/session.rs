//! Takes one writer's requests in the order that they were sent.

use std::rc::Rc;

use millrace_core::{TxnState, WriterId, WriterMark};
use millrace_protocol::{Fault, Message, Welcome};

use super::Ending;
use super::inbound::{Inbound, Received};
use super::link::{Link, WINDOW};
use crate::load::Refusal;
use crate::runtime::give_way;
use crate::shard::Shard;

pub(super) struct Session<'a> {
    pub shard: &'a Shard,
    pub link: &'a Rc<Link>,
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
        writer: WriterId,
    ) -> Result<(), Ending> {
        let shard = &*link.shard;
        let _claim = shard.writers.claim(writer, link).await;
        let (sequence, reach) = {
            let store = shard.writers.store.borrow();
            (store.last_sequence(writer), store.reach(shard.now()))
        };
        let (window, lease) = (WINDOW as u32, shard.context.config.lease());
        let welcome = Welcome { writer, last_sequence: sequence, reach, window, lease };
        link.send(0, &Message::Welcome(welcome), &[]);

        let logged = WriterMark { writer, sequence };
        let mut session = Self { shard, link, logged, last_sequence: 0, is_skipping: false };
        while let Some(header) = inbound.await_frame().await? {
            let room = link.await_room().await;
            if room == 0 {
                return Err(Ending::Silent);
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

impl Link {
    pub fn refuse(&self, sequence: u64, refusal: &Refusal) {
        let fault = match refusal {
            Refusal::Invalid(_) | Refusal::LabelInUse { .. } => Fault::Invalid,
            Refusal::NotFound(_) | Refusal::WrongState(TxnState::Unknown) => Fault::NotFound,
            Refusal::WrongState(TxnState::Aborted(_)) => Fault::Aborted,
            Refusal::WrongState(_) => Fault::Invalid,
            Refusal::Unavailable(_) => Fault::Unavailable,
            Refusal::Overloaded(_) | Refusal::Stopping | Refusal::TransactionBusy => {
                Fault::TryAgain
            }
            // No answer would be true. The client resends, and so finds out.
            Refusal::OutcomeUnknown => return self.break_off(),
        };
        self.answer(sequence, &Message::Refused { fault, reason: &refusal.to_string() }, &[]);
    }
}
