//! A table's definition as Delta has it: the `protocol` and `metaData` actions.

use std::collections::BTreeMap;

use millrace_schema::{Column, ColumnType, Table};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::now_millis;

const WALL_CLOCK_TIMES: &str = "timestampNtz";
const DELETION_VECTORS: &str = "deletionVectors";
const INVARIANTS: &str = "invariants";
const APPEND_ONLY: &str = "appendOnly";
/// Features whose rules Millrace keeps. It writes no invariant but NOT NULL.
const KNOWN_FEATURES: [&str; 4] = [WALL_CLOCK_TIMES, DELETION_VECTORS, INVARIANTS, APPEND_ONLY];

const ENABLES_VECTORS: &str = "delta.enableDeletionVectors";
const SCHEMA_VERSION: &str = "millrace.schemaVersion";
/// Unlike a commit's own notes, a setting outlives a checkpoint.
const BOOKMARK: &str = "millrace.replica";

/// Other tables stay open to readers that know nothing of deletion vectors.
fn needs_vectors(table: &Table) -> bool {
    table.spec.layout.is_keyed() || table.replica.is_some()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    min_reader_version: i32,
    min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_features: Option<Vec<String>>,
}

impl Protocol {
    pub const LEAST: Self = Self {
        min_reader_version: 1,
        min_writer_version: 2,
        reader_features: None,
        writer_features: None,
    };

    /// The least that has all of this one, and all that `table` needs.
    pub fn raised_for(&self, table: &Table, metadata: &Metadata) -> Self {
        let has = |test: fn(&Column) -> bool| table.spec.columns.iter().any(test);
        let with = |features: &Option<Vec<String>>, needed: &[(&str, bool)]| {
            let mut features = features.clone().unwrap_or_default();
            for &(name, is_needed) in needed {
                if is_needed && !features.iter().any(|feature| feature == name) {
                    features.push(name.into());
                }
            }
            features
        };
        let needed = [
            (WALL_CLOCK_TIMES, has(|each| each.column_type.contains(&ColumnType::DateTime))),
            (DELETION_VECTORS, needs_vectors(table)),
            (INVARIANTS, has(|each| !each.nullable)),
            (APPEND_ONLY, metadata.is_append_only()),
        ];
        let reader_features = with(&self.reader_features, &needed[..2]);
        if reader_features.is_empty() {
            return self.clone();
        }
        Self {
            min_reader_version: 3,
            min_writer_version: 7,
            reader_features: Some(reader_features),
            writer_features: Some(with(&self.writer_features, &needed)),
        }
    }

    pub fn is_writable(&self) -> bool {
        match &self.writer_features {
            Some(features) => features.iter().all(|name| KNOWN_FEATURES.contains(&name.as_str())),
            None => self.min_writer_version <= 2,
        }
    }

    pub fn takes_deletion_vectors(&self, metadata: &Metadata) -> bool {
        self.writer_features.iter().flatten().any(|name| name == DELETION_VECTORS)
            && metadata.setting(ENABLES_VECTORS) == Some("true")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    pub id: String,
    name: Option<String>,
    description: Option<String>,
    format: Format,
    schema_string: String,
    partition_columns: Vec<String>,
    created_time: Option<i64>,
    configuration: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Format {
    provider: String,
    #[serde(default)]
    options: BTreeMap<String, Option<String>>,
}

impl Metadata {
    pub fn of(table: &Table) -> Self {
        let vectors = needs_vectors(table).then(|| (ENABLES_VECTORS.into(), Some("true".into())));
        let mut metadata = Self {
            id: table.id.to_string(),
            name: None,
            description: None,
            format: Format { provider: "parquet".into(), options: BTreeMap::new() },
            schema_string: String::new(),
            partition_columns: Vec::new(),
            created_time: Some(now_millis()),
            configuration: vectors.into_iter().collect(),
        };
        metadata.follow(table);
        metadata
    }

    /// Takes the table's name, comment and columns, and leaves what other programs have set.
    pub fn follow(&mut self, table: &Table) {
        self.name = Some(table.spec.name.table.clone());
        self.description = table.spec.comment.clone();
        self.schema_string = delta_struct(table.spec.columns.iter().map(delta_column)).to_string();
        if table.schema_version > 0 {
            self.configuration
                .insert(SCHEMA_VERSION.into(), Some(table.schema_version.to_string()));
        }
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.configuration.get(key)?.as_deref()
    }

    pub fn schema_version(&self) -> u32 {
        self.setting(SCHEMA_VERSION).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub fn bookmark(&self) -> Option<&str> {
        self.setting(BOOKMARK)
    }

    pub fn set_bookmark(&mut self, bookmark: String) {
        self.configuration.insert(BOOKMARK.into(), Some(bookmark));
    }

    pub fn is_append_only(&self) -> bool {
        self.setting("delta.appendOnly").is_some_and(|text| text.eq_ignore_ascii_case("true"))
    }

    /// Whether it has the columns that `table` has, or had at this one's version.
    pub fn fits(&self, table: &Table) -> bool {
        let schema: Value = serde_json::from_str(&self.schema_string).unwrap_or_default();
        let Some(fields) =
            schema["fields"].as_array().filter(|_| self.partition_columns.is_empty())
        else {
            return false;
        };
        let (version, columns) = (self.schema_version(), table.spec.columns.iter());
        if version >= table.schema_version {
            return columns.map(delta_column).eq(fields.iter().cloned());
        }
        let types: BTreeMap<_, _> =
            fields.iter().map(|field| (field["name"].as_str(), &field["type"])).collect();
        columns.filter_map(|column| column.as_of(version)).all(|column| {
            types.get(&Some(column.name.as_str())) == Some(&&delta_type(&column.column_type))
        })
    }
}

fn delta_column(column: &Column) -> Value {
    delta_field(&column.name, &column.column_type, column.nullable, column.comment.as_deref())
}

fn delta_field(
    name: &str,
    column_type: &ColumnType,
    nullable: bool,
    comment: Option<&str>,
) -> Value {
    let metadata = comment.map_or(json!({}), |text| json!({ "comment": text }));
    json!({ "name": name, "type": delta_type(column_type), "nullable": nullable, "metadata": metadata })
}

fn delta_struct(fields: impl Iterator<Item = Value>) -> Value {
    json!({ "type": "struct", "fields": fields.collect::<Value>() })
}

fn delta_type(column_type: &ColumnType) -> Value {
    match column_type {
        ColumnType::Boolean => "boolean",
        ColumnType::TinyInt => "byte",
        ColumnType::SmallInt => "short",
        ColumnType::Int => "integer",
        ColumnType::BigInt => "long",
        ColumnType::Float => "float",
        ColumnType::Double => "double",
        ColumnType::Decimal { precision, scale } => {
            return format!("decimal({precision},{scale})").into();
        }
        ColumnType::String { .. } | ColumnType::Json => "string",
        ColumnType::Binary { .. } => "binary",
        ColumnType::Array(element) => return json!({ "type": "array", "elementType": delta_type(element), "containsNull": true }),
        ColumnType::Map(key, value) => {
            let (key, value) = (delta_type(key), delta_type(value));
            return json!({ "type": "map", "keyType": key, "valueType": value, "valueContainsNull": true });
        }
        ColumnType::Struct(fields) => return delta_struct(fields.iter().map(|(name, each)| delta_field(name, each, true, None))),
        ColumnType::Date => "date",
        ColumnType::DateTime => "timestamp_ntz",
        ColumnType::Timestamp => "timestamp",
    }
    .into()
}
