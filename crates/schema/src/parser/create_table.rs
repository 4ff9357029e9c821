//! `CREATE TABLE`, as StarRocks' and Doris' `SHOW CREATE TABLE` print it.

use std::collections::HashSet;

use super::column_type::column_type;
use super::cursor::Cursor;
use super::{Parser, SqlError};
use crate::{COLUMN_COUNT_MAX, Column, ColumnId, DefaultValue, Properties, Statement, TableSpec};

const KEYED_TABLES: &str = "only append tables (DUPLICATE KEY) are supported";

impl Parser {
    pub(super) fn create_table(&mut self) -> Result<Statement, SqlError> {
        let if_not_exists = self.cursor.eat("IF NOT EXISTS");
        let name = self.table_name()?;
        let columns = columns(&mut self.cursor)?;
        let mut spec =
            TableSpec { name, columns, comment: None, properties: Properties::default() };
        let mut notes = Vec::new();
        while clause(&mut self.cursor, &mut spec, &mut notes)? {}
        Ok(Statement::CreateTable { spec, if_not_exists, notes })
    }
}

fn columns(cursor: &mut Cursor) -> Result<Vec<Column>, SqlError> {
    let mut columns = Vec::new();
    let (mut names, mut leaf_count) = (HashSet::new(), 0);
    cursor.list(|cursor| {
        // `index VARCHAR(9)` looks the same, but nobody names an index after a type.
        let is_typed = ["VARCHAR", "CHAR", "INT", "BIGINT"].iter().any(|t| cursor.has_ahead(1, t));
        if cursor.is_at("INDEX") && cursor.has_ahead(2, "(") && !is_typed {
            cursor.skip_until(&[",", ")"]);
            return Ok(());
        }
        if cursor.eat_any(&["PRIMARY KEY", "UNIQUE KEY"]) {
            return Err(cursor.refuse(KEYED_TABLES));
        }
        let column = column(cursor, ColumnId(columns.len() as u32))?;
        if !names.insert(column.name.to_lowercase()) {
            return Err(
                cursor.refuse(format_args!("there are two columns named {:?}", column.name))
            );
        }
        leaf_count += column.column_type.leaf_count();
        if leaf_count > COLUMN_COUNT_MAX {
            return Err(
                cursor.refuse(format_args!("a table has at most {COLUMN_COUNT_MAX} columns"))
            );
        }
        columns.push(column);
        Ok(())
    })?;
    if columns.is_empty() {
        return Err(cursor.refuse("a table needs a column"));
    }
    Ok(columns)
}

fn column(cursor: &mut Cursor, id: ColumnId) -> Result<Column, SqlError> {
    let name = cursor.column_name()?;
    let column_type = column_type(cursor)?;
    let mut column = Column::new(id, name, column_type);
    loop {
        if cursor.eat("NOT NULL") {
            column.nullable = false;
        } else if cursor.eat("DEFAULT") {
            column.default = default_value(cursor)?;
        } else if cursor.eat("COMMENT") {
            column.comment = comment(cursor)?;
        } else if cursor.eat("AUTO_ADDED") {
            column.is_auto_added = true;
        } else if cursor.eat("PRIMARY KEY") {
            return Err(cursor.refuse(KEYED_TABLES));
        } else if cursor.eat_any(&["AUTO_INCREMENT", "AS"]) {
            return Err(cursor.refuse("AUTO_INCREMENT and generated columns are not supported"));
        } else if !cursor.eat("NULL") {
            return Ok(column);
        }
    }
}

fn default_value(cursor: &mut Cursor) -> Result<Option<DefaultValue>, SqlError> {
    let value = if cursor.eat("NULL") {
        return Ok(None);
    } else if cursor.eat_any(&["CURRENT_TIMESTAMP ( )", "NOW ( )", "( NOW ( ) )"]) {
        DefaultValue::CurrentTimestamp
    } else if cursor.eat("CURRENT_TIMESTAMP") {
        if cursor.is_at("(") {
            cursor.list(Cursor::number)?;
        }
        DefaultValue::CurrentTimestamp
    } else if cursor.eat_any(&["( UUID ( ) )", "UUID ( )"]) {
        DefaultValue::Uuid
    } else if let Some(truth) = ["true", "false"].into_iter().find(|word| cursor.eat(word)) {
        DefaultValue::Literal(truth.to_owned())
    } else if cursor.eat("-") {
        DefaultValue::Literal(format!("-{}", cursor.number()?))
    } else {
        let text = cursor.string().or_else(|_| cursor.number());
        let what = "a literal, CURRENT_TIMESTAMP or (uuid())";
        DefaultValue::Literal(text.map_err(|_| cursor.expected(what))?)
    };
    Ok(Some(value))
}

fn comment(cursor: &mut Cursor) -> Result<Option<String>, SqlError> {
    cursor.eat("=");
    Ok(Some(cursor.string()?).filter(|text| !text.is_empty()))
}

/// Reads one clause after the columns; `false` if none comes next.
fn clause(
    cursor: &mut Cursor,
    spec: &mut TableSpec,
    notes: &mut Vec<String>,
) -> Result<bool, SqlError> {
    if cursor.eat("ENGINE") {
        cursor.eat("=");
        cursor.expect("OLAP")?;
    } else if cursor.eat_any(&["DUPLICATE KEY", "ORDER BY", "DISTRIBUTED BY HASH"]) {
        let names: HashSet<_> = spec.columns.iter().map(|each| each.name.to_lowercase()).collect();
        cursor.list(|cursor| match cursor.identifier()? {
            name if names.contains(&name.to_lowercase()) => Ok(()),
            name => Err(cursor.refuse(format_args!("there is no column {name:?}"))),
        })?;
    } else if cursor.eat_any(&["PRIMARY KEY", "UNIQUE KEY", "AGGREGATE KEY"]) {
        return Err(cursor.refuse(KEYED_TABLES));
    } else if cursor.eat("COMMENT") {
        spec.comment = comment(cursor)?;
    } else if cursor.eat_any(&["PARTITION BY", "AUTO PARTITION BY"]) {
        cursor.skip_until(&["DISTRIBUTED BY", "ORDER BY", "PROPERTIES (", "COMMENT", ";"]);
        notes.push("PARTITION BY has no effect: the table is stored without partitions".into());
    } else if cursor.eat("PROPERTIES") {
        cursor.list(|cursor| {
            let key = cursor.string()?;
            cursor.expect("=")?;
            let value = cursor.string()?;
            spec.properties.set(&key, &value).map_err(|cause| cursor.refuse(cause))
        })?;
    } else if cursor.eat_any(&["DISTRIBUTED BY RANDOM", "BUCKETS AUTO"]) {
        // An append table has no buckets.
    } else if cursor.eat("BUCKETS") {
        cursor.number()?;
    } else {
        return Ok(false);
    }
    Ok(true)
}
