//! Ways in for the fuzz targets.

use std::sync::Arc;

use millrace_core::{DatabaseId, TableId};
use millrace_schema::{Table, TableName, TableSpec};

use crate::alteration::altered;
use crate::definition::SourceTable;
use crate::event::Event;
use crate::layout::Layout;
use crate::row_writer::RowWriter;
use crate::sql::{CreateTable, Dialect, Statement};
use crate::value::Charset;

fn definition(text: &str) -> Option<SourceTable> {
    let table = CreateTable::parse(text, "d", Dialect::default())?.table;
    table.check().ok().map(|()| table)
}

/// A `CREATE TABLE`, and a statement that follows it.
pub fn statements(create: &str, statement: &str) -> Option<()> {
    let (table, statement) =
        (definition(create), Statement::parse(statement, "d", Dialect::default()));
    let (table, Statement::Alter(_, clauses)) = (table?, statement) else { return None };
    let name = TableName { database: "d".into(), table: "t".into() };
    let spec = TableSpec::of_successors(name, table.successors()).ok()?;
    let target = Table::new(TableId::NONE, DatabaseId(Default::default()), spec);
    altered(&table, &target, &clauses, &|_| true).map(drop)
}

/// A `CREATE TABLE`, that table's map, and an event that starts with its code.
pub fn events(create: &str, table_map: &[u8], event: &[u8]) -> Option<()> {
    let Event::Rows(rows) = Event::parse(*event.first()?, &event[1..]).ok()? else { return None };
    let (layout, table) =
        (Layout::parse(table_map, Dialect::default()).ok()?.1.ok()?, definition(create)?);
    layout.difference_from(&table).is_none().then_some(())?;
    let charset = |name: &str| Ok(Arc::new(Charset::of_unicode(name).unwrap_or(Charset::Utf8)));
    let mut writer = RowWriter::new(&table, charset).ok()?;
    layout.for_each_row(&rows, |before, after| writer.push_change(before, after)).ok()?;
    writer.take_batch().ok().map(drop)
}
