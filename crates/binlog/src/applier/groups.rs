//! The transitions: where each group of events starts and ends, and what becomes of its rows.

use super::Applier;
use super::follower::Moment;
use super::held::Held;
use crate::error::{Error, Result};
use crate::event::{Event, Query};
use crate::position::{Gtid, Position};
use crate::source::GroupStart;
use crate::sql::{Dialect, Statement};

/// Bits of `sql_mode`.
const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
/// Under MariaDB's `ORACLE`, `MAXDB` and `EMPTY_STRING_IS_NULL`, types and defaults mean other things.
const UNUSUAL_MODES: u64 = 1 << 9 | 1 << 12 | 1 << 32;

pub(super) struct Group {
    start: GroupStart,
    phase: Phase,
    held: Option<Held>,
}

#[derive(PartialEq)]
enum Phase {
    /// One statement follows, which opens a transaction or is all of the group.
    Announced,
    Transaction,
    /// The XA transaction with this id has no further rows.
    XaEnded(String),
}

fn out_of_place() -> Error {
    Error::Halt("the source sent an event that is in no transaction".into())
}

impl<'a> Applier<'a> {
    pub(super) fn begin_group(&mut self, start: GroupStart) -> Result<()> {
        if self.group.is_some() {
            return Err(Error::malformed("a transaction without an end"));
        } else if start.gtid == Gtid::Anonymous && !matches!(self.position, Position::File(_)) {
            return Err(Error::Passing("the source has stopped using GTIDs".into()));
        }
        self.forget_mappings_if_many();
        let phase = if start.is_transaction { Phase::Transaction } else { Phase::Announced };
        let held = start.is_xa.then(|| Held::new(self.context.copies.path()));
        (self.group, self.groups_begun) =
            (Some(Group { start, phase, held }), self.groups_begun + 1);
        Ok(())
    }

    /// The tables, and where in the log they are being asked to go.
    pub(super) fn at_event(&mut self) -> Result<(&mut super::Members<'a>, Moment<'_>)> {
        let gtid = &self.group.as_ref().ok_or_else(out_of_place)?.start.gtid;
        Ok((
            &mut self.members,
            Moment {
                gtid,
                group: self.groups_begun,
                before: &self.position,
                end: &self.stream.end,
            },
        ))
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.phase != Phase::Announced)
    }

    pub(super) fn handle_event(&mut self, code: u8, data: &[u8]) -> Result<()> {
        let held = self.group.as_mut().and_then(|group| group.held.as_mut());
        match (Event::parse(code, data)?, held) {
            (Event::TableMap { .. } | Event::Rows(_), Some(held)) => Ok(held.push(code, data)?),
            (Event::TableMap { table_id, body }, _) => self.handle_table_map(table_id, body),
            (Event::Rows(rows), _) => self.handle_rows(&rows),
            (Event::Query(query), _) => self.handle_query(&query),
            (Event::Commit | Event::XaPrepare { is_one_phase: true }, _) => self.commit(),
            (Event::XaPrepare { .. }, _) => self.prepare(),
            (Event::Remark, _) => Ok(()),
            (Event::Incident, _) => {
                self.halt_all("the source says that its log lacks changes; copy all tables again")
            }
            (Event::Unknown(code), _) => {
                self.halt_all(&format!("the log has an event of the unknown type {code}"))
            }
        }
    }

    fn handle_query(&mut self, query: &Query<'_>) -> Result<()> {
        let dialect = Dialect {
            has_ansi_quotes: query.sql_mode & ANSI_QUOTES != 0,
            has_plain_backslashes: query.sql_mode & NO_BACKSLASH_ESCAPES != 0,
            ..self.dialect
        };
        let (text, folder) = (String::from_utf8_lossy(&query.text), self.context.copies.path());
        let group = self.group.as_mut().ok_or_else(out_of_place)?;
        match Statement::parse(&text, &String::from_utf8_lossy(query.database), dialect) {
            Statement::Begin => group.phase = Phase::Transaction,
            Statement::XaStart => (group.phase, group.held) = (Phase::Transaction, Some(Held::new(folder))),
            Statement::XaEnd(id) => group.phase = Phase::XaEnded(id),
            Statement::Savepoint(name) => group.held.get_or_insert_with(|| Held::new(folder)).save(name)?,
            Statement::RollbackTo(name) => {
                if group.held.as_mut().map(|held| held.roll_back_to(&name)).transpose()? != Some(true) {
                    self.doubt_rows_so_far()?;
                }
            }
            Statement::Commit => self.commit()?,
            Statement::Rollback => self.doubt_rows_so_far().and_then(|()| self.commit())?,
            Statement::XaCommit(id) => self.commit_prepared(&id)?,
            Statement::XaRollback(id) => {
                self.undecided.remove(&id);
                self.commit()?;
            }
            // Its text is left out, since it may hold anything.
            Statement::Unknown => self.halt_all(
                "a session has logged a change as a statement; set binlog_format = ROW for all sessions, and \
                 copy all tables again",
            )?,
            ddl => {
                let is_legible = query.text.is_ascii() || self.utf8_collations.contains(&query.collation);
                let is_certain = is_legible && !query.has_failed && !group.start.is_two_phase_alter && query.sql_mode & UNUSUAL_MODES == 0;
                self.handle_ddl(ddl, is_legible, is_certain)?;
            }
        }
        Ok(())
    }

    fn release_held(&mut self) -> Result<()> {
        let held = self.group.as_mut().ok_or_else(out_of_place)?.held.take();
        held.map_or(Ok(()), |held| held.replay(|code, data| self.handle_event(code, data)))
    }

    /// A rollback is logged only if a table without transactions was written, whose rows then stay.
    fn doubt_rows_so_far(&mut self) -> Result<()> {
        self.release_held()?;
        let (members, at) = self.at_event()?;
        let cause = Error::NeedsCopy("a transaction that changed it was partly rolled back".into());
        members.fail_where(&at, &cause, |_, follower| follower.last_changed_in == at.group)
    }

    fn halt_all(&mut self, cause: &str) -> Result<()> {
        let (gtid, before, end) = (
            self.group.as_ref().map_or(&Gtid::Anonymous, |group| &group.start.gtid),
            &self.position,
            &self.stream.end,
        );
        let at = Moment { gtid, group: self.groups_begun, before, end };
        let cause = Error::Halt(format!("at {}:{}, {cause}", end.file, end.offset));
        self.members.fail_where(&at, &cause, |_, _| true)?;
        if self.group.is_some() && !self.is_in_transaction() { self.commit() } else { Ok(()) }
    }

    fn prepare(&mut self) -> Result<()> {
        let group = self.group.as_mut().ok_or_else(out_of_place)?;
        let (Phase::XaEnded(id), Some(held)) = (&group.phase, group.held.take()) else {
            return Err(Error::malformed("an XA transaction"));
        };
        self.undecided.insert(id.clone(), (held, self.position.clone(), self.groups_begun));
        self.commit()
    }

    fn commit_prepared(&mut self, id: &str) -> Result<()> {
        if let Some((held, ..)) = self.undecided.remove(id) {
            held.replay(|code, data| self.handle_event(code, data))?;
        } else {
            let (members, at) = self.at_event()?;
            let cause = Error::NeedsCopy(
                "an XA transaction that is older than its copy has committed".into(),
            );
            members.fail_where(&at, &cause, |_, _| true)?;
        }
        self.commit()
    }

    /// Ends the group.
    pub(super) fn commit(&mut self) -> Result<()> {
        self.release_held()?;
        let GroupStart { gtid, time, .. } = self.group.take().ok_or_else(out_of_place)?.start;
        (self.batch.transactions, self.batch.behind_since) =
            (self.batch.transactions + 1, Some(time));
        self.pass(&gtid);
        Ok(())
    }

    pub(super) fn pass(&mut self, gtid: &Gtid) {
        self.boundary = self.stream.end.clone();
        self.position.advance(gtid, &self.boundary);
        self.batch.has_moved = true;
    }
}
