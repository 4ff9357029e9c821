//! What can be settled before a body is read: which field feeds which column, and the defaults.

use foldhash::{HashMap, HashSet};
use jiff::tz::{Offset, TimeZone};
use millrace_schema::{Column, ColumnType, DefaultValue, TableSpec};

use crate::column::ColumnBuilder;
use crate::value::{Rules, time};
use crate::{DecodeError, Options};

const UUID_LENGTH: u32 = 36;

/// One field of the body's records.
pub(crate) struct Field {
    pub name: String,
    /// The column that it feeds. A field without one is dropped.
    pub column: Option<usize>,
}

/// The body's fields, in order.
pub(crate) fn fields(table: &TableSpec, options: &Options) -> Result<Vec<Field>, DecodeError> {
    let columns = table.columns.iter().enumerate();
    let Some(list) = &options.columns else {
        return Ok(columns
            .map(|(index, each)| Field { name: each.name.clone(), column: Some(index) })
            .collect());
    };
    let refuse = |cause: String| DecodeError::Options(format!("header columns: {cause}"));
    let mut unfed: HashMap<_, _> =
        columns.map(|(index, each)| (each.name.to_lowercase(), index)).collect();
    let mut seen = HashSet::default();
    let mut fields = Vec::new();
    for name in millrace_schema::parse_names(list).map_err(|error| refuse(error.to_string()))? {
        if !seen.insert(name.to_lowercase()) {
            return Err(refuse(format!("{name} is named twice")));
        }
        if name.eq_ignore_ascii_case("__op") {
            return Err(refuse("__op needs a primary key table".into()));
        }
        fields.push(Field { column: unfed.remove(&name.to_lowercase()), name });
    }
    if fields.iter().all(|field| field.column.is_none()) {
        return Err(refuse(format!("it names no column of {}", table.name)));
    }
    let is_required = |column: &&Column| !column.nullable && column.default.is_none();
    let mut required = table.columns.iter().filter(is_required);
    if let Some(column) = required.find(|column| unfed.contains_key(&column.name.to_lowercase())) {
        return Err(refuse(format!(
            "it lacks {}, which is NOT NULL and has no DEFAULT",
            column.name
        )));
    }
    Ok(fields)
}

pub(crate) fn rules(options: &Options) -> Result<Rules, DecodeError> {
    let zone = options.timezone.as_deref().map(|name| {
        let offset =
            time::offset_seconds(name.as_bytes()).and_then(|s| Offset::from_seconds(s).ok());
        offset.map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok()).ok_or_else(|| {
            let expected = "a name such as Europe/Paris or an offset such as +08:00";
            DecodeError::Options(format!("header timezone: {name:?} is not {expected}"))
        })
    });
    Ok(Rules { strict: options.strict, zone: zone.transpose()? })
}

/// What a column gets from a record that does not mention it.
pub(crate) enum Fill {
    Null,
    Stored(Vec<u8>),
    Now,
    Uuid,
}

impl Fill {
    pub fn of(column: &Column) -> Result<Self, DecodeError> {
        let refuse = |cause: &str| {
            let Column { name, column_type, .. } = column;
            Err(DecodeError::Options(format!(
                "the DEFAULT of column {name} ({column_type}): {cause}"
            )))
        };
        match (&column.default, &column.column_type) {
            (None, _) => Ok(Self::Null),
            (Some(DefaultValue::Literal(text)), column_type) => {
                let mut value = ColumnBuilder::new(column_type, column.nullable);
                match value.push_text(text.as_bytes(), &Rules { strict: true, zone: None }) {
                    Ok(()) if value.nulls.is_empty() => Ok(Self::Stored(value.data)),
                    Ok(()) => Ok(Self::Null),
                    Err(cause) => refuse(cause),
                }
            }
            (
                Some(DefaultValue::CurrentTimestamp),
                ColumnType::DateTime | ColumnType::Timestamp,
            ) => Ok(Self::Now),
            (
                Some(DefaultValue::Uuid),
                ColumnType::String { length_max: None | Some(UUID_LENGTH..) },
            ) => Ok(Self::Uuid),
            (Some(DefaultValue::CurrentTimestamp), _) => refuse("it needs DATETIME or TIMESTAMP"),
            (Some(DefaultValue::Uuid), _) => refuse("it needs a string of 36 bytes or more"),
        }
    }

    /// The bytes that it adds to a column whose values vary in length.
    pub fn size(&self) -> usize {
        match self {
            Self::Stored(value) => value.len(),
            Self::Uuid => UUID_LENGTH as usize,
            Self::Null | Self::Now => 0,
        }
    }
}

/// Checks that each DEFAULT fits its column.
pub fn check_defaults(table: &TableSpec) -> Result<(), DecodeError> {
    table.columns.iter().try_for_each(|column| Fill::of(column).map(drop))
}
