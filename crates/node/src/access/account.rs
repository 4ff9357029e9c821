//! A user while the node runs, and what it may do.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use millrace_schema::Statement;
use serde::{Deserialize, Serialize};

use super::password::Proof;
use super::users_file::User;

/// In place of a database: all of them, and what belongs to none.
pub(crate) const WHOLE_NODE: &str = "*";

/// The databases that a user has each right on. `*` is the whole node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rights {
    /// To load rows, and to see definitions and the states of labels.
    pub write: BTreeSet<String>,
    /// That, and to create, alter, delete and drop.
    pub admin: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Right {
    Write,
    Admin,
}

pub(crate) struct Account {
    pub name: String,
    /// `None` for `root` on a node without users, who has every right and no password.
    pub(super) user: Option<User>,
    /// Of the password, once that has been verified.
    proof: OnceLock<Proof>,
    is_revoked: AtomicBool,
}

impl Account {
    pub(super) fn new(name: String, user: Option<User>) -> Self {
        Self { name, user, proof: OnceLock::new(), is_revoked: false.into() }
    }

    pub(super) fn root() -> Self {
        Self::new("root".into(), None)
    }

    pub(super) fn recognizes(&self, password: &[u8]) -> bool {
        match self.user {
            Some(_) => self.proof.get().is_some_and(|proof| proof.is_of(password)),
            None => password.is_empty(),
        }
    }

    pub(super) fn verify(&self, password: &[u8]) -> bool {
        let is_right = self.user.as_ref().is_some_and(|user| user.password.is_of(password));
        is_right.then(|| self.proof.get_or_init(|| Proof::of(password))).is_some()
    }

    pub(super) fn revoke(&self) {
        self.is_revoked.store(true, Ordering::Relaxed);
    }

    /// If so, its user has been changed or removed, and must log in again.
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Ordering::Relaxed)
    }

    pub fn may(&self, right: Right, database: &str) -> bool {
        let Some(User { rights, .. }) = &self.user else { return true };
        let covers = |all: &BTreeSet<String>| all.contains(database) || all.contains(WHOLE_NODE);
        (right == Right::Write && covers(&rights.write)) || covers(&rights.admin)
    }

    pub fn is_admin_anywhere(&self) -> bool {
        self.user.as_ref().is_none_or(|user| !user.rights.admin.is_empty())
    }

    pub fn check(&self, right: Right, database: &str) -> Result<(), String> {
        if self.may(right, database) {
            return Ok(());
        }
        let right = if right == Right::Write { "write" } else { "admin" };
        let place = if database == WHOLE_NODE { "the whole node" } else { database };
        Err(format!("the user {} lacks the right {right} on {place}", self.name))
    }

    /// Its name, if it may use only those transactions by their ids that it has begun.
    pub fn restriction(&self) -> Option<String> {
        (!self.may(Right::Admin, WHOLE_NODE)).then(|| self.name.clone())
    }

    pub fn check_statement(&self, statement: &Statement) -> Result<(), String> {
        use Statement::*;
        match statement {
            ShowDatabases => Ok(()),
            ShowTables { database } => self.check(Right::Write, database),
            ShowCreateTable { name } | ShowColumns { name } | ShowPartitions { name } => {
                self.check(Right::Write, &name.database)
            }
            CreateDatabase { name, .. } | DropDatabase { name, .. } => {
                self.check(Right::Admin, name)
            }
            CreateTable { spec, .. } => self.check(Right::Admin, &spec.name.database),
            DropTable { name, .. }
            | AlterTable { name, .. }
            | RenameTable { name, .. }
            | Delete { name, .. }
            | Optimize { name } => self.check(Right::Admin, &name.database),
            ShowTransactions | CommitPrepared { .. } | RollbackTransaction { .. } => {
                self.check(Right::Admin, WHOLE_NODE)
            }
        }
    }
}
