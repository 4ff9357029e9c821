//! What a target is told about a shipment, once it has all of its parts.

use std::collections::BTreeMap;

use millrace_core::Origin;
use serde::{Deserialize, Serialize};

/// How far a table has followed one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    /// The source's Delta version.
    pub version: u64,
    /// Its rows' highest version there.
    pub seen: u64,
}

/// Whole commits of the source, which become one of the target.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// Where the target must be.
    pub from: Option<Received>,
    /// Where it is afterwards.
    pub to: Received,
    /// Of the source's table, which bounds the keys that this can add.
    pub source_rows: u64,
    pub(super) copy: Option<CopyTerms>,
    pub(super) steps: Vec<Step>,
}

/// What lets a target tell a deleted row from one that it has never had.
#[derive(Serialize, Deserialize)]
pub(super) struct CopyTerms {
    /// How far the source had followed each other site.
    pub seen: BTreeMap<Origin, u64>,
    /// Other programs have added rows, whose versions may be older than the last shipment.
    pub has_late_rows: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    Rows(ShippedFile),
    Tombstones(ShippedFile),
    /// These two remove the source's rows from a table without a key.
    Clear,
    DropPartitions(Vec<String>),
}

/// A Parquet file.
#[derive(Serialize, Deserialize)]
pub(crate) struct ShippedFile {
    /// Each of these is the key and the size of a part.
    pub data: (u64, u64),
    pub mask: Option<(u64, u64)>,
    pub rows: u64,
    pub schema_version: u32,
    /// The version of rows that have none.
    pub modified_at: i64,
}

/// The name of a part's file at the target.
pub fn staged_name(key: u64) -> String {
    key.to_string()
}

impl Manifest {
    /// Whether it has all of the source's rows, rather than its latest changes.
    pub fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    #[cfg(test)]
    pub(crate) fn files(&self) -> impl Iterator<Item = &ShippedFile> {
        self.steps.iter().filter_map(|step| match step {
            Step::Rows(file) | Step::Tombstones(file) => Some(file),
            Step::Clear | Step::DropPartitions(_) => None,
        })
    }

    /// Whether it changes no row.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && !self.is_copy()
    }
}
