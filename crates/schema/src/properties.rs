//! The `PROPERTIES` of a table.

use std::ops::RangeInclusive;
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
    "enable_mow_light_delete",
    "enable_persistent_index",
    "enable_single_replica_compaction",
    "enable_unique_key_merge_on_write",
    "fast_schema_evolution",
    "file_bundling",
    "group_commit_data_bytes",
    "group_commit_interval_ms",
    "in_memory",
    "inverted_index_storage_format",
    "is_being_synced",
    "light_schema_change",
    "min_load_replica_num",
    "persistent_index_type",
    "primary_index_cache_expire_sec",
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
const RETENTION_SECONDS_MAX: u64 = 3650 * 86_400;
const LIVE_PARTITIONS_MAX: u64 = 1_000_000;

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
    retention_seconds: Option<u64>,
    partition_live_number: Option<u64>,
}

fn number(key: &str, value: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, String> {
    let number = value.parse().ok().filter(|number| range.contains(number));
    number.map(Some).ok_or_else(|| format!("{key} must be {} to {}", range.start(), range.end()))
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

    pub(crate) fn keep_all_partitions(&mut self) {
        self.partition_live_number = None;
    }

    /// The table's own time for which replaced files and old versions stay readable.
    pub fn retention(&self) -> Option<Duration> {
        self.retention_seconds.map(Duration::from_secs)
    }

    /// How many of the latest periods keep their partitions, if not all do.
    pub fn live_partitions(&self) -> Option<usize> {
        self.partition_live_number.map(|count| count as usize)
    }

    /// Takes one property. One that might change the data and is not understood is refused.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key.to_ascii_lowercase().as_str() {
            "commit_interval_ms" => {
                self.commit_interval_ms = number(key, value, 0..=COMMIT_INTERVAL_MS_MAX)?
            }
            "retention_seconds" => {
                self.retention_seconds = number(key, value, 1..=RETENTION_SECONDS_MAX)?
            }
            "partition_live_number" if value == "-1" => self.partition_live_number = None,
            "partition_live_number" => {
                self.partition_live_number = number(key, value, 1..=LIVE_PARTITIONS_MAX)?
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
        let numbers = [
            ("commit_interval_ms", self.commit_interval_ms),
            ("retention_seconds", self.retention_seconds),
            ("partition_live_number", self.partition_live_number),
        ];
        let numbers = numbers.map(|(key, number)| Some((key, number?.to_string())));
        let policy =
            UnknownFields::NAMES.iter().find(|(_, each)| Some(*each) == self.unknown_fields);
        let policy = policy.map(|&(name, _)| ("unknown_fields", name.into()));
        let dead_letters = self.dead_letter_table.clone().map(|name| ("dead_letter_table", name));
        numbers.into_iter().chain([policy, dead_letters]).flatten().collect()
    }
}
