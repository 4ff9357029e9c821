//! What replicas ask of the catalog and of their tables' committers. They bypass the node's log,
//! since the source's own has all that they would put there.

use std::rc::Rc;
use std::sync::Arc;

use futures_channel::oneshot;
use millrace_binlog::{Error, StoredTable, Update};
use millrace_core::TableId;
use millrace_schema::{Alteration, Statement, Table, TableName, TableSpec};
use millrace_table::TableError;

use super::publisher::Publisher;
use super::publishing::MERGE_TURN_LENGTH_MAX;
use super::{Coordinator, TABLE_DROPPED};
use crate::runtime::mailbox::Reply;
use crate::runtime::spawn;
use crate::sink::{SinkError, as_delta};

type Answer<T> = Reply<Result<T, SinkError>>;

/// The first five are [`millrace_binlog::Destination`]'s.
pub(crate) enum ReplicaRequest {
    Tables(Answer<Vec<StoredTable>>),
    Create(Box<TableSpec>, Answer<Arc<Table>>),
    Redefine(Arc<Table>, Answer<()>),
    Remove(TableId, Answer<()>),
    Commit(Vec<Update>, Option<String>, Answer<()>),
    /// Fails if any of these tables exists.
    CheckVacant(Vec<TableName>, Answer<()>),
    /// Makes its tables ordinary ones or, for `true`, drops them.
    Release(bool, Answer<()>),
}

fn halt(cause: String) -> SinkError {
    Error::Halt(cause).into()
}

impl Coordinator {
    pub(super) async fn serve_replica(self: Rc<Self>, replica: String, request: ReplicaRequest) {
        use ReplicaRequest::*;
        let _turn = match request {
            Tables(_) | Commit(..) | CheckVacant(..) => None,
            _ => Some(self.ddl_turns.take().await),
        };
        match request {
            Tables(reply) => drop(reply.send(self.stored_tables(&replica).await)),
            Create(spec, reply) => drop(reply.send(self.create_for(replica, *spec).await)),
            Redefine(table, reply) => drop(reply.send(self.take_definition(table).await)),
            Remove(id, reply) => {
                drop(reply.send(
                    async { self.drop_table(self.table(id).ok_or(TABLE_DROPPED)?).await }.await,
                ))
            }
            Commit(updates, position, reply) => {
                drop(reply.send(self.commit_updates(replica, updates, position).await))
            }
            CheckVacant(names, reply) => {
                drop(reply.send(names.iter().try_for_each(|name| self.check_vacant(name))))
            }
            Release(drops, reply) => drop(reply.send(self.release(&replica, drops).await)),
        }
    }

    pub(super) fn tables_of(&self, replica: &str) -> Vec<Rc<Publisher>> {
        let mut tables = self.all_tables();
        tables.retain(|each| each.table().replica.as_deref() == Some(replica));
        tables
    }

    pub(super) fn check_leaves_replicas_alone(&self, statement: &Statement) -> Result<(), String> {
        let is_tuning = |each: &Alteration| {
            matches!(each, Alteration::SetProperties(_) | Alteration::Distribute { .. })
        };
        match statement {
            Statement::AlterTable { alterations, .. } if alterations.iter().all(is_tuning) => {
                Ok(())
            }
            Statement::AlterTable { name, .. }
            | Statement::DropTable { name, .. }
            | Statement::RenameTable { name, .. }
            | Statement::Delete { name, .. } => {
                self.named_table(name).map_or(Ok(()), |each| each.table().check_writable())
            }
            Statement::DropDatabase { name, .. } => self
                .database(name)
                .into_iter()
                .flat_map(|id| self.tables_in(id))
                .try_for_each(|each| each.table().check_writable()),
            _ => Ok(()),
        }
    }

    fn check_vacant(&self, name: &TableName) -> Result<(), SinkError> {
        match self.named_table(name) {
            Ok(_) => Err(halt(format!(
                "the node has a table {name} of its own; drop it, or exclude the source's"
            ))),
            Err(_) => Ok(()),
        }
    }

    async fn stored_tables(&self, replica: &str) -> Result<Vec<StoredTable>, SinkError> {
        let mut stored = Vec::new();
        for publisher in self.tables_of(replica) {
            let bookmark = publisher
                .with_delta(|delta, _| Ok(delta.log().bookmark().map(String::from)))
                .await?;
            stored.push(StoredTable { table: publisher.table(), bookmark: bookmark.flatten() });
        }
        Ok(stored)
    }

    async fn create_for(
        self: &Rc<Self>,
        replica: String,
        spec: TableSpec,
    ) -> Result<Arc<Table>, SinkError> {
        self.check_vacant(&spec.name)?;
        if self.database(&spec.name.database).is_err() {
            self.create_database(spec.name.database.clone()).await?;
        }
        self.create_table(spec, Some(replica)).await
    }

    async fn take_definition(&self, table: Arc<Table>) -> Result<(), SinkError> {
        let publisher = self.table(table.id).ok_or(TABLE_DROPPED)?;
        let (before, mut table) = (publisher.table(), Table::clone(&table));
        // These are the user's, who may have changed them since the replica last looked.
        table.spec.properties = before.spec.properties.clone();
        table.spec.layout.buckets =
            before.spec.layout.buckets.filter(|_| table.spec.layout.is_keyed());
        let table = Arc::new(table);
        if table.spec.name == before.spec.name {
            return self.store_definition(&publisher, table).await;
        }
        self.check_vacant(&table.spec.name)?;
        let renamed = table.clone();
        self.in_store(move |store| store.rename_table(&before, &renamed)).await?;
        self.redefine(&publisher, table).await;
        Ok(())
    }

    async fn commit_updates(
        self: &Rc<Self>,
        replica: String,
        updates: Vec<Update>,
        position: Option<String>,
    ) -> Result<(), SinkError> {
        if !updates.is_empty() {
            self.handle_leaving_snapshot(&replica);
        }
        let start = |update| {
            let (this, (reply, outcome)) = (self.clone(), oneshot::channel());
            spawn(async move { drop(reply.send(this.commit_update(update).await)) });
            outcome
        };
        let mut outcome = Ok(());
        for committed in updates.into_iter().map(start).collect::<Vec<_>>() {
            outcome = outcome.and(committed.await?);
        }
        position
            .filter(|_| outcome.is_ok())
            .into_iter()
            .for_each(|position| self.handle_consistent(&replica, position));
        outcome
    }

    async fn commit_update(
        &self,
        Update { table, bookmark, replaces_with, batches }: Update,
    ) -> Result<(), SinkError> {
        let (publisher, keys) = (self.table(table).ok_or(TABLE_DROPPED)?, &self.context.keys);
        let name = publisher.table().spec.name.clone();
        if publisher.table().spec.layout.is_keyed() {
            // Without a copy, how many keys are new shows only afterwards.
            let new_keys =
                replaces_with.map_or(1, |rows| rows.saturating_sub(publisher.keys.get()));
            keys.check_room_for(new_keys).map_err(|cause| halt(format!("with {name}, {cause}")))?;
        }
        let (stamp, buckets) = (self.context.clock.now(), publisher.buckets());
        let commit = publisher.with_committer(move |committer, table| {
            let (delta, mut rows) =
                (as_delta(committer).ok_or("replicas need Delta Lake tables")?, 0);
            if replaces_with.is_some() {
                delta.clear(table)?;
            }
            let batches = batches
                .inspect(|batch| rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64));
            delta.replicate(table, (stamp, bookmark), buckets, batches).map(|()| rows)
        });
        let rows =
            self.merge_turns.run(MERGE_TURN_LENGTH_MAX, commit).await.map_err(
                |error| match error.downcast_ref() {
                    Some(TableError::RowMissing) => halt(format!("{name}: {error}")),
                    _ => format!("{name}: {error}").into(),
                },
            )?;
        publisher.handle_committed_apart(rows);
        Ok(())
    }

    async fn release(&self, replica: &str, drops_tables: bool) -> Result<(), SinkError> {
        let tables = self.tables_of(replica);
        for publisher in tables.iter().filter(|_| !drops_tables) {
            if publisher.with_delta(|delta, table| Ok(delta.awaits_replica(table))).await?
                == Some(true)
            {
                let name = &publisher.table().spec.name;
                return Err(format!("{name} is between two definitions; let the replica finish, or drop its tables too").into());
            }
        }
        self.consistent.borrow_mut().remove(replica);
        for publisher in tables {
            if drops_tables {
                self.drop_table(publisher).await?;
                continue;
            }
            let mut table = Table::clone(&publisher.table());
            table.replica = None;
            let (table, spooled) = (Arc::new(table), publisher.table());
            self.in_store(move |store| store.tables.prepare_for_loads(&spooled)).await?;
            self.store_definition(&publisher, table).await?;
        }
        Ok(())
    }
}
