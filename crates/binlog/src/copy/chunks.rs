//! Reads a table in the order of its key, so that no query is long and a copy can be resumed.

use mysql::Value;

use crate::definition::{Kind, SourceTable};
use crate::sql::quoted;

/// Sets in which a key survives the way through UTF-8.
const LOSSLESS_CHARSETS: [&str; 7] =
    ["utf8mb4", "utf8mb3", "latin1", "ucs2", "utf16", "utf16le", "utf32"];

pub(super) struct KeyOrder {
    /// Each with its quoted name and its place among the selected columns.
    columns: Vec<(String, usize, Kind)>,
}

impl KeyOrder {
    /// `None` unless the source compares each of its columns with a literal as it sorts them.
    pub fn of(table: &SourceTable) -> Option<Self> {
        let column = |place: usize| {
            let (name, kind) =
                (quoted(&table.columns[place].name), table.columns[place].kind.clone());
            let is_comparable = match &kind {
                Kind::Text { charset, .. } => LOSSLESS_CHARSETS.contains(&charset.as_str()),
                Kind::Integer { .. } | Kind::Decimal { .. } | Kind::Binary(_) | Kind::Uuid => true,
                other => matches!(other, Kind::Date | Kind::DateTime(_) | Kind::Timestamp(_)),
            };
            is_comparable.then_some((
                name,
                table.included().position(|(each, _)| each == place)?,
                kind,
            ))
        };
        table
            .key_places()
            .into_iter()
            .map(column)
            .collect::<Option<_>>()
            .map(|columns| Self { columns })
    }

    pub fn clause(&self) -> String {
        format!(
            "ORDER BY {}",
            self.columns.iter().map(|(name, ..)| &name[..]).collect::<Vec<_>>().join(", ")
        )
    }

    /// The condition for the rows after this one. The source compares, by its own collations.
    pub fn after(&self, row: &[Value]) -> String {
        // `(a, b) > (1, 2)` would not use the index.
        self.columns.iter().rfold(String::new(), |rest, (name, place, kind)| {
            let value = literal(kind, &row[*place]);
            match rest.is_empty() {
                true => format!("{name} > {value}"),
                false => format!("{name} > {value} OR {name} = {value} AND ({rest})"),
            }
        })
    }
}

fn literal(kind: &Kind, value: &Value) -> String {
    let Value::Bytes(bytes) = value else { return value.as_sql(false) };
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    match kind {
        // As text it would be compared as a double.
        Kind::Decimal { .. } => bytes
            .iter()
            .filter(|byte| b"-.0123456789".contains(byte))
            .map(|&byte| char::from(byte))
            .collect(),
        Kind::Binary(_) => format!("x'{digits}'"),
        _ => format!("_utf8mb4 x'{digits}'"),
    }
}
