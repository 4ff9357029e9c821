//! The statements that change a table: its definition, or which rows it keeps.

use super::column::{column, comment};
use super::create_table::{distribution, property};
use super::cursor::Cursor;
use super::expression::expression;
use super::{Parser, SqlError};
use crate::{Alteration, COLUMN_COUNT_MAX, Place, Selection, Statement, TableName};

impl Parser {
    pub(super) fn alter_table(&mut self) -> Result<Statement, SqlError> {
        let (name, cursor) = (self.table_name()?, &mut self.cursor);
        if cursor.eat_any(&["DROP PARTITION", "DROP PARTITIONS"]) {
            let if_exists = cursor.eat("IF EXISTS");
            let selection = Selection::Partitions { names: partition_names(cursor)?, if_exists };
            cursor.eat("FORCE");
            return Ok(Statement::Delete { name, selection });
        }
        if !cursor.is_at("RENAME COLUMN") && cursor.eat_any(&["RENAME TO", "RENAME"]) {
            return self.rename_to(name);
        }
        let alterations = cursor.items(alterations)?.concat();
        if alterations.len() > COLUMN_COUNT_MAX {
            return Err(cursor.refuse(format_args!("it has over {COLUMN_COUNT_MAX} clauses")));
        }
        Ok(Statement::AlterTable { name, alterations })
    }

    pub(super) fn rename_table(&mut self) -> Result<Statement, SqlError> {
        let name = self.table_name()?;
        self.cursor.expect("TO").and_then(|()| self.rename_to(name))
    }

    fn rename_to(&mut self, name: TableName) -> Result<Statement, SqlError> {
        if self.cursor.has_ahead(1, ".") {
            if self.name()? != name.database {
                return Err(self.cursor.refuse("a table stays in its database"));
            }
            self.cursor.expect(".")?;
        }
        Ok(Statement::RenameTable { name, new_name: self.name()? })
    }

    pub(super) fn truncate(&mut self) -> Result<Statement, SqlError> {
        let (name, cursor) = (self.table_name()?, &mut self.cursor);
        let selection = match cursor.eat_any(&["PARTITION", "PARTITIONS"]) {
            true => Selection::Partitions { names: partition_names(cursor)?, if_exists: false },
            false => Selection::All,
        };
        Ok(Statement::Delete { name, selection })
    }

    pub(super) fn delete(&mut self) -> Result<Statement, SqlError> {
        let (name, cursor) = (self.table_name()?, &mut self.cursor);
        if !cursor.eat("WHERE") {
            return Err(cursor.expected("WHERE (TRUNCATE TABLE removes all rows)"));
        }
        Ok(Statement::Delete { name, selection: Selection::Where(expression(cursor)?) })
    }
}

fn partition_names(cursor: &mut Cursor) -> Result<Vec<String>, SqlError> {
    let name = |cursor: &mut Cursor| {
        if cursor.is_at_string() { cursor.string() } else { cursor.identifier() }
    };
    if cursor.is_at("(") { cursor.list(name) } else { cursor.items(name) }
}

/// One clause. Only `ADD COLUMN (…, …)` is more than one alteration.
fn alterations(cursor: &mut Cursor) -> Result<Vec<Alteration>, SqlError> {
    if cursor.eat("ADD PARTITION") {
        return Err(cursor.refuse("a partition is made by its first row"));
    }
    if cursor.eat_any(&["ADD COLUMN", "ADD"]) {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        let added = |cursor: &mut Cursor| {
            let (definition, place) = (column(cursor)?, place(cursor)?);
            Ok(Alteration::AddColumn { definition, place, if_not_exists })
        };
        return if cursor.is_at("(") { cursor.list(added) } else { Ok(vec![added(cursor)?]) };
    }
    Ok(vec![if cursor.eat_any(&["DROP COLUMN", "DROP"]) {
        let if_exists = cursor.eat("IF EXISTS");
        Alteration::DropColumn { name: cursor.identifier()?, if_exists }
    } else if cursor.eat("RENAME COLUMN") {
        let from = cursor.identifier()?;
        // Doris leaves it out.
        cursor.eat("TO");
        Alteration::RenameColumn { from, to: cursor.column_name()? }
    } else if cursor.eat_any(&["MODIFY COLUMN", "MODIFY"]) {
        Alteration::ModifyColumn { definition: column(cursor)?, place: place(cursor)? }
    } else if cursor.eat("DISTRIBUTED BY") {
        let (columns, buckets) = distribution(cursor)?;
        Alteration::Distribute { columns, buckets }
    } else if cursor.eat("SET") {
        Alteration::SetProperties(cursor.list(property)?)
    } else if cursor.eat("COMMENT") {
        Alteration::SetComment(comment(cursor)?)
    } else {
        return Err(cursor.expected(
            "ADD, DROP, MODIFY or RENAME COLUMN, RENAME, DROP PARTITION, DISTRIBUTED BY, SET or \
             COMMENT",
        ));
    }])
}

fn place(cursor: &mut Cursor) -> Result<Option<Place>, SqlError> {
    if cursor.eat("AFTER") {
        return Ok(Some(Place::After(cursor.identifier()?)));
    }
    Ok(cursor.eat("FIRST").then_some(Place::First))
}
