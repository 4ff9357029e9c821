//! Fences a cluster's deposed writers out of a table.
//!
//! A lease cannot stop a put. So each writer first commits its term, and none commits after reading
//! a higher one. As a commit never replaces another, nobody can get past one without reading it.

use millrace_machine::machine;
use millrace_schema::Table;

use super::DeltaLog;
use super::actions::{Action, Operation};
use super::replay::Replay;
use crate::TableError;

/// One of the two writers that a cluster has for a table. Its successor has a higher number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// Commits what the nodes offer, and nothing else.
    Leader(u64),
    /// Does all the rest.
    Owner(u64),
}

impl Term {
    /// Who it is, in a word.
    pub fn role(self) -> &'static str {
        match self {
            Self::Leader(_) => "leader",
            Self::Owner(_) => "owner",
        }
    }

    /// The first is 1.
    pub fn number(self) -> u64 {
        let (Self::Leader(number) | Self::Owner(number)) = self;
        number
    }

    pub(super) fn app_id(self) -> String {
        format!("millrace.term.{}", self.role())
    }
}

impl DeltaLog {
    /// Reads the log, and commits the term unless the table has it.
    pub(crate) fn open_in_term(
        folder: &crate::TableFolder,
        table: &Table,
        term: Term,
    ) -> Result<Self, TableError> {
        let mut log = Self::open(folder, table)?.in_term(Some(term))?;
        while log.mark(&term.app_id()) != Some(term.number()) {
            let before = log.txns.clone();
            if !log.take_next_version()? {
                log.txns = before;
                log = log.advanced(table)?;
            }
        }
        Ok(log)
    }

    /// Commits no change, so that nobody else can commit on this version. False if somebody has.
    pub(crate) fn take_next_version(&mut self) -> Result<bool, TableError> {
        self.write_version(vec![Action::commit_info(Operation::TakeOver, true)], Vec::new())
    }

    fn in_term(self, term: Option<Term>) -> Result<Self, TableError> {
        match term {
            Some(term) if self.mark(&term.app_id()) > Some(term.number()) => {
                Err(TableError::Deposed(term.role()))
            }
            _ => Ok(Self { term, ..self }),
        }
    }

    /// The latest version, for which only the commits after this one are read.
    pub(crate) fn advanced(&self, table: &Table) -> Result<Self, TableError> {
        let (mut replay, mut version) = (Replay::after(self), self.version);
        while let Some(actions) = self.folder.find_commit(version + 1)? {
            actions.into_iter().for_each(|action| replay.apply(action));
            version += 1;
        }
        if !self.is_kept()? {
            return Self::open(&self.folder, table)?.in_term(self.term);
        }
        let log = Self {
            lacks_commit: self.lacks_commit && version == self.version,
            changed_txns: self.changed_txns.clone(),
            oldest_version: self.oldest_version,
            checkpoints: self.checkpoints.clone(),
            unchecked_since: self.unchecked_since.or_else(|| Some(machine().wall_time())),
            ..Self::replayed(&self.folder, table, version, replay, &self.files)?
        };
        log.in_term(self.term)
    }
}
