//! The bad rows of recent loads, for their `ErrorURL`s.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;

use uuid::Uuid;

use super::Shard;
use crate::messages::ToShard;

/// Past either, the oldest logs go.
const COUNT_MAX: usize = 1024;
const SIZE_MAX: usize = 2 << 20;

/// A log is read without credentials, so its name is a secret that only its sender is told.
#[derive(Default)]
pub(super) struct ErrorLogs {
    logs: RefCell<VecDeque<(Uuid, String)>>,
}

impl ErrorLogs {
    pub fn get(&self, secret: Uuid) -> Option<String> {
        self.logs.borrow().iter().find(|(each, _)| *each == secret).map(|(_, text)| text.clone())
    }
}

impl Shard {
    /// Keeps a log, and returns its URL.
    pub fn keep_error_log(&self, text: String, address: SocketAddr) -> String {
        let (mut logs, secret) = (self.error_logs.logs.borrow_mut(), Uuid::new_v4());
        logs.push_back((secret, text));
        let mut size: usize = logs.iter().map(|(_, text)| text.len()).sum();
        while let Some((_, oldest)) =
            (logs.len() > COUNT_MAX || size > SIZE_MAX).then(|| logs.pop_front()).flatten()
        {
            size -= oldest.len();
        }
        let scheme = if self.context.config.tls.is_some() { "https" } else { "http" };
        let name = format!("error_log_{:x}_{}", self.index, secret.simple());
        format!("{scheme}://{address}/api/_load_error_log?file={name}")
    }

    /// The log of this name, from whichever shard has it.
    pub async fn error_log(&self, name: &str) -> Option<String> {
        let (shard, secret) = name.strip_prefix("error_log_")?.split_once('_')?;
        let mailbox = self.context.shards.get(usize::from_str_radix(shard, 16).ok()?)?;
        let secret = Uuid::try_parse(secret).ok()?;
        mailbox.call(|reply| ToShard::ErrorLog(secret, reply)).await.ok()?
    }
}
