//! The lines of a Delta commit, as the protocol spells them.

use std::collections::BTreeMap;

use millrace_schema::{ColumnType, Table};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::FileStats;

/// Features whose rules Millrace keeps. It writes no invariant but NOT NULL.
const KNOWN_FEATURES: [&str; 3] = ["timestampNtz", "invariants", "appendOnly"];

pub(super) fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// One line of a commit, or one row of a checkpoint. One field is set.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Txn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<Add>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Remove>,
}

/// What an action is about. Of the actions about one thing, the latest counts.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Protocol,
    Metadata,
    Txn(String),
    File(String),
}

impl Action {
    pub fn commit_info(operation: &str) -> Self {
        let engine = concat!("millrace/", env!("CARGO_PKG_VERSION"));
        let info = json!({
            "timestamp": now_millis(),
            "operation": operation,
            "operationParameters": {},
            "isBlindAppend": true,
            "engineInfo": engine,
        });
        Self { commit_info: Some(info), ..Self::default() }
    }

    /// `None` for an action that is no part of the table's state.
    pub fn subject(&self) -> Option<Subject> {
        match self {
            Self { add: Some(Add { path, .. }), .. }
            | Self { remove: Some(Remove { path, .. }), .. } => Some(Subject::File(path.clone())),
            Self { txn: Some(txn), .. } => Some(Subject::Txn(txn.app_id.clone())),
            Self { meta_data: Some(_), .. } => Some(Subject::Metadata),
            Self { protocol: Some(_), .. } => Some(Subject::Protocol),
            _ => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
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
    /// The least that a reader of `table` must support.
    pub fn of(table: &Table) -> Self {
        if table
            .spec
            .columns
            .iter()
            .all(|column| !column.column_type.contains(&ColumnType::DateTime))
        {
            return Self {
                min_reader_version: 1,
                min_writer_version: 2,
                reader_features: None,
                writer_features: None,
            };
        }
        let [ntz, invariants, _] = KNOWN_FEATURES.map(String::from);
        let has_not_null = table.spec.columns.iter().any(|column| !column.nullable);
        Self {
            min_reader_version: 3,
            min_writer_version: 7,
            reader_features: Some(vec![ntz.clone()]),
            writer_features: Some(
                [ntz].into_iter().chain(has_not_null.then_some(invariants)).collect(),
            ),
        }
    }

    pub fn is_writable(&self) -> bool {
        match &self.writer_features {
            Some(features) => features.iter().all(|name| KNOWN_FEATURES.contains(&name.as_str())),
            None => self.min_writer_version <= 2,
        }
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
        Self {
            id: table.id.to_string(),
            name: Some(table.spec.name.table.clone()),
            description: table.spec.comment.clone(),
            format: Format { provider: "parquet".into(), options: BTreeMap::new() },
            schema_string: delta_struct(delta_fields(table)).to_string(),
            partition_columns: Vec::new(),
            created_time: Some(now_millis()),
            configuration: BTreeMap::new(),
        }
    }

    /// The number of columns, if they are the first of `table`'s and there are no partitions.
    pub fn columns_shared_with(&self, table: &Table) -> Option<usize> {
        let schema: Value = serde_json::from_str(&self.schema_string).ok()?;
        let fields = schema["fields"].as_array().filter(|_| self.partition_columns.is_empty())?;
        delta_fields(table).collect::<Vec<_>>().starts_with(fields).then_some(fields.len())
    }

    /// The same, but for the columns.
    pub fn with_columns_of(&self, table: &Table) -> Self {
        Self { schema_string: Self::of(table).schema_string, ..self.clone() }
    }
}

fn delta_fields(table: &Table) -> impl Iterator<Item = Value> {
    let columns = table.spec.columns.iter();
    columns.map(|each| {
        delta_field(&each.name, &each.column_type, each.nullable, each.comment.as_deref())
    })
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

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Txn {
    pub app_id: String,
    pub version: i64,
    pub last_updated: Option<i64>,
}

/// A data file as a commit names it. Its JSON form is what the log keeps of a staged load.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    /// The file's name in the table's folder.
    pub path: String,
    partition_values: BTreeMap<String, Option<String>>,
    size: u64,
    modification_time: i64,
    data_change: bool,
    stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<BTreeMap<String, Option<String>>>,
}

impl Add {
    pub(crate) fn new(path: String, size: u64, stats: &FileStats) -> Self {
        Self {
            path,
            partition_values: BTreeMap::new(),
            size,
            modification_time: now_millis(),
            data_change: true,
            stats: serde_json::to_string(stats).ok(),
            tags: None,
        }
    }

    /// The number of rows in the file; 0 if its writer did not say.
    pub fn rows(&self) -> u64 {
        let stats = self.stats.as_deref().and_then(|json| serde_json::from_str(json).ok());
        stats.map_or(0, |stats: FileStats| stats.num_records)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Remove {
    path: String,
    deletion_timestamp: Option<i64>,
    data_change: bool,
}
