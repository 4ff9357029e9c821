//! HTTP Basic. A connection remembers its last credentials, so most requests only compare bytes.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::head::Head;
use crate::access::Account;
use crate::load::Refusal;
use crate::shard::Shard;

pub(super) struct Login {
    /// The value of the header, or nothing without one.
    credentials: Vec<u8>,
    pub account: Result<Arc<Account>, Refusal>,
}

fn use_basic() -> Refusal {
    Refusal::Denied("use HTTP Basic".into())
}

impl Default for Login {
    fn default() -> Self {
        Self { credentials: Vec::new(), account: Err(use_basic()) }
    }
}

impl Login {
    /// The request's credentials, unless this is their outcome.
    pub fn news_in(&self, head: &Head<'_>) -> Option<Vec<u8>> {
        let sent = head.header("authorization").unwrap_or_default();
        // A proxy may put several clients' requests on one connection.
        let is_same = bool::from(self.credentials.ct_eq(sent));
        let is_revoked = self.account.as_ref().is_ok_and(|account| account.is_revoked());
        (!is_same || is_revoked).then(|| sent.into())
    }

    pub async fn attempt(shard: &Shard, credentials: Vec<u8>) -> Self {
        let encoded = credentials
            .split_at_checked(6)
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Basic "));
        let pair = encoded.and_then(|(_, text)| BASE64_STANDARD.decode(text.trim_ascii()).ok());
        let pair = pair.unwrap_or_default();
        let account = match pair.iter().position(|&byte| byte == b':') {
            Some(colon) => shard.log_in(&pair[..colon], &pair[colon + 1..]).await,
            None => Err(use_basic()),
        };
        Self { credentials, account }
    }

    /// A failure holds only for the request that it was found for.
    pub fn forget_failure(&mut self) {
        if self.account.is_err() && !self.credentials.is_empty() {
            *self = Self::default();
        }
    }
}
