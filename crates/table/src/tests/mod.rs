//! A table's own bookkeeping. What outside readers make of it is tested in `tests/`.

mod cluster;
mod encoding;
mod log;
mod merging;
mod sites;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_cast::display::array_value_to_string;
use millrace_core::{DatabaseId, Stamp, TableId};
use millrace_decode::{Decoder, Format, Options, WriteMode};
use millrace_schema::{Statement, Table};
use millrace_storage::Place;
use tempfile::TempDir;

use crate::*;

fn statement(sql: &str) -> Statement {
    millrace_schema::parse(sql, Some("d")).unwrap().remove(0)
}

fn table(id: u128, definition: &str) -> Arc<Table> {
    let Statement::CreateTable { spec, .. } = statement(&format!("CREATE TABLE t {definition}"))
    else {
        unreachable!()
    };
    Table::new(TableId::from_u128(id), DatabaseId(uuid::Uuid::nil()), spec).into()
}

/// A table in a folder of its own, and its writer.
struct Scene {
    table: Arc<Table>,
    folder: TableFolder,
    writer: DeltaTable,
    _root: TempDir,
}

impl Scene {
    fn new(definition: &str) -> Self {
        let (_root, table) = (tempfile::tempdir().unwrap(), table(1, definition));
        let folder = TableFolder::new(Place::local(_root.path()));
        DeltaLog::create(&folder, &table).unwrap();
        Self { writer: DeltaTable::open(&folder, &table).unwrap(), table, folder, _root }
    }

    fn open(&self) -> Result<DeltaTable, TableError> {
        DeltaTable::open(&self.folder, &self.table)
    }

    /// `lines` have tabs between their fields and, in a keyed table, the operation last.
    fn mutations(&self, lines: &str, mode: WriteMode) -> Vec<Mutation> {
        let is_keyed = self.table.spec.layout.is_keyed();
        let options =
            Options { has_op_field: is_keyed, ..Options::new(Format::Csv(Default::default())) };
        let (mut decoder, mut rest) =
            (Decoder::new(&self.table.spec, &options).unwrap(), lines.as_bytes());
        decoder.start(0);
        while !rest.is_empty() {
            rest = &rest[decoder.decode(rest, true).unwrap()..];
        }
        assert!(decoder.take_bad_rows().is_empty());
        let rows = decoder.columns().take_batch().unwrap();
        if is_keyed {
            condense(&self.table.spec, &rows, mode).unwrap()
        } else {
            vec![Mutation::Append(rows)]
        }
    }

    fn commit(&mut self, buckets: usize, mutations: Vec<Mutation>) -> Result<(), TableError> {
        let position = Stamp(self.writer.log().position().0 + 1);
        self.writer.commit(&self.table, position, buckets, mutations.into_iter().map(Ok))
    }

    fn write(&mut self, lines: &str) -> Result<(), TableError> {
        self.commit(1, self.mutations(lines, WriteMode::default()))
    }

    fn finish(&mut self, chore: Chore) {
        let pace = Pace::default();
        pace.hurry();
        self.writer.absorb(&self.table, chore.run(&pace).unwrap()).unwrap();
    }

    /// What a reader finds, sorted. NULL is an empty field.
    fn lines(&self) -> Vec<String> {
        let (log, mut lines) = (DeltaLog::open(&self.folder, &self.table).unwrap(), Vec::new());
        for batch in log.scan(&self.table).map(Result::unwrap) {
            let line = |row| {
                let fields =
                    batch.columns().iter().map(|each| array_value_to_string(each, row).unwrap());
                fields.collect::<Vec<_>>().join("\t")
            };
            lines.extend((0..batch.num_rows()).map(line));
        }
        lines.sort();
        lines
    }
}
