//! The `PROPERTIES` of a table.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::check_name;

/// StarRocks and Doris properties that tune storage or placement and never change a row.
const WITHOUT_EFFECT: &[&str] = &[
    "bloom_filter_columns",
    "bucket_size",
    "colocate_with",
    "compression",
    "datacache.enable",
    "datacache.partition_duration",
    "disable_auto_compaction",
    "enable_async_write_back",
    "enable_persistent_index",
    "enable_single_replica_compaction",
    "fast_schema_evolution",
    "file_bundling",
    "group_commit_data_bytes",
    "group_commit_interval_ms",
    "in_memory",
    "inverted_index_storage_format",
    "is_being_synced",
    "light_schema_change",
    "min_load_replica_num",
    "replicated_storage",
    "replication_allocation",
    "replication_num",
    "storage_cooldown_time",
    "storage_cooldown_ttl",
    "storage_format",
    "storage_medium",
    "storage_volume",
    "write_quorum",
];

const COMMIT_INTERVAL_MS_MAX: u64 = 3_600_000;

/// What becomes of a JSON key that names no column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnknownFields {
    /// It is kept in the JSON column `_extra`, which is added when it is first needed.
    #[default]
    Extra,
    /// It gets a column of its own, up to a limit, and past that goes to `_extra`.
    Add,
    /// Its row is bad.
    Refuse,
    /// It is dropped.
    Ignore,
}

impl UnknownFields {
    /// The policies by their names.
    pub const NAMES: [(&str, Self); 4] = [
        ("extra", Self::Extra),
        ("add", Self::Add),
        ("refuse", Self::Refuse),
        ("ignore", Self::Ignore),
    ];
}

/// The properties that have an effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Properties {
    commit_interval_ms: Option<u64>,
    unknown_fields: Option<UnknownFields>,
    dead_letter_table: Option<String>,
}

impl Properties {
    /// The table's own pause between commits.
    pub fn commit_interval(&self) -> Option<Duration> {
        self.commit_interval_ms.map(Duration::from_millis)
    }

    /// What becomes of a JSON key that names no column.
    pub fn unknown_fields(&self) -> UnknownFields {
        self.unknown_fields.unwrap_or_default()
    }

    /// The table, in the same database, that gets the bad rows of loads.
    pub fn dead_letter_table(&self) -> Option<&str> {
        self.dead_letter_table.as_deref()
    }

    /// Takes one property. One that might change the data and is not understood is refused.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key.to_ascii_lowercase().as_str() {
            "commit_interval_ms" => {
                let interval = value.parse().ok().filter(|&ms| ms <= COMMIT_INTERVAL_MS_MAX);
                let expected = || format!("{key} must be 0 to {COMMIT_INTERVAL_MS_MAX}");
                self.commit_interval_ms = Some(interval.ok_or_else(expected)?);
            }
            "unknown_fields" => {
                let names = UnknownFields::NAMES;
                let policy = names.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
                let expected = || format!("{key} must be one of {:?}", names.map(|(name, _)| name));
                self.unknown_fields = Some(policy.ok_or_else(expected)?.1);
            }
            "dead_letter_table" => {
                check_name(value).map_err(|cause| {
                    format!("{key} names a table of the same database: {cause}")
                })?;
                self.dead_letter_table = Some(value.into());
            }
            key if WITHOUT_EFFECT.contains(&key) => {}
            _ => return Err(format!("the table property {key:?} is not supported")),
        }
        Ok(())
    }

    pub(crate) fn pairs(&self) -> Vec<(&'static str, String)> {
        let interval = self.commit_interval_ms.map(|ms| ("commit_interval_ms", ms.to_string()));
        let policy =
            UnknownFields::NAMES.iter().find(|(_, each)| Some(*each) == self.unknown_fields);
        let policy = policy.map(|&(name, _)| ("unknown_fields", name.into()));
        let dead_letters = self.dead_letter_table.clone().map(|name| ("dead_letter_table", name));
        [interval, policy, dead_letters].into_iter().flatten().collect()
    }
}
