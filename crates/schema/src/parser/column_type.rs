//! The names of column types.

use std::collections::HashSet;

use super::SqlError;
use super::cursor::Cursor;
use crate::ColumnType;

const DECIMAL_PRECISION_MAX: u32 = 38;
/// StarRocks' own limit.
const NESTING_MAX: usize = 14;

pub(super) fn column_type(cursor: &mut Cursor) -> Result<ColumnType, SqlError> {
    nested_type(cursor, 0)
}

fn nested_type(cursor: &mut Cursor, depth: usize) -> Result<ColumnType, SqlError> {
    let name = cursor.identifier().map_err(|_| cursor.expected("a column type"))?.to_uppercase();
    if !matches!(name.as_str(), "ARRAY" | "MAP" | "STRUCT") {
        return scalar_type(cursor, &name);
    }
    if depth == NESTING_MAX {
        return Err(cursor.refuse(format_args!("types nest at most {NESTING_MAX} levels deep")));
    }
    cursor.expect("<")?;
    let nested = match name.as_str() {
        "ARRAY" => ColumnType::Array(nested_type(cursor, depth + 1)?.into()),
        "MAP" => {
            let key = nested_type(cursor, depth + 1)?;
            if key.is_nested() || key == ColumnType::Json {
                return Err(cursor.refuse(format_args!("the key of a MAP cannot be {key}")));
            }
            cursor.expect(",")?;
            ColumnType::Map(key.into(), nested_type(cursor, depth + 1)?.into())
        }
        _ => ColumnType::Struct(struct_fields(cursor, depth + 1)?),
    };
    cursor.expect(">").map(|()| nested)
}

fn struct_fields(cursor: &mut Cursor, depth: usize) -> Result<Vec<(String, ColumnType)>, SqlError> {
    let (mut fields, mut names) = (Vec::new(), HashSet::new());
    loop {
        let name = cursor.column_name()?;
        if !names.insert(name.to_lowercase()) {
            return Err(cursor.refuse(format_args!("there are two fields named {name:?}")));
        }
        cursor.eat(":");
        fields.push((name, nested_type(cursor, depth)?));
        if !cursor.eat(",") {
            return Ok(fields);
        }
    }
}

fn scalar_type(cursor: &mut Cursor, name: &str) -> Result<ColumnType, SqlError> {
    let size = |cursor: &mut Cursor| {
        cursor.number()?.parse::<u32>().map_err(|_| cursor.refuse("this is not a valid size"))
    };
    let sizes = if cursor.is_at("(") { cursor.list(size)? } else { Vec::new() };
    let decimal = |precision: u32, scale: u32| {
        if !(1..=DECIMAL_PRECISION_MAX).contains(&precision) || scale > precision {
            let rule = format!("1 to {DECIMAL_PRECISION_MAX} digits and no more after the point");
            return Err(cursor.refuse(format_args!("a DECIMAL has {rule}")));
        }
        Ok(ColumnType::Decimal { precision: precision as u8, scale: scale as u8 })
    };
    let column_type = match (name, sizes.as_slice()) {
        ("BOOLEAN" | "BOOL", []) => ColumnType::Boolean,
        ("TINYINT", [] | [_]) => ColumnType::TinyInt,
        ("SMALLINT", [] | [_]) => ColumnType::SmallInt,
        ("INT" | "INTEGER", [] | [_]) => ColumnType::Int,
        ("BIGINT", [] | [_]) => ColumnType::BigInt,
        ("LARGEINT", [] | [_]) => decimal(DECIMAL_PRECISION_MAX, 0)?,
        ("FLOAT", []) => ColumnType::Float,
        ("DOUBLE", []) => ColumnType::Double,
        (
            "DECIMAL" | "NUMERIC" | "DECIMALV3" | "DECIMAL32" | "DECIMAL64" | "DECIMAL128",
            [] | [_] | [_, _],
        ) => decimal(*sizes.first().unwrap_or(&10), *sizes.get(1).unwrap_or(&0))?,
        ("CHAR" | "VARCHAR", []) => ColumnType::String { length_max: Some(1) },
        ("CHAR" | "VARCHAR", &[length @ 1..=u32::MAX]) => {
            ColumnType::String { length_max: Some(length) }
        }
        ("STRING" | "TEXT", []) => ColumnType::String { length_max: None },
        ("VARBINARY" | "BINARY", [] | [_]) => {
            ColumnType::Binary { length_max: sizes.first().copied() }
        }
        ("JSON" | "JSONB", []) => ColumnType::Json,
        ("DATE" | "DATEV2", []) => ColumnType::Date,
        ("DATETIME" | "DATETIMEV2", [] | [0..=6]) => ColumnType::DateTime,
        ("TIMESTAMP", [] | [0..=6]) => ColumnType::Timestamp,
        (_, []) => return Err(cursor.refuse(format_args!("the type {name} is not supported"))),
        _ => return Err(cursor.refuse(format_args!("the type {name}{sizes:?} is not supported"))),
    };
    Ok(column_type)
}
