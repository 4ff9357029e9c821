//! Gives row events to the tables that they concern.

use std::cell::Cell;
use std::rc::Rc;

use millrace_schema::TableName;

use super::Applier;
use super::follower::Follower;
use crate::definition::{Cascade, SourceTable};
use crate::error::{Error, Result};
use crate::event::{Operation, Rows};
use crate::layout::Layout;
use crate::source::Source;

/// The source gives a table a new id whenever it opens it again.
const MAPPINGS_MAX: usize = 10_000;
/// Past this, changes wait for their commit on disk.
const MEMORY_MAX: usize = 48 << 20;
/// Of events, between two counts. A NULL is one bit there and twelve bytes here.
const COUNT_INTERVAL: usize = 256 << 10;

/// What a table id stands for.
pub(super) struct Mapping {
    table_map: Vec<u8>,
    name: TableName,
    layout: Result<Layout>,
    /// The tables that its foreign keys may change.
    children: Vec<TableName>,
    /// Against its table's definition.
    is_checked: Cell<bool>,
}

impl Applier<'_> {
    pub(super) fn forget_mappings_if_many(&mut self) {
        if self.mappings.len() > MAPPINGS_MAX {
            self.mappings.clear();
        }
    }

    pub(super) fn handle_table_map(&mut self, table_id: u64, table_map: &[u8]) -> Result<()> {
        if self.mappings.get(&table_id).is_some_and(|known| known.table_map == table_map) {
            return Ok(());
        }
        let (name, layout) = Layout::parse(table_map, self.dialect)?;
        let (members, at) = self.at_event()?;
        members.notice(&name, &at, false)?;
        let children =
            members.followers.iter().filter(|(_, follower)| follower.descends_from(&name));
        let children = children.map(|(child, _)| child.clone()).collect();
        let mapping = Mapping {
            table_map: table_map.into(),
            name,
            layout,
            children,
            is_checked: false.into(),
        };
        self.mappings.insert(table_id, Rc::new(mapping));
        Ok(())
    }

    pub(super) fn handle_rows(&mut self, rows: &Rows<'_>) -> Result<()> {
        let mapping = self
            .mappings
            .get(&rows.table_id)
            .ok_or_else(|| Error::malformed("rows of no table"))?
            .clone();
        let (source, name) = (&self.context.source, &mapping.name);
        let (members, at) = self.at_event()?;
        for child in &mapping.children {
            let follower = members.followers.get(child).filter(|follower| follower.wants(&at));
            if follower.is_some_and(|follower| {
                follower.definition.cascades.iter().any(|each| mapping.sets_off(each, rows))
            }) {
                members.fail(
                    child,
                    &at,
                    Error::NeedsCopy(format!("a change to {name} may have cascaded to it")),
                    None,
                )?;
            }
        }
        let Some(follower) = members.followers.get_mut(name).filter(|follower| follower.wants(&at))
        else {
            return Ok(());
        };
        let layout = mapping
            .checked_layout(&follower.definition, (!follower.has_in_copy(&at)).then_some(source));
        match layout.and_then(|layout| follower.apply(layout, rows, &at)) {
            Ok(count) => self.batch.row_changes += count,
            Err(error) => members.fail(name, &at, error, None)?,
        }
        self.batch.size += rows.images.len();
        self.batch.uncounted_size += rows.images.len();
        if self.batch.uncounted_size >= COUNT_INTERVAL { self.spill_if_need_be() } else { Ok(()) }
    }

    fn spill_if_need_be(&mut self) -> Result<()> {
        self.batch.uncounted_size = 0;
        let followers = &mut self.members.followers;
        while followers.values().map(Follower::memory).sum::<usize>() > MEMORY_MAX {
            let (name, largest) = followers
                .iter_mut()
                .max_by_key(|(_, each)| each.memory())
                .expect("something takes the memory");
            largest.seal().map_err(|error| error.about(name))?;
            largest.writer.clear();
            largest.changes.spill(self.context.copies.path())?;
        }
        Ok(())
    }
}

impl Follower {
    pub(super) fn descends_from(&self, parent: &TableName) -> bool {
        self.definition.cascades.iter().any(|cascade| cascade.parent == *parent)
    }
}

impl Mapping {
    /// With `source`, an error says whether a copy would help.
    fn checked_layout(&self, definition: &SourceTable, source: Option<&Source>) -> Result<&Layout> {
        let layout = self.layout.as_ref().map_err(Error::clone)?;
        if !self.is_checked.get()
            && let Some(difference) = layout.difference_from(definition)
        {
            let today =
                source.map(|source| source.connect()?.describe(&self.name)).transpose()?.flatten();
            return Err(match today {
                Some(today) if today.table == *definition => {
                    Error::Halt(format!("{difference}; copy it again, or exclude it"))
                }
                _ => Error::NeedsCopy(difference),
            });
        }
        self.is_checked.set(true);
        Ok(layout)
    }

    fn sets_off(&self, cascade: &Cascade, rows: &Rows<'_>) -> bool {
        if !rows.checks_foreign_keys || cascade.parent != self.name {
            return false;
        }
        let Some(places) = &cascade.updated else { return rows.operation == Operation::Delete };
        let stays_the_same = |layout: &Layout| {
            let mut is_same = true;
            let read = layout.for_each_row(rows, |before, after| {
                is_same &= places.iter().all(|&place| before.get(place) == after.get(place));
                Ok(())
            });
            read.is_ok() && is_same
        };
        rows.operation.is_update() && !self.layout.as_ref().is_ok_and(stays_the_same)
    }
}
