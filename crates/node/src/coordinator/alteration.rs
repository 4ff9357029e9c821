//! Carries out the statements that change one table: its definition, or which rows it keeps.
//!
//! The catalog's entry decides. The sink follows with its next commit, which a statement asks for at
//! once, and which start-up makes if a crash has come between.

use std::rc::Rc;
use std::sync::Arc;

use millrace_core::{LabelScope, TxnState};
use millrace_decode::{AUTO_ADDED_COLUMNS_MAX, Predicate, Upgrade};
use millrace_schema::{Alteration, Column, ColumnDefinition, Selection, Table};

use super::ddl::is_same_column;
use super::publisher::Publisher;
use super::{Coordinator, SqlOutput, TABLE_DROPPED};
use crate::catalog::Entry;
use crate::messages::CatalogChange;
use crate::sink::SinkError;

const DELTA_ONLY: &str = "only Delta Lake tables take this statement";

/// From a table's definition to the next. It may take long, and may be called several times.
type Change = Arc<dyn Fn(&Table) -> Result<Table, String> + Send + Sync>;

impl Coordinator {
    fn now_micros(&self) -> i64 {
        (self.context.clock.now().0 / 1000) as i64
    }

    /// Publishes all that the table has taken so far, and its definition.
    pub(super) async fn close_batch(&self, publisher: &Rc<Publisher>) -> Result<(), String> {
        let now = self.context.clock.now();
        self.flush(std::slice::from_ref(publisher)).await;
        match publisher.state(now, LabelScope::Request) {
            _ if publisher.is_dropped.get() => Err(TABLE_DROPPED.into()),
            TxnState::Visible => self.close_other_nodes_batches(publisher).await,
            TxnState::Stalled(reason) => Err(format!("the table cannot publish: {reason}")),
            _ => Err("the table is taking long to publish".into()),
        }
    }

    /// The statement has succeeded, whatever becomes of this.
    async fn show_to_readers(&self, publisher: &Rc<Publisher>, output: &mut SqlOutput) {
        if let Err(cause) = self.close_batch(publisher).await {
            output
                .notes
                .push(format!("the change is made, but readers do not see it yet: {cause}"));
        }
    }

    /// The catalog has the definition. When this returns, so does every shard.
    pub(super) async fn redefine(&self, publisher: &Rc<Publisher>, table: Arc<Table>) {
        self.tables_by_name.borrow_mut().remove(&publisher.table().spec.name);
        self.tables_by_name.borrow_mut().insert(table.spec.name.clone(), publisher.clone());
        self.schedule.borrow_mut().set_interval(table.id, table.spec.properties.commit_interval());
        self.timers_changed.notify();
        publisher.redefine(table.clone());
        self.announce(CatalogChange::ChangeTable(table)).await;
    }

    /// In the turn for DDL.
    pub(super) async fn store_definition(
        &self,
        publisher: &Rc<Publisher>,
        table: Arc<Table>,
    ) -> Result<(), SinkError> {
        if publisher.is_dropped.get() {
            return Err(TABLE_DROPPED.into());
        }
        let entry = Entry::Table(table.clone());
        self.in_store(move |store| store.put(&entry)).await?;
        self.redefine(publisher, table).await;
        Ok(())
    }

    async fn check_with_sink(&self, from: Arc<Table>, to: Arc<Table>) -> Result<(), SinkError> {
        if from.spec.name != to.spec.name && !self.context.can_rename() {
            return Err("a table cannot be renamed on S3 or in a cluster".into());
        }
        self.in_store(move |store| store.tables.sink.check_alteration(&from, &to)).await
    }

    pub(super) async fn alter_table(
        self: &Rc<Self>,
        publisher: Rc<Publisher>,
        alterations: Vec<Alteration>,
        output: &mut SqlOutput,
    ) -> Result<(), SinkError> {
        let now = jiff::Timestamp::from_microsecond(self.now_micros())?.to_string();
        let distributes =
            alterations.iter().any(|each| matches!(each, Alteration::Distribute { .. }));
        self.change_table(
            &publisher,
            Arc::new(move |table| table.altered(&alterations, &now)),
            output,
        )
        .await?;
        if distributes && !publisher.table().spec.layout.is_keyed() {
            output.notes.push("DISTRIBUTED BY has no effect on a table without a key".into());
        }
        Ok(())
    }

    pub(super) async fn change_table(
        self: &Rc<Self>,
        publisher: &Rc<Publisher>,
        change: Change,
        output: &mut SqlOutput,
    ) -> Result<(), SinkError> {
        let before = publisher.table();
        let alter = |table: Arc<Table>| {
            let change = change.clone();
            self.context.pool.run(move || {
                let altered = change(&table)?;
                if altered == *table {
                    return Ok(table);
                }
                millrace_decode::check_defaults(&altered.spec)?;
                // Rows of any earlier version may still come, and an applier cannot refuse them.
                Upgrade::new(&altered.spec.columns, 0)?;
                Ok::<_, SinkError>(Arc::new(altered))
            })
        };
        let planned = alter(before.clone()).await?;
        if planned == before {
            return Ok(());
        }
        let concerns_sink = planned.schema_version > before.schema_version;
        if concerns_sink {
            self.check_with_sink(before.clone(), planned.clone()).await?;
            self.close_batch(publisher).await?;
        }
        // Writes go on while the files are converted, and other tables' statements too.
        let mut conversion = None;
        if planned.oldest_compatible_version > before.schema_version {
            let turn = conversion.insert(publisher.chores.take_hurried_turn().await);
            let planned = alter(publisher.table()).await?;
            let chores = publisher
                .with_delta(move |delta, table| delta.plan_conversion(table, &planned))
                .await?;
            self.run_chores(publisher, turn, chores.unwrap_or_default()).await?;
        }
        let turn = self.ddl_turns.take().await;
        // Another statement or a load may have changed the table meanwhile.
        let table = alter(publisher.table()).await?;
        if table.spec.properties.dead_letter_table() != before.spec.properties.dead_letter_table() {
            self.provide_dead_letter_table(&table.spec).await?;
        }
        self.store_definition(publisher, table).await?;
        drop(turn);
        if concerns_sink {
            self.show_to_readers(publisher, output).await;
        }
        Ok(())
    }

    /// A name from another site keeps the table at this `revision`.
    pub(super) async fn rename_table(
        &self,
        publisher: Rc<Publisher>,
        name: String,
        revision: Option<u32>,
        output: &mut SqlOutput,
    ) -> Result<(), SinkError> {
        self.close_batch(&publisher).await?;
        let turn = self.ddl_turns.take().await;
        let (from, mut to) = (publisher.table(), publisher.table().renamed(name));
        to.revision = revision.unwrap_or(to.revision);
        let to = Arc::new(to);
        let names_it = |each: &&Rc<Publisher>| {
            each.table().spec.properties.dead_letter_table() == Some(&from.spec.name.table)
        };
        if publisher.is_dropped.get() {
            return Err(TABLE_DROPPED.into());
        } else if self.named_table(&to.spec.name).is_ok() {
            return Err(format!("table {} already exists", to.spec.name).into());
        } else if let Some(source) = self.tables_in(from.database).iter().find(names_it) {
            return Err(
                format!("it is the dead-letter table of {}", source.table().spec.name).into()
            );
        }
        self.check_with_sink(from.clone(), to.clone()).await?;
        let renamed = to.clone();
        self.in_store(move |store| store.rename_table(&from, &renamed)).await?;
        self.redefine(&publisher, to).await;
        drop(turn);
        self.show_to_readers(&publisher, output).await;
        Ok(())
    }

    /// For a load that was decoded by `seen`. Other loads may have added the same columns meanwhile,
    /// or ones that are in their way.
    pub(super) async fn add_columns(
        &self,
        seen: Arc<Table>,
        columns: Vec<Column>,
    ) -> Result<Arc<Table>, SinkError> {
        // A cluster's node has the owner add them, and follows that in a turn for DDL.
        let membership = self.context.role.membership().cloned();
        let _turn =
            if membership.is_some() { &self.column_turns } else { &self.ddl_turns }.take().await;
        let publisher = self.table(seen.id).ok_or(TABLE_DROPPED)?;
        let (before, mut additions) = (publisher.table(), Vec::new());
        if before.oldest_compatible_version > seen.schema_version {
            return Err("the table was altered during the load; try again".into());
        }
        for column in columns.iter().cloned() {
            match before.spec.place_of(&column.name) {
                Ok(place) if is_same_column(&before.spec.columns[place], &column) => {}
                Ok(_) => {
                    return Err(format!(
                        "the column {} has just been added; try again",
                        column.name
                    )
                    .into());
                }
                Err(_) => {
                    let definition = ColumnDefinition::auto_added(column.name, column.column_type);
                    additions.push(Alteration::AddColumn {
                        definition,
                        place: None,
                        if_not_exists: false,
                    });
                }
            }
        }
        if additions.is_empty() {
            return Ok(before);
        } else if let Some(membership) = membership {
            return self.context.pool.run(move || membership.add_columns(seen, columns)).await;
        }
        // One more for `_extra`.
        let has_room = |table: &Table| {
            table.spec.columns.iter().filter(|each| each.is_auto_added).count()
                <= AUTO_ADDED_COLUMNS_MAX + 1
        };
        let table = before.altered(&additions, "").ok().filter(has_room);
        let table =
            Arc::new(table.ok_or("the table has no room for the columns that unknown keys need")?);
        self.store_definition(&publisher, table.clone()).await.map(|()| table)
    }

    pub(super) async fn delete_rows(
        &self,
        publisher: Rc<Publisher>,
        selection: Selection,
        output: &mut SqlOutput,
    ) -> Result<(), SinkError> {
        let spec = &publisher.table().spec;
        match &selection {
            Selection::Where(condition) => {
                drop(Predicate::new(spec, condition, self.now_micros())?)
            }
            Selection::Partitions { .. } if spec.layout.partitioning.is_empty() => {
                return Err(format!("{} has no partitions", spec.name).into());
            }
            _ => {}
        }
        self.close_batch(&publisher).await?;
        let deleted = publisher
            .with_committer(move |committer, table| committer.delete(table, &selection))
            .await;
        publisher.wake_upkeep();
        let rows =
            deleted.map_err(|error| format!("{error}; the rows may or may not be deleted"))??;
        output.show(["Rows deleted"], [[Some(rows.to_string())]]);
        Ok(())
    }

    pub(super) async fn optimize(&self, publisher: Rc<Publisher>) -> Result<(), SinkError> {
        self.close_batch(&publisher).await?;
        let turn = publisher.chores.take_hurried_turn().await;
        publisher.wake_upkeep();
        let chores = publisher.with_delta(|delta, table| delta.plan_optimize(table)).await?;
        self.run_chores(&publisher, &turn, chores.ok_or(DELTA_ONLY)?).await
    }

    pub(super) async fn show_partitions(
        &self,
        publisher: Rc<Publisher>,
        output: &mut SqlOutput,
    ) -> Result<(), SinkError> {
        let partitions = publisher.with_delta(|delta, _| Ok(delta.log().partitions())).await?;
        let rows = partitions.ok_or(DELTA_ONLY)?.into_iter().map(|(name, totals)| {
            let [rows, files, bytes] =
                [totals.rows, totals.files, totals.bytes].map(|count| Some(count.to_string()));
            [name, rows, files, bytes]
        });
        output.show(["Partition", "Rows", "Files", "Bytes"], rows);
        Ok(())
    }
}
