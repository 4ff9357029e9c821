//! A column's definition.

use super::SqlError;
use super::column_type::column_type;
use super::cursor::Cursor;
use crate::{ColumnDefinition, DefaultValue};

pub(super) fn column(cursor: &mut Cursor) -> Result<ColumnDefinition, SqlError> {
    let (name, column_type) = (cursor.column_name()?, column_type(cursor)?);
    let (nullable, default, comment, is_auto_added) = Default::default();
    let mut column =
        ColumnDefinition { name, column_type, nullable, default, comment, is_auto_added };
    attributes(cursor, &mut column).map(|()| column)
}

pub(super) fn attributes(cursor: &mut Cursor, of: &mut ColumnDefinition) -> Result<(), SqlError> {
    loop {
        if cursor.eat("NOT NULL") {
            of.nullable = Some(false);
        } else if cursor.eat("NULL") {
            of.nullable = Some(true);
        } else if cursor.eat("DEFAULT") {
            of.default = Some(default_value(cursor)?);
        } else if cursor.eat("COMMENT") {
            of.comment = Some(comment(cursor)?);
        } else if cursor.eat("AUTO_ADDED") {
            of.is_auto_added = true;
        } else if cursor.eat_any(&["AUTO_INCREMENT", "AS"]) {
            return Err(cursor.refuse("AUTO_INCREMENT and generated columns are not supported"));
        } else {
            return Ok(());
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

pub(super) fn comment(cursor: &mut Cursor) -> Result<Option<String>, SqlError> {
    cursor.eat("=");
    Ok(Some(cursor.string()?).filter(|text| !text.is_empty()))
}
