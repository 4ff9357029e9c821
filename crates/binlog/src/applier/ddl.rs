//! Follows DDL in place where that is certain to be right, and otherwise by a new copy.

use std::sync::Arc;

use millrace_schema::{Table, TableName};

use super::Applier;
use crate::alteration::altered;
use crate::definition::target_name;
use crate::error::{Error, Result};
use crate::sql::{Clause, Statement};

impl Applier<'_> {
    /// Text that is not legible is in another character set than UTF-8.
    pub(super) fn handle_ddl(
        &mut self,
        statement: Statement,
        is_legible: bool,
        is_certain: bool,
    ) -> Result<()> {
        let (is_alone, names) = (!self.is_in_transaction(), statement.tables());
        let (members, at) = self.at_event()?;
        let is_named = |name: &TableName| match &statement {
            Statement::DropDatabase(database) => name.database == *database,
            Statement::CreateIfMissing(_) => false,
            _ => names.contains(name),
        };
        let has_unknown_name = !is_legible && !format!("{names:?}").is_ascii();
        let keeps_cascades = match &statement {
            Statement::Alter(_, clauses) => {
                is_certain && clauses.iter().all(Clause::keeps_cascades)
            }
            Statement::CreateIfMissing(name) => members.has(name),
            _ => false,
        };
        let cause =
            Error::NeedsCopy("DDL has changed a table that its foreign keys lead to".into());
        members.fail_where(&at, &cause, |_, each| {
            !keeps_cascades && names.iter().any(|name| each.descends_from(name))
        })?;
        let concerned = members.wanting(&at, |name, _| {
            is_named(name) || has_unknown_name && !name.to_string().is_ascii()
        });
        if is_alone && !concerned.is_empty() {
            self.publish()?;
        }
        for name in &concerned {
            if !(is_alone && is_certain && self.follow_in_place(name, &statement)?) {
                // DDL waits for all transactions on its table.
                let (members, at) = self.at_event()?;
                let cause = Error::NeedsCopy("it has DDL that cannot be followed in place".into());
                members.fail(name, &at, cause, (!has_unknown_name).then(|| at.before.clone()))?;
            }
        }
        let (members, at) = self.at_event()?;
        let remains = |name: &&TableName| {
            !matches!(statement, Statement::DropTables(_)) && !concerned.contains(name)
        };
        names
            .iter()
            .filter(remains)
            .filter(|_| !has_unknown_name)
            .try_for_each(|name| members.notice(name, &at, true))?;
        // Only a listing can tell what the table is called.
        self.has_copies_to_take_in |= has_unknown_name;
        if is_alone {
            self.mappings.clear();
            self.commit()?;
        }
        if is_alone && !concerned.is_empty() { self.publish() } else { Ok(()) }
    }

    /// False if the table has to be copied. The batch before the statement has been published.
    fn follow_in_place(&mut self, name: &TableName, statement: &Statement) -> Result<bool> {
        let (settings, destination) = (&self.context.source.settings, &self.context.destination);
        let (members, at) = self.at_event()?;
        let follower = members.followers.get_mut(name).expect("it wants the statement");
        if let Some(copy) = &follower.copy {
            let is_inert = matches!(statement, Statement::Alter(_, clauses) if clauses.iter().all(|each| *each == Clause::Inert));
            return Ok(is_inert && at.end.rank() > copy.defined_at.rank());
        } else if follower.ahead.is_some() {
            return Ok(false);
        }
        let (target, mut new_name) = (&members.targets[&target_name(name)], name);
        let (definition, next): (_, Table) = match statement {
            Statement::DropTables(_) | Statement::DropDatabase(_) => {
                return members.remove(name).map(|()| true);
            }
            Statement::Truncate(_) => {
                (follower.is_changed, follower.is_cleared) = (true, true);
                return Ok(true);
            }
            Statement::Alter(altered_name, clauses) if altered_name == name => match &clauses[..] {
                [Clause::RenameTable(to)] => {
                    let keeps_columns = follower
                        .definition
                        .columns
                        .iter()
                        .all(|each| each.is_excluded != settings.has_column(to, &each.name));
                    if !keeps_columns
                        || !destination.can_rename()
                        || to.database != name.database
                        || !settings.has_table(to)
                        || members.targets.contains_key(&target_name(to))
                    {
                        return Ok(false);
                    }
                    new_name = to;
                    (follower.definition.clone(), target.renamed(target_name(to).table))
                }
                _ => match altered(&follower.definition, target, clauses, &|column| {
                    settings.has_column(name, column)
                }) {
                    Some(both) => both,
                    None => return Ok(false),
                },
            },
            _ => return Ok(false),
        };
        if new_name != name && members.has(new_name) {
            return Ok(false);
        }
        let (writer, next) = (members.writer_for(&definition)?, Arc::new(next));
        if members.targets.remove(&target_name(name)).as_ref() != Some(&next) {
            destination.redefine(next.clone())?;
        }
        members.targets.insert(next.spec.name.clone(), next);
        let mut follower = members.followers.remove(name).expect("it was there a moment ago");
        (follower.definition, follower.writer, follower.is_changed) = (definition, writer, true);
        members.followers.insert(new_name.clone(), follower);
        Ok(true)
    }
}
