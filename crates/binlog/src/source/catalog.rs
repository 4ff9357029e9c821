//! What the source has today: tables, their definitions, and character sets.

use std::collections::BTreeSet;

use millrace_schema::TableName;
use mysql::{Row, Value};

use super::Connection;
use crate::definition::{Cascade, Kind, SourceColumn, is_same_name};
use crate::error::{Error, Result};
use crate::sql::{Action, CreateTable, quoted, quoted_table};
use crate::value::Charset;

/// Of a table, and of its database.
const MISSING: [u16; 2] = [1146, 1049];

fn literal(text: &str) -> String {
    Value::from(text).as_sql(false)
}

/// The server prints what it cannot spell in three bytes as a question mark.
fn is_doubtful(label: &str) -> bool {
    label.contains(['?', char::REPLACEMENT_CHARACTER])
}

impl Connection {
    pub fn databases(&mut self) -> Result<Vec<String>> {
        self.query("SHOW DATABASES")
    }

    /// Those that the replica's settings take in, each with whether it is a table that holds rows.
    pub fn tables(&mut self) -> Result<Vec<(TableName, bool)>> {
        let databases: Vec<_> = self.settings.databases.iter().map(|name| literal(name)).collect();
        let found = self.query::<(String, String, String)>(&format!(
            "SELECT table_schema, table_name, table_type FROM information_schema.tables WHERE table_schema IN ({})",
            databases.join(", ")
        ))?;
        let tables = found.iter().map(|(database, table, kind)| {
            (
                self.dialect.table_name(database, table),
                kind == "BASE TABLE" || kind == "SYSTEM VERSIONED",
            )
        });
        Ok(tables.filter(|(name, _)| self.settings.has_table(name)).collect())
    }

    pub fn estimate_rows(&mut self, name: &TableName) -> Result<u64> {
        let estimates = self.query::<Option<u64>>(&format!(
            "SELECT table_rows FROM information_schema.tables WHERE table_schema = {} AND table_name = {}",
            literal(&name.database),
            literal(&name.table)
        ))?;
        Ok(estimates.into_iter().flatten().sum())
    }

    /// In a transaction, this keeps any DDL off the table until its end. False if there is none.
    pub fn touch(&mut self, name: &TableName) -> Result<bool> {
        self.try_execute(&format!("SELECT 1 FROM {} LIMIT 0", quoted_table(name)), &MISSING)
    }

    /// `None` if there is no such table.
    fn show_create(&mut self, name: &TableName) -> Result<Option<CreateTable>> {
        let sql = format!("SHOW CREATE TABLE {}", quoted_table(name));
        if !self.try_execute(&sql, &MISSING)? {
            return Ok(None);
        }
        let bytes: Vec<u8> =
            self.query_one::<Row>(&sql)?.get_opt(1).and_then(Result::ok).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let is_table = text.starts_with("CREATE TABLE") && !text.ends_with("SEQUENCE=1");
        let parse = || {
            CreateTable::parse(&text, &name.database, self.dialect)
                .ok_or_else(|| Error::malformed("a definition"))
        };
        is_table.then(parse).transpose()
    }

    /// `None` if there is no such table.
    pub fn describe(&mut self, name: &TableName) -> Result<Option<CreateTable>> {
        let Some(mut created) = self.show_create(name)? else { return Ok(None) };
        if created.is_system_versioned {
            return Err(Error::Halt(
                "it has system versioning, which cannot be replicated; exclude it".into(),
            ));
        }
        for column in &mut created.table.columns {
            column.is_excluded = !self.settings.has_column(name, &column.name);
            self.learn_labels(name, column)?;
        }
        created.table.check()?;
        created.table.cascades = self.cascades(name, &created)?;
        Ok(Some(created))
    }

    fn learn_labels(&mut self, table: &TableName, column: &mut SourceColumn) -> Result<()> {
        let (is_set, name) = (matches!(column.kind, Kind::Set(_)), quoted(&column.name));
        let (Kind::Enum(labels) | Kind::Set(labels)) = &mut column.kind else { return Ok(()) };
        for (place, label) in labels.iter_mut().enumerate() {
            if column.is_excluded || !label.as_deref().is_some_and(is_doubtful) {
                continue;
            }
            let (value, condition) = if is_set {
                let rank = format!("BIT_COUNT({name} & {})", u64::MAX >> (63 - place));
                (
                    format!("SUBSTRING_INDEX(SUBSTRING_INDEX({name}, ',', {rank}), ',', -1)"),
                    format!("& {}", 1u64 << place),
                )
            } else {
                (name.clone(), format!("+ 0 = {}", place + 1))
            };
            *label = self
                .query(&format!(
                    "SELECT {value} FROM {} WHERE {name} {condition} LIMIT 1",
                    quoted_table(table)
                ))?
                .pop();
        }
        Ok(())
    }

    /// Follows the table's foreign keys up, for as long as a change there can come down to it.
    fn cascades(&mut self, name: &TableName, created: &CreateTable) -> Result<Vec<Cascade>> {
        let every_column = created.table.columns.iter().map(|column| column.name.clone()).collect();
        let (mut open, mut found) = (
            vec![(name.clone(), None), (name.clone(), Some::<Vec<_>>(every_column))],
            BTreeSet::new(),
        );
        // Of each table, either the deletes matter or the updates of some columns.
        while let Some((child, updated)) = open.pop() {
            for key in self.show_create(&child)?.into_iter().flat_map(|child| child.foreign_keys) {
                let is_in_key =
                    |name: &String| key.columns.iter().any(|each| is_same_name(each, name));
                let (by_delete, by_update) = match &updated {
                    None => (key.on_delete == Some(Action::Cascade), false),
                    Some(names) if names.iter().any(is_in_key) => {
                        (key.on_delete == Some(Action::Set), key.on_update.is_some())
                    }
                    Some(_) => continue,
                };
                for names in by_delete
                    .then_some(None)
                    .into_iter()
                    .chain(by_update.then_some(Some(key.parent_columns)))
                {
                    let parent = self.show_create(&key.parent)?.unwrap_or_default().table;
                    let updated = names.as_ref().map(|names| {
                        names.iter().filter_map(|name| parent.place_of(name)).collect()
                    });
                    if found.insert(Cascade { parent: key.parent.clone(), updated }) {
                        open.push((key.parent.clone(), names));
                    }
                }
            }
        }
        Ok(found.into_iter().collect())
    }

    /// Those in which a client's text is what it seems to be here.
    pub fn utf8_collations(&mut self) -> Result<Vec<u16>> {
        self.query(
            "SELECT id FROM information_schema.collations WHERE character_set_name LIKE 'utf8%'",
        )
    }

    /// Has the server convert every code of a character set that is not Unicode's.
    pub fn list_charset(&mut self, name: &str) -> Result<Charset> {
        let sql = format!(
            "SELECT maxlen FROM information_schema.character_sets WHERE character_set_name = {}",
            literal(name)
        );
        let pairs = "FROM bytes a, bytes b WHERE a.n >= 128";
        // Only EUC-JP has codes of three bytes, all after 0x8F.
        let codes = [
            "SELECT CHAR(n) AS code FROM bytes".into(),
            format!("SELECT CHAR(a.n, b.n) {pairs}"),
            format!("SELECT CHAR(143, a.n, b.n) {pairs}"),
        ];
        let codes =
            codes.into_iter().take(self.query_one(&sql)?).collect::<Vec<_>>().join(" UNION ALL ");
        let letter = format!("CONVERT(code USING {})", quoted(name));
        let listed = self.query::<(Vec<u8>, String)>(&format!(
            "WITH RECURSIVE bytes (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM bytes WHERE n < 255) \
             SELECT code, CONVERT({letter} USING utf8mb4) FROM ({codes}) AS codes \
             WHERE HEX({letter}) = HEX(code) AND CHAR_LENGTH({letter}) = 1"
        ))?;
        Ok(Charset::listed(
            listed.into_iter().filter_map(|(code, text)| Some((code, text.chars().next()?))),
        ))
    }
}
