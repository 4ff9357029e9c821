//! A shard's copy of the catalog, and what it keeps for each table.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_core::{DatabaseId, OpenBatch, Stamp, TableId, TableTag};
use millrace_decode::{DecodeError, Decoder, Options};
use millrace_schema::Table;

use crate::context::Context;
use crate::load::Refusal;
use crate::messages::CatalogChange;

/// Writers of one table seldom use more sets of options than this.
const IDLE_DECODERS_MAX: usize = 4;
/// A batch is cut within about this fraction of its size limit.
const NOTICES_PER_BATCH: usize = 8;

pub(crate) struct ShardTable {
    pub id: TableId,
    /// This shard's own copy, or every request would contend for one reference count.
    definition: RefCell<Arc<Table>>,
    pub(super) batch: RefCell<OpenBatch>,
    pub(super) interval: Cell<Duration>,
    pub(super) last_cut: Cell<Stamp>,
    /// Building a decoder costs more than decoding a row, and a used one knows the order of keys.
    idle_decoders: RefCell<Vec<(Options, Box<Decoder>)>>,
}

impl ShardTable {
    pub fn definition(&self) -> Arc<Table> {
        self.definition.borrow().clone()
    }

    fn is_current(&self, definition: &Table) -> bool {
        std::ptr::eq(definition, &**self.definition.borrow())
    }

    pub fn take_decoder(
        &self,
        definition: &Table,
        options: &Options,
    ) -> Result<Box<Decoder>, DecodeError> {
        let mut idle = self.idle_decoders.borrow_mut();
        match idle
            .iter()
            .position(|(made_for, _)| made_for == options)
            .filter(|_| self.is_current(definition))
        {
            Some(index) => Ok(idle.remove(index).1),
            None => Decoder::new(&definition.spec, options).map(Box::new),
        }
    }

    pub fn keep_decoder(&self, definition: &Table, options: &Options, decoder: Box<Decoder>) {
        let mut idle = self.idle_decoders.borrow_mut();
        if idle.len() == IDLE_DECODERS_MAX {
            idle.remove(0);
        }
        if self.is_current(definition) {
            idle.push((options.clone(), decoder));
        }
    }
}

struct Database {
    id: DatabaseId,
    tables: HashMap<String, Rc<ShardTable>>,
}

pub(crate) struct Tables {
    databases: RefCell<HashMap<String, Database>>,
    by_tag: RefCell<HashMap<TableTag, Rc<ShardTable>>>,
    default_interval: Duration,
    notice_bytes: usize,
}

impl Tables {
    pub(super) fn new(context: &Context) -> Self {
        let policy = context.config.cut_policy();
        Self {
            databases: RefCell::default(),
            by_tag: RefCell::default(),
            default_interval: policy.interval,
            notice_bytes: policy.batch_bytes / NOTICES_PER_BATCH / context.slots.shards(),
        }
    }

    pub fn database(&self, name: &str) -> Result<DatabaseId, String> {
        self.databases
            .borrow()
            .get(name)
            .map(|database| database.id)
            .ok_or_else(|| format!("unknown database {name}"))
    }

    pub fn by_name(&self, database: &str, table: &str) -> Result<Rc<ShardTable>, String> {
        let found =
            self.databases.borrow().get(database).and_then(|each| each.tables.get(table).cloned());
        found.ok_or_else(|| {
            self.database(database)
                .err()
                .unwrap_or_else(|| format!("unknown table {database}.{table}"))
        })
    }

    /// One that takes writes.
    pub fn writable(&self, database: &str, table: &str) -> Result<Rc<ShardTable>, Refusal> {
        let table = self.by_name(database, table).map_err(Refusal::NotFound)?;
        table.definition.borrow().check_writable().map_err(Refusal::Invalid)?;
        Ok(table)
    }

    pub fn by_id(&self, id: TableId) -> Option<Rc<ShardTable>> {
        self.by_tag.borrow().get(&id.tag()).filter(|table| table.id == id).cloned()
    }

    pub fn has_tag(&self, tag: TableTag) -> bool {
        self.by_tag.borrow().contains_key(&tag)
    }

    fn interval_of(&self, table: &Table) -> Duration {
        table.spec.properties.commit_interval().unwrap_or(self.default_interval)
    }

    /// Returns the table that the change removed, if it removed one.
    pub(super) fn apply(&self, change: CatalogChange) -> Option<Rc<ShardTable>> {
        let (mut databases, mut by_tag) = (self.databases.borrow_mut(), self.by_tag.borrow_mut());
        match change {
            CatalogChange::AddDatabase(name, id) => {
                drop(databases.insert(name, Database { id, tables: HashMap::default() }))
            }
            CatalogChange::RemoveDatabase(name) => drop(databases.remove(&name)),
            CatalogChange::AddTable(definition) => {
                let table = Rc::new(ShardTable {
                    id: definition.id,
                    batch: RefCell::new(OpenBatch::new(self.notice_bytes)),
                    interval: self.interval_of(&definition).into(),
                    last_cut: Cell::new(Stamp::ZERO),
                    idle_decoders: RefCell::default(),
                    definition: Arc::new(Table::clone(&definition)).into(),
                });
                by_tag.insert(table.id.tag(), table.clone());
                let name = &definition.spec.name;
                databases.get_mut(&name.database)?.tables.insert(name.table.clone(), table.clone());
            }
            CatalogChange::ChangeTable(definition) => {
                let table = by_tag.get(&definition.id.tag())?;
                table.idle_decoders.take();
                table.interval.set(self.interval_of(&definition));
                let (before, name) = (
                    table.definition.replace(Table::clone(&definition).into()),
                    &definition.spec.name,
                );
                let tables = &mut databases.get_mut(&name.database)?.tables;
                tables.remove(&before.spec.name.table);
                tables.insert(name.table.clone(), table.clone());
            }
            CatalogChange::RemoveTable(id) => {
                let table = by_tag.remove(&id.tag())?;
                let name = &table.definition().spec.name;
                databases
                    .get_mut(&name.database)
                    .map(|database| database.tables.remove(&name.table));
                return Some(table);
            }
        }
        None
    }
}
