//! What a user says about a replica.

use std::fmt;
use std::num::NonZeroU64;
use std::path::PathBuf;

use millrace_schema::{TableName, check_name};
use serde::{Deserialize, Serialize};

const BATCH_MS_MAX: u64 = 3_600_000;

/// One replica's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The source's name or address.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// The account to read with.
    pub user: String,
    /// That account's.
    #[serde(default)]
    pub password: Password,
    /// How the connection is protected.
    #[serde(default)]
    pub tls: Tls,
    /// A file on the node with a further certificate authority, for [`Tls::Verified`].
    pub tls_ca: Option<PathBuf>,
    /// Each keeps its name.
    pub databases: Vec<String>,
    /// Which of their tables and columns.
    #[serde(default)]
    pub filter: Filter,
    /// Throttles copies.
    pub copy_rows_per_second: Option<NonZeroU64>,
    /// How long a batch stays open, if not for the node's commit interval.
    pub batch_ms: Option<u64>,
    /// The source allows one reader of its log for each.
    #[serde(default = "Settings::random_server_id")]
    pub server_id: u32,
}

/// Prints as stars.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// How the connection to the source is protected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tls {
    /// Not at all.
    Off,
    /// Encrypted if the source can.
    #[default]
    Preferred,
    /// Encrypted.
    Required,
    /// Encrypted, and the source's certificate and name are checked.
    Verified,
}

/// Patterns are `[database.]table` and `[database.]table.column`, in which `*` is any text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// If there are any, only these tables.
    pub include: Vec<String>,
    /// Never these tables.
    pub exclude: Vec<String>,
    /// Of a table that any of these names, only the columns that they name.
    pub include_columns: Vec<String>,
    /// Never these columns.
    pub exclude_columns: Vec<String>,
}

impl Settings {
    /// Far from the small numbers that people give to servers.
    pub fn random_server_id() -> u32 {
        uuid::Uuid::new_v4().as_u128() as u32 | 1 << 30
    }

    /// The source as a URL without the password.
    pub fn source(&self) -> String {
        format!("mysql://{}@{}:{}", self.user, self.host, self.port)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let Filter { include, exclude, include_columns, exclude_columns } = &self.filter;
        let parts = |pattern: &String| pattern.split('.').count();
        self.databases.iter().try_for_each(|name| check_name(name))?;
        if self.databases.is_empty() {
            Err("name at least one database".into())
        } else if let Some(pattern) = include.iter().chain(exclude).find(|each| parts(each) > 2) {
            Err(format!("a table pattern is [database.]table, unlike {pattern:?}"))
        } else if let Some(pattern) = include_columns
            .iter()
            .chain(exclude_columns)
            .find(|each| !(2..=3).contains(&parts(each)))
        {
            Err(format!("a column pattern is [database.]table.column, unlike {pattern:?}"))
        } else if self.tls_ca.is_some() && self.tls != Tls::Verified {
            Err("a certificate authority is of use only if TLS is \"verified\"".into())
        } else if self.batch_ms.is_some_and(|ms| ms > BATCH_MS_MAX) {
            Err(format!("a batch stays open for at most {BATCH_MS_MAX} ms"))
        } else {
            Ok(())
        }
    }

    /// A database or a table that is named with a capital letter.
    pub(crate) fn name_with_capital(&self) -> Option<&str> {
        let Filter { include, exclude, include_columns, exclude_columns } = &self.filter;
        let of_columns = include_columns
            .iter()
            .chain(exclude_columns)
            .filter_map(|each| Some(each.rsplit_once('.')?.0));
        let others = self.databases.iter().chain(include).chain(exclude).map(String::as_str);
        others.chain(of_columns).find(|name| name.contains(char::is_uppercase))
    }

    pub(crate) fn has_table(&self, name: &TableName) -> bool {
        let is_among = |patterns: &[String]| patterns.iter().any(|each| names_table(each, name));
        self.databases.contains(&name.database)
            && (self.filter.include.is_empty() || is_among(&self.filter.include))
            && !is_among(&self.filter.exclude)
    }

    pub(crate) fn has_column(&self, table: &TableName, column: &str) -> bool {
        let matches = |patterns: &[String]| -> Vec<bool> {
            let split = patterns.iter().filter_map(|pattern| pattern.rsplit_once('.'));
            let own = split.filter(|(pattern, _)| names_table(pattern, table));
            own.map(|(_, pattern)| is_match(&pattern.to_lowercase(), &column.to_lowercase()))
                .collect()
        };
        let included = matches(&self.filter.include_columns);
        (included.is_empty() || included.contains(&true))
            && !matches(&self.filter.exclude_columns).contains(&true)
    }
}

fn names_table(pattern: &str, name: &TableName) -> bool {
    let (database, table) = pattern.split_once('.').unwrap_or(("*", pattern));
    is_match(database, &name.database) && is_match(table, &name.table)
}

fn is_match(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    let after = |text, piece| str::split_once(text, piece).map(|(_, after)| after);
    between.and_then(|text| middle.split('*').try_fold(text, after)).is_some()
}

#[cfg(test)]
mod tests {
    use super::is_match;

    #[test]
    fn a_star_is_any_text() {
        for (pattern, text) in [("*", ""), ("a*", "a"), ("_*_gho", "_t_gho"), ("*b*d*", "abcde")] {
            assert!(is_match(pattern, text), "{pattern}");
        }
        for (pattern, text) in [("a", "ab"), ("ab*ba", "aba"), ("*d*b*", "abcde"), ("a*", "ba")] {
            assert!(!is_match(pattern, text), "{pattern}");
        }
    }
}
