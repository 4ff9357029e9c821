//! `CREATE TABLE`, as StarRocks' and Doris' `SHOW CREATE TABLE` print it.

use super::column::{attributes, column, comment};
use super::cursor::Cursor;
use super::{Parser, SqlError};
use crate::{COLUMN_COUNT_MAX, ColumnId, Key, PartitionField, Period, Statement, TableSpec};

/// The columns of `DISTRIBUTED BY`, and its number of buckets.
type Distribution = (Vec<String>, Option<u64>);

/// A statement so far. Some clauses name columns that come after them.
struct Draft {
    spec: TableSpec,
    /// The names of its columns, and whether it is primary.
    key: Option<(Vec<String>, bool)>,
    distribution: Distribution,
    notes: Vec<String>,
}

impl Parser {
    pub(super) fn create_table(&mut self) -> Result<Statement, SqlError> {
        let if_not_exists = self.cursor.eat("IF NOT EXISTS");
        let spec = TableSpec::new(self.table_name()?, Vec::new());
        let (key, distribution, notes) = Default::default();
        let (mut draft, cursor) = (Draft { spec, key, distribution, notes }, &mut self.cursor);
        cursor.list(|cursor| draft.element(cursor))?;
        draft.spec.check().map_err(|cause| cursor.refuse(cause))?;
        while draft.clause(cursor)? {}
        draft.settle().map_err(|cause| cursor.refuse(cause))?;
        Ok(Statement::CreateTable { spec: draft.spec, if_not_exists, notes: draft.notes })
    }
}

/// What follows `DISTRIBUTED BY`.
pub(super) fn distribution(cursor: &mut Cursor) -> Result<Distribution, SqlError> {
    let mut columns = Vec::new();
    if !cursor.eat("RANDOM") {
        cursor.expect("HASH")?;
        columns = cursor.list(Cursor::identifier)?;
    }
    if cursor.eat("BUCKETS AUTO") || !cursor.eat_any(&["BUCKETS", "DEFAULT BUCKETS"]) {
        return Ok((columns, None));
    }
    Ok((columns, Some(cursor.number()?.parse().unwrap_or(0))))
}

pub(super) fn property(cursor: &mut Cursor) -> Result<(String, String), SqlError> {
    let key = cursor.string()?;
    cursor.expect("=")?;
    Ok((key, cursor.string()?))
}

impl Draft {
    /// One of the things in the first brackets.
    fn element(&mut self, cursor: &mut Cursor) -> Result<(), SqlError> {
        // `index VARCHAR(9)` looks the same, but nobody names an index after a type.
        let is_typed = ["VARCHAR", "CHAR", "INT", "BIGINT"].iter().any(|t| cursor.has_ahead(1, t));
        if cursor.is_at("INDEX") && cursor.has_ahead(2, "(") && !is_typed {
            cursor.skip_until(&[",", ")"]);
        } else if !self.key_clause(cursor)? {
            let mut definition = column(cursor)?;
            if cursor.eat("PRIMARY KEY") {
                self.set_key(cursor, vec![definition.name.clone()], true)?;
                attributes(cursor, &mut definition)?;
            }
            let columns = &mut self.spec.columns;
            columns.push(definition.to_column(ColumnId(columns.len() as u32)));
        }
        Ok(())
    }

    /// `false` if no key comes next.
    fn key_clause(&mut self, cursor: &mut Cursor) -> Result<bool, SqlError> {
        let is_primary = cursor.eat("PRIMARY KEY");
        if !is_primary && !cursor.eat("UNIQUE KEY") {
            return Ok(false);
        }
        let names = cursor.list(Cursor::identifier)?;
        self.set_key(cursor, names, is_primary).map(|()| true)
    }

    fn set_key(
        &mut self,
        cursor: &Cursor,
        names: Vec<String>,
        is_primary: bool,
    ) -> Result<(), SqlError> {
        if names.len() > COLUMN_COUNT_MAX {
            return Err(cursor.refuse("the key names more columns than a table can have"));
        }
        let earlier = self.key.replace((names, is_primary));
        earlier.map_or(Ok(()), |_| Err(cursor.refuse("a table has only one key")))
    }

    /// Reads one clause after the columns; `false` if none comes next.
    fn clause(&mut self, cursor: &mut Cursor) -> Result<bool, SqlError> {
        if cursor.eat("ENGINE") {
            cursor.eat("=");
            cursor.expect("OLAP")?;
        } else if cursor.eat_any(&["DUPLICATE KEY", "ORDER BY", "CLUSTER BY"]) {
            cursor.list(|cursor| self.column_id(cursor))?;
        } else if cursor.eat("AGGREGATE KEY") {
            return Err(cursor.refuse("aggregate tables are not supported"));
        } else if cursor.eat("COMMENT") {
            self.spec.comment = comment(cursor)?;
        } else if cursor.eat_any(&["PARTITION BY", "AUTO PARTITION BY"]) {
            self.partitioning(cursor)?;
        } else if cursor.eat("DISTRIBUTED BY") {
            self.distribution = distribution(cursor)?;
        } else if cursor.eat("PROPERTIES") {
            cursor.list(|cursor| {
                let (key, value) = property(cursor)?;
                self.spec.properties.set(&key, &value).map_err(|cause| cursor.refuse(cause))
            })?;
        } else {
            return self.key_clause(cursor);
        }
        Ok(true)
    }

    fn column_id(&self, cursor: &mut Cursor) -> Result<ColumnId, SqlError> {
        let place = self.spec.place_of(&cursor.identifier()?);
        Ok(self.spec.columns[place.map_err(|cause| cursor.refuse(cause))?].id)
    }

    fn partitioning(&mut self, cursor: &mut Cursor) -> Result<(), SqlError> {
        let skip_rest = |cursor: &mut Cursor| {
            cursor.skip_until(&["DISTRIBUTED BY", "ORDER BY", "PROPERTIES (", "COMMENT", ";"])
        };
        if cursor.is_at("RANGE ( DATE_TRUNC (") {
            // Doris' spelling, which goes on with the partitions that it has made so far.
            cursor.eat("RANGE");
            self.spec.layout.partitioning = cursor.list(|cursor| self.partition_field(cursor))?;
            skip_rest(cursor);
        } else if let Some(kind) =
            ["RANGE", "LIST", "time_slice"].iter().find(|kind| cursor.is_at(&format!("{kind} (")))
        {
            skip_rest(cursor);
            self.notes.push(format!(
                "PARTITION BY {kind} has no effect: only date_trunc and columns make partitions"
            ));
        } else {
            let is_bracketed = cursor.eat("(");
            self.spec.layout.partitioning = cursor.items(|cursor| self.partition_field(cursor))?;
            if is_bracketed {
                cursor.expect(")")?;
            }
        }
        Ok(())
    }

    fn partition_field(&self, cursor: &mut Cursor) -> Result<PartitionField, SqlError> {
        if !cursor.eat("DATE_TRUNC (") {
            return Ok(PartitionField { column: self.column_id(cursor)?, period: None });
        }
        // StarRocks has the unit first, and Doris last.
        let (unit, column) = if cursor.is_at_string() {
            (cursor.string()?, cursor.expect(",").and_then(|()| self.column_id(cursor))?)
        } else {
            let column = self.column_id(cursor)?;
            (cursor.expect(",").and_then(|()| cursor.string())?, column)
        };
        let named = Period::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&unit));
        let (_, period) =
            named.ok_or_else(|| cursor.refuse("a partition is an hour, day, month or year"))?;
        cursor.expect(")").map(|()| PartitionField { column, period: Some(*period) })
    }

    fn settle(&mut self) -> Result<(), String> {
        let spec = &mut self.spec;
        if let Some((names, is_primary)) = self.key.take() {
            let mut columns = Vec::new();
            for name in names {
                let place = spec.place_of(&name)?;
                spec.columns[place].nullable &= !is_primary;
                columns.push(spec.columns[place].id);
            }
            spec.layout.key = Some(Key { columns, is_primary });
        }
        spec.distribute(&self.distribution.0, self.distribution.1)?;
        spec.check()
    }
}
