//! Who may use the node and for what, and what keeps that private. See `docs/security.md`.

mod account;
mod password;
mod secret;
mod tls;
mod users_file;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use millrace_core::lock;

pub use self::account::Rights;
pub(crate) use self::account::{Account, Right, WHOLE_NODE};
use self::password::PasswordHash;
pub(crate) use self::secret::ClusterSecret;
pub(crate) use self::tls::Tls;
pub use self::users_file::UsersFile;
use crate::{Config, NodeError, TlsConfig};

/// Refuses an address that others can reach, unless `setting` has given it credentials.
pub(crate) fn check_exposure(
    address: SocketAddr,
    (setting, is_set): (&str, bool),
) -> Result<(), NodeError> {
    (address.ip().is_loopback() || is_set).then_some(()).ok_or_else(|| {
        NodeError::Config(format!("{address} is not a loopback address, so it needs {setting}"))
    })
}

/// Only new connections ask it. They keep their accounts, so a request takes no lock.
pub(crate) struct Gate {
    users_file: Option<PathBuf>,
    tls_files: Option<TlsConfig>,
    accounts: Mutex<BTreeMap<String, Arc<Account>>>,
    tls: Mutex<Option<Tls>>,
    /// So that guesses take one core at most.
    hashing: Mutex<()>,
}

/// Has a node read its users and its certificate again, from any thread.
#[derive(Clone)]
pub struct Reloader(pub(crate) Arc<Gate>);

impl Reloader {
    /// Blocks. If it fails, nothing has changed.
    pub fn reload(&self) -> io::Result<()> {
        self.0.reload()
    }
}

impl Gate {
    pub fn open(Config { users_file, tls, .. }: &Config) -> Result<Arc<Self>, NodeError> {
        let (users_file, tls_files) = (users_file.clone(), tls.clone());
        let root = users_file.is_none().then(|| ("root".into(), Account::root().into()));
        let (accounts, (tls, hashing)) = (BTreeMap::from_iter(root).into(), Default::default());
        let gate = Self { users_file, tls_files, accounts, tls, hashing };
        gate.reload().map_err(|error| NodeError::Config(error.to_string()))?;
        Ok(gate.into())
    }

    fn reload(&self) -> io::Result<()> {
        let tls = self.tls_files.as_ref().map(Tls::read).transpose()?;
        if let Some(UsersFile { users, .. }) =
            self.users_file.as_deref().map(UsersFile::read).transpose()?
        {
            let mut accounts = lock(&self.accounts);
            accounts
                .extract_if(.., |name, account| users.get(name) != account.user.as_ref())
                .for_each(|(_, outdated)| outdated.revoke());
            for (name, user) in users {
                accounts
                    .entry(name.clone())
                    .or_insert_with(|| Account::new(name, Some(user)).into());
            }
        }
        *lock(&self.tls) = tls;
        Ok(())
    }

    /// Set if every connection must have it.
    pub fn tls(&self) -> Option<Tls> {
        self.tls_files.as_ref().and_then(|_| lock(&self.tls).clone())
    }

    pub fn has_users(&self) -> bool {
        self.users_file.is_some()
    }

    fn account(&self, user: &[u8]) -> Option<Arc<Account>> {
        lock(&self.accounts).get(str::from_utf8(user).ok()?).cloned()
    }

    /// At once, if the password has been verified before. Failing this says nothing.
    pub fn recognize(&self, user: &[u8], password: &[u8]) -> Option<Arc<Account>> {
        self.account(user).filter(|account| account.recognizes(password))
    }

    /// Blocks, and for as long if there is no such user.
    pub fn verify(&self, user: &[u8], password: &[u8]) -> Option<Arc<Account>> {
        let _turn = lock(&self.hashing);
        let Some(account) = self.account(user) else {
            PasswordHash::of_nothing().is_of(password);
            return None;
        };
        (account.recognizes(password) || account.verify(password)).then_some(account)
    }
}
