//! Carries out SQL statements.

use std::rc::Rc;
use std::sync::Arc;

use millrace_core::{DatabaseId, TableId};
use millrace_machine::machine;
use millrace_schema::{Column, DefaultValue, Statement, Table, TableName, TableSpec};
use serde::Serialize;

use super::publisher::Publisher;
use super::{Coordinator, HUNG_TABLE_WAIT};
use crate::catalog::{CatalogStore, Entry};
use crate::load::DEAD_LETTER_COLUMNS;
use crate::messages::{CatalogChange, ToShard};
use crate::recovery::TableSeed;
use crate::runtime::within;
use crate::sink::SinkError;

/// Each table costs memory on every shard.
const TABLE_COUNT_MAX: usize = 100_000;

/// The rows of the last `SHOW`, and the notes of all statements.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct SqlOutput {
    pub columns: Vec<&'static str>,
    pub rows: Vec<Vec<Option<String>>>,
    pub notes: Vec<String>,
}

impl SqlOutput {
    pub(super) fn show<const N: usize>(
        &mut self,
        columns: [&'static str; N],
        rows: impl IntoIterator<Item = [Option<String>; N]>,
    ) {
        self.columns = columns.into();
        self.rows = rows.into_iter().map(Vec::from).collect();
    }
}

fn describe(column: &Column) -> [Option<String>; 5] {
    let default = column.default.as_ref().map(|default| match default {
        DefaultValue::Literal(text) => text.clone(),
        DefaultValue::CurrentTimestamp => "CURRENT_TIMESTAMP".into(),
        DefaultValue::Uuid => "uuid()".into(),
    });
    let nullable = if column.nullable { "YES" } else { "NO" };
    [
        Some(column.name.clone()),
        Some(column.column_type.to_string()),
        Some(nullable.into()),
        default,
        column.comment.clone(),
    ]
}

pub(super) fn is_same_column(left: &Column, right: &Column) -> bool {
    left.name == right.name && left.column_type == right.column_type
}

impl Coordinator {
    /// Stops at the first statement that fails. Those before it stand.
    pub(super) async fn execute(
        self: &Rc<Self>,
        statements: Vec<Statement>,
    ) -> Result<SqlOutput, String> {
        let (mut output, is_script) = (SqlOutput::default(), statements.len() > 1);
        for (index, statement) in statements.into_iter().enumerate() {
            self.execute_one(statement, &mut output).await.map_err(|error| match is_script {
                true => format!("statement {}: {error}", index + 1),
                false => error.to_string(),
            })?;
        }
        Ok(output)
    }

    async fn execute_one(
        self: &Rc<Self>,
        statement: Statement,
        output: &mut SqlOutput,
    ) -> Result<(), SinkError> {
        use Statement::{CreateDatabase, CreateTable, DropDatabase, DropTable};
        // The others take it only for a moment, if at all, since they may run for long.
        let _turn = match statement {
            CreateDatabase { .. } | DropDatabase { .. } | CreateTable { .. } | DropTable { .. } => {
                Some(self.ddl_turns.take().await)
            }
            _ => None,
        };
        self.check_leaves_replicas_alone(&statement)?;
        self.check_drops_no_source(&statement)?;
        match statement {
            Statement::CreateDatabase { name, if_not_exists } => match self.database(&name) {
                Ok(_) if if_not_exists => {}
                Ok(_) => return Err(format!("database {name} already exists").into()),
                Err(_) => self.create_database(name).await?,
            },
            Statement::DropDatabase { name, if_exists } => match self.database(&name) {
                Err(_) if if_exists => {}
                found => self.drop_database(name, found?).await?,
            },
            Statement::CreateTable { spec, if_not_exists, notes } => {
                match self.named_table(&spec.name) {
                    Ok(_) if if_not_exists => {}
                    Ok(_) => return Err(format!("table {} already exists", spec.name).into()),
                    Err(_) => {
                        millrace_decode::check_defaults(&spec)?;
                        self.provide_dead_letter_table(&spec).await?;
                        self.create_table(spec, None).await?;
                        output.notes.extend(notes);
                    }
                }
            }
            Statement::DropTable { name, if_exists } => match self.named_table(&name) {
                Err(_) if if_exists => {}
                found => self.drop_table(found?).await?,
            },
            Statement::AlterTable { name, alterations } => {
                self.alter_table(self.named_table(&name)?, alterations, output).await?
            }
            Statement::RenameTable { name, new_name } => {
                self.rename_table(self.named_table(&name)?, new_name, None, output).await?
            }
            Statement::Delete { name, selection } => {
                self.delete_rows(self.named_table(&name)?, selection, output).await?
            }
            Statement::Optimize { name } => self.optimize(self.named_table(&name)?).await?,
            Statement::ShowPartitions { name } => {
                self.show_partitions(self.named_table(&name)?, output).await?
            }
            Statement::ShowDatabases => output.show(
                ["Database"],
                self.databases.borrow().keys().map(|name| [Some(name.clone())]),
            ),
            Statement::ShowTables { database } => {
                let tables = self.tables_in(self.database(&database)?);
                output.show(
                    ["Table"],
                    tables.iter().map(|each| [Some(each.table().spec.name.table.clone())]),
                );
            }
            Statement::ShowCreateTable { name } => {
                let ddl = self.named_table(&name)?.table().spec.to_string();
                output.show(["Table", "Create Table"], [[Some(name.table), Some(ddl)]]);
            }
            Statement::ShowColumns { name } => {
                let table = self.named_table(&name)?.table();
                output.show(
                    ["Field", "Type", "Null", "Default", "Comment"],
                    table.spec.columns.iter().map(describe),
                );
            }
            Statement::ShowTransactions => self.show_transactions(output).await?,
            Statement::CommitPrepared { txn } => self.commit_prepared(txn, output).await?,
            Statement::RollbackTransaction { txn } => self.roll_back(txn).await?,
        }
        Ok(())
    }

    pub(super) fn database(&self, name: &str) -> Result<DatabaseId, String> {
        self.databases.borrow().get(name).copied().ok_or_else(|| format!("unknown database {name}"))
    }

    pub(super) fn named_table(&self, name: &TableName) -> Result<Rc<Publisher>, String> {
        self.database(&name.database)?;
        self.tables_by_name
            .borrow()
            .get(name)
            .cloned()
            .ok_or_else(|| format!("unknown table {name}"))
    }

    pub(super) fn tables_in(&self, database: DatabaseId) -> Vec<Rc<Publisher>> {
        self.all_tables().into_iter().filter(|each| each.table().database == database).collect()
    }

    pub(super) async fn in_store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&CatalogStore) -> T + Send + 'static,
    ) -> T {
        let store = self.store.clone();
        self.context.pool.run(move || job(&store)).await
    }

    /// When this returns, every shard has the change.
    pub(super) async fn announce(&self, change: CatalogChange) {
        let _ = self.ask_all_shards(|reply| ToShard::Catalog(change.clone(), reply)).await;
    }

    pub(super) async fn create_database(&self, name: String) -> Result<(), SinkError> {
        let id = DatabaseId(machine().new_id());
        let entry = Entry::Database { name: name.clone(), id };
        self.in_store(move |store| store.put(&entry)).await?;
        self.take_up_database(name, id).await;
        Ok(())
    }

    pub(super) async fn take_up_database(&self, name: String, id: DatabaseId) {
        self.databases.borrow_mut().insert(name.clone(), id);
        self.announce(CatalogChange::AddDatabase(name, id)).await;
    }

    pub(super) async fn forget_database(&self, name: String) {
        self.databases.borrow_mut().remove(&name);
        self.announce(CatalogChange::RemoveDatabase(name)).await;
    }

    /// It has nothing unpublished.
    pub(super) async fn take_up_table(self: &Rc<Self>, table: Arc<Table>) {
        self.add_table(TableSeed { table: table.clone(), committer: None, unfinished: None });
        self.announce(CatalogChange::AddTable(table)).await;
    }

    async fn drop_database(&self, name: String, id: DatabaseId) -> Result<(), SinkError> {
        for publisher in self.tables_in(id) {
            self.drop_table(publisher).await?;
        }
        let entry = Entry::Database { name: name.clone(), id };
        self.in_store(move |store| store.remove(&entry)).await?;
        self.forget_database(name).await;
        Ok(())
    }

    pub(super) async fn create_table(
        self: &Rc<Self>,
        spec: TableSpec,
        replica: Option<String>,
    ) -> Result<Arc<Table>, SinkError> {
        let database = self.database(&spec.name.database)?;
        if self.tables_by_tag.borrow().len() >= TABLE_COUNT_MAX {
            return Err(format!("a node has at most {TABLE_COUNT_MAX} tables").into());
        }
        let id = loop {
            let id = TableId(machine().new_id());
            if !self.tables_by_tag.borrow().contains_key(&id.tag()) {
                break id;
            }
        };
        let mut table = Table::new(id, database, spec);
        table.replica = replica;
        let table = Arc::new(table);
        let created = table.clone();
        self.in_store(move |store| store.create_table(&created)).await?;
        self.take_up_table(table.clone()).await;
        Ok(table)
    }

    /// Creates the dead-letter table that `spec` names or, if it is there, checks its columns.
    pub(super) async fn provide_dead_letter_table(
        self: &Rc<Self>,
        spec: &TableSpec,
    ) -> Result<(), SinkError> {
        let Some(name) = spec.properties.dead_letter_table() else { return Ok(()) };
        let statement = format!("CREATE TABLE `{name}` ({DEAD_LETTER_COLUMNS})");
        let Some(Statement::CreateTable { spec: wanted, .. }) =
            millrace_schema::parse(&statement, Some(&spec.name.database))?.pop()
        else {
            unreachable!("the statement creates a table");
        };
        if wanted.name == spec.name {
            return Err("a table cannot be its own dead-letter table".into());
        }
        let Ok(existing) = self.named_table(&wanted.name).map(|publisher| publisher.table()) else {
            return self.create_table(wanted, None).await.map(drop);
        };
        existing.check_writable()?;
        let has =
            |column: &Column| existing.spec.columns.iter().any(|each| is_same_column(each, column));
        if !wanted.columns.iter().all(has) {
            return Err(
                format!("a dead-letter table needs the columns {DEAD_LETTER_COLUMNS}").into()
            );
        }
        Ok(())
    }

    /// When this returns, nothing in this process touches the table, unless it hangs.
    pub(super) async fn forget_table(&self, publisher: &Publisher) {
        let table = publisher.table();
        self.announce(CatalogChange::RemoveTable(table.id)).await;
        self.schedule.borrow_mut().remove_table(table.id);
        self.tables_by_name.borrow_mut().remove(&table.spec.name);
        self.tables_by_tag.borrow_mut().remove(&table.id.tag());
        within(HUNG_TABLE_WAIT, publisher.retire()).await;
    }

    pub(super) async fn drop_table(&self, publisher: Rc<Publisher>) -> Result<(), SinkError> {
        // Requests that came before the statement get their answer first.
        let _ = self.close_batch(&publisher).await;
        let table = publisher.table();
        let entry = Entry::Doomed(table.clone());
        self.in_store(move |store| store.put(&entry)).await?;
        self.forget_table(&publisher).await;
        let destroy = self.in_store(move |store| store.destroy_table(&table));
        let destroyed = within(HUNG_TABLE_WAIT, destroy)
            .await
            .unwrap_or(Err("removing them takes long".into()));
        Ok(destroyed
            .map_err(|error| format!("the table is dropped, but its files remain: {error}"))?)
    }
}
