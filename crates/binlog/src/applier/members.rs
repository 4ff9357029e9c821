//! The replica's tables: those that follow the log, and those that await a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use millrace_core::lock;
use millrace_schema::{Table, TableName};

use super::Memory;
use super::follower::{Follower, Moment};
use crate::CopyStatus;
use crate::copy::Order;
use crate::definition::{SourceTable, target_name};
use crate::destination::{Bookmark, StoredTable};
use crate::error::{Error, Result};
use crate::position::{Coordinates, Position};
use crate::replica::Context;
use crate::row_writer::RowWriter;
use crate::source::{Connection, Span};
use crate::value::Charset;

/// All by their names on the source, but for `targets`.
pub(super) struct Members<'a> {
    context: &'a Context,
    pub followers: BTreeMap<TableName, Follower>,
    awaiting_copy: BTreeSet<TableName>,
    /// Views and sequences.
    ignored: BTreeSet<TableName>,
    /// The source's tables were listed after this, so only later events can show a new one.
    listed_at: Coordinates,
    /// An earlier event may have dropped one of these, and another have made it again.
    listed: BTreeSet<TableName>,
    pub targets: BTreeMap<TableName, Arc<Table>>,
    /// Where the first of the followers' copies will be ready, as its rank.
    next_ready: Option<(u64, u64)>,
    charsets: HashMap<String, Arc<Charset>>,
}

/// `None` if the table has to be copied.
fn bookmark_of(StoredTable { table, bookmark }: &StoredTable) -> Result<Option<Bookmark>> {
    let bookmark = bookmark.as_deref().map(serde_json::from_str::<Bookmark>).transpose();
    let bookmark = bookmark.map_err(|error| {
        Error::Halt(format!("the position of {} cannot be read: {error}", table.spec.name))
    })?;
    Ok(bookmark.filter(|bookmark| bookmark.schema_version == table.schema_version))
}

/// After a clean stop all tables are at one position, which readers can have without the source.
pub(crate) fn declare_stored_position(context: &Context) -> Result<()> {
    let bookmarks = context
        .destination
        .tables()?
        .iter()
        .map(bookmark_of)
        .collect::<Result<Option<Vec<_>>>>()?;
    let mut positions: Vec<_> =
        bookmarks.into_iter().flatten().map(|each| each.reached.position).collect();
    positions.dedup();
    if let ([position], []) = (&positions[..], &context.copies.orders()?[..]) {
        lock(&context.status).position = Some(position.to_string());
        context.destination.commit(Vec::new(), Some(position.to_string()))?;
    }
    Ok(())
}

impl<'a> Members<'a> {
    /// From what is stored and what the source has. Also returns where to read the log from.
    pub fn gather(
        context: &'a Context,
        memory: &Memory,
        connection: &mut Connection,
    ) -> Result<(Self, Position)> {
        let (span, listed_at) = (connection.span()?, connection.log_end()?);
        let (followers, awaiting_copy, ignored, targets, next_ready, charsets) = Default::default();
        let mut members = Self {
            context,
            followers,
            awaiting_copy,
            ignored,
            listed_at,
            listed: BTreeSet::new(),
            targets,
            next_ready,
            charsets,
        };
        let (mut bookmarks, mut starts) = (BTreeMap::new(), Vec::new());
        for stored in context.destination.tables()? {
            bookmarks.extend(
                bookmark_of(&stored)?
                    .map(|bookmark| (bookmark.source.clone(), (stored.table.id, bookmark))),
            );
            members.targets.insert(stored.table.spec.name.clone(), stored.table);
        }
        lock(&context.status).copies.clear();
        for order in context.copies.orders()? {
            if bookmarks.get(&order.table).is_some_and(|(_, bookmark)| bookmark.copy == order.id) {
                context.copies.remove(&order.table)?;
            } else {
                bookmarks.remove(&order.table);
                starts.extend(members.take_in_copy(order, &span)?);
            }
        }
        for (name, (id, Bookmark { reached: stored, copy, definition, .. })) in bookmarks {
            let stored = Rc::new(stored);
            let reached = memory
                .reached
                .get(&id)
                .filter(|each| each.position.covers(&stored.position))
                .unwrap_or(&stored)
                .clone();
            match span.check(&reached.position).and_then(|()| span.check(reached.read_from())) {
                Err(Error::NeedsCopy(cause)) => members.order_copy(&name, cause, None)?,
                checked => {
                    checked?;
                    let writer = members.writer_for(&definition)?;
                    let follower =
                        Follower::new(definition, writer, copy, reached.position.clone());
                    members.followers.insert(name, Follower { stored: Some(stored), ..follower });
                    starts.push(reached.read_from().clone());
                }
            }
        }
        members.take_in_listing(connection.tables()?)?;
        members.handle_copies_changed();
        let from = starts.iter().try_fold(span.newest, |from, start| from.shared_with(start));
        Ok((members, from.expect("the span has checked each")))
    }

    /// Returns where it needs the log from, if it is finished.
    fn take_in_copy(&mut self, order: Order, span: &Span) -> Result<Option<Position>> {
        self.report_copy(&order);
        let Some(copy) = order.progress.clone().filter(|_| order.is_finished()) else {
            self.awaiting_copy.insert(order.table);
            return Ok(None);
        };
        if copy.defined_at.server != self.listed_at.server
            || copy.defined_at.rank() > self.listed_at.rank()
            || span.check(&copy.from).is_err()
        {
            return self
                .order_copy(&order.table, "the log that its last copy needs is gone".into(), None)
                .map(|()| None);
        }
        let (from, writer) = (copy.from.clone(), self.writer_for(&copy.definition)?);
        let follower = Follower::new(copy.definition.clone(), writer, order.id, from.clone());
        let earlier = Some(&copy.undecided_from).filter(|each| span.check(each).is_ok());
        let from = earlier.and_then(|earlier| from.shared_with(earlier)).unwrap_or(from);
        self.followers.insert(
            order.table,
            Follower { copy: Some(copy), is_changed: true, is_cleared: true, ..follower },
        );
        Ok(Some(from))
    }

    fn take_in_listing(&mut self, listing: Vec<(TableName, bool)>) -> Result<()> {
        for (name, holds_rows) in listing {
            if !holds_rows {
                self.ignored.insert(name);
                continue;
            } else if !self.has(&name) {
                self.order_copy(&name, "it has no copy yet".into(), None)?;
            }
            self.listed.insert(name);
        }
        let claimed: BTreeSet<_> =
            self.followers.keys().chain(&self.awaiting_copy).map(target_name).collect();
        let unclaimed: Vec<_> =
            self.targets.keys().filter(|name| !claimed.contains(name)).cloned().collect();
        unclaimed.iter().try_for_each(|name| self.remove_target(name))
    }

    pub fn has(&self, name: &TableName) -> bool {
        self.followers.contains_key(name) || self.awaiting_copy.contains(name)
    }

    pub fn writer_for(&mut self, definition: &SourceTable) -> Result<RowWriter> {
        RowWriter::new(definition, |name| {
            if !self.charsets.contains_key(name) {
                let charset = Charset::of_unicode(name)
                    .map_or_else(|| self.context.source.connect()?.list_charset(name), Ok)?;
                self.charsets.insert(name.into(), charset.into());
            }
            Ok(self.charsets[name].clone())
        })
    }

    /// Orders a copy of a table that an event names, if it is new. DDL may have made anything a table.
    pub fn notice(&mut self, name: &TableName, at: &Moment<'_>, is_ddl: bool) -> Result<()> {
        let is_new = !self.has(name)
            && (is_ddl || !self.ignored.contains(name))
            && self.context.source.settings.has_table(name);
        if is_new && (at.end.rank() > self.listed_at.rank() || self.listed.contains(name)) {
            self.order_copy(name, "it is new".into(), is_ddl.then(|| at.before.clone()))?;
        }
        Ok(())
    }

    /// Its rows stay as they are until the copy replaces them.
    pub fn order_copy(
        &mut self,
        name: &TableName,
        cause: String,
        visible: Option<Position>,
    ) -> Result<()> {
        let target = target_name(name);
        // Names differ only where one has an underscore here.
        let others =
            self.followers.keys().chain(&self.awaiting_copy).filter(|_| target.table.contains('_'));
        if let Some(other) =
            others.filter(|other| *other != name).find(|other| target_name(other) == target)
        {
            return Err(Error::Halt(format!(
                "{name} and {other} would both be {target} here; exclude one"
            )));
        }
        tracing::info!(table = %name, cause, "copying from the source");
        let order = Order::new(name.clone(), cause, visible);
        self.context.copies.put(&order)?;
        self.followers.remove(name);
        self.awaiting_copy.insert(name.clone());
        self.report_copy(&order);
        self.handle_copies_changed();
        Ok(())
    }

    /// The table cannot follow this event.
    pub fn fail(
        &mut self,
        name: &TableName,
        at: &Moment<'_>,
        error: Error,
        visible: Option<Position>,
    ) -> Result<()> {
        match (self.followers.get_mut(name), error) {
            (Some(follower), Error::NeedsCopy(_) | Error::Halt(_)) if follower.has_in_copy(at) => {
                drop(follower.take_changes());
                follower.skipped_group = at.group;
                Ok(())
            }
            (_, Error::NeedsCopy(cause)) => self.order_copy(name, cause, visible),
            (_, error) => Err(error.about(name)),
        }
    }

    pub fn wanting(
        &self,
        at: &Moment<'_>,
        is_chosen: impl Fn(&TableName, &Follower) -> bool,
    ) -> Vec<TableName> {
        let chosen = self
            .followers
            .iter()
            .filter(|(name, follower)| is_chosen(name, follower) && follower.wants(at));
        chosen.map(|(name, _)| name.clone()).collect()
    }

    pub fn fail_where(
        &mut self,
        at: &Moment<'_>,
        error: &Error,
        is_chosen: impl Fn(&TableName, &Follower) -> bool,
    ) -> Result<()> {
        self.wanting(at, is_chosen)
            .iter()
            .try_for_each(|name| self.fail(name, at, error.clone(), None))
    }

    /// With its rows, and any order to copy it.
    pub fn remove(&mut self, name: &TableName) -> Result<()> {
        self.remove_target(&target_name(name))?;
        self.followers.remove(name);
        if self.awaiting_copy.remove(name) { self.forget_copy(name) } else { Ok(()) }
    }

    fn remove_target(&mut self, target: &TableName) -> Result<()> {
        Ok(self
            .targets
            .remove(target)
            .map_or(Ok(()), |table| self.context.destination.remove(table.id))?)
    }

    pub fn forget_copy(&mut self, name: &TableName) -> Result<()> {
        self.context.copies.remove(name)?;
        let table = name.to_string();
        lock(&self.context.status).copies.retain(|copy| copy.table != table);
        self.handle_copies_changed();
        Ok(())
    }

    fn report_copy(&self, Order { table, cause, progress, .. }: &Order) {
        let (table, rows) =
            (table.to_string(), progress.as_ref().map_or(0, |progress| progress.rows));
        let copies = &mut lock(&self.context.status).copies;
        copies.retain(|copy| copy.table != table);
        copies.push(CopyStatus { table, cause: cause.clone(), rows, rows_estimated: rows });
    }

    fn handle_copies_changed(&mut self) {
        let ready = self
            .followers
            .values()
            .filter_map(|follower| follower.copy.as_ref()?.ready_at.as_ref());
        self.next_ready = ready.map(Coordinates::rank).min();
        lock(&self.context.status).handle_copies_changed();
    }

    pub fn awaits_copies(&self) -> bool {
        !self.awaiting_copy.is_empty()
    }

    pub fn has_copies_catching_up(&self) -> bool {
        self.next_ready.is_some()
    }

    /// Such a copy is published at once, before anything can make it outdated.
    pub fn has_copy_ready_at(&self, boundary: &Coordinates) -> bool {
        self.next_ready.is_some_and(|rank| rank <= boundary.rank())
    }
}
