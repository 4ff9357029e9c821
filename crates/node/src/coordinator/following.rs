//! What a node's coordinator, and the owner's, do for the leader of their cluster.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use millrace_core::{GeneratedLabel, TableId, TxnState};
use millrace_schema::Table;

use super::Coordinator;
use super::publisher::Publisher;
use crate::catalog::Entry;
use crate::cluster::{Asker, CatalogUpdate, ToLeader, ToNode};
use crate::runtime::within;
use crate::sink::SinkError;

/// Longer than the leader keeps a round open.
const ROUND_WAIT_MAX: Duration = Duration::from_secs(1);

impl Coordinator {
    pub(super) async fn serve_leader(self: Rc<Self>, request: ToNode, asker: Asker) {
        match request {
            ToNode::Follow(update) => asker.answer(self.follow_catalog(update).await),
            ToNode::Gather(id) => {
                if within(ROUND_WAIT_MAX, self.join_round(id)).await.is_some() {
                    asker.peer.tell(&ToLeader::Pass(id));
                }
            }
            ToNode::Flush(id) => asker.answer(match self.table(id) {
                Some(publisher) => self.close_batch(&publisher).await,
                None => Ok(()),
            }),
            ToNode::Changed(id) => {
                let tables =
                    id.map_or_else(|| self.all_tables(), |id| self.table(id).into_iter().collect());
                for publisher in tables.iter().filter(|each| each.table().takes_blind_appends()) {
                    publisher.follow_commit().await;
                }
            }
            ToNode::AddColumns(table, columns) => {
                asker.answer(self.add_columns(table, columns).await)
            }
        }
    }

    /// Ends once this node has no more to offer for the commit that the leader is gathering.
    async fn join_round(&self, id: TableId) {
        let Some(publisher) = self.table(id) else { return };
        self.schedule.borrow_mut().handle_shared_commit(id, self.context.clock.now());
        match publisher.is_publishing.get() {
            // A further cut would only start the next round at once.
            true => publisher.changed.until(|| !publisher.is_publishing.get()).await,
            false => self.flush(&[publisher]).await,
        }
    }

    pub(super) async fn close_other_nodes_batches(
        &self,
        publisher: &Publisher,
    ) -> Result<(), String> {
        let (ownership, table) = (self.context.role.ownership().cloned(), publisher.table());
        match ownership.filter(|_| table.takes_blind_appends()) {
            Some(ownership) => self.context.pool.run(move || ownership.flush_nodes(table.id)).await,
            None => Ok(()),
        }
    }

    /// For a node that cannot be asked. Only the owner can tell.
    pub(super) async fn state_of_other_nodes_write(
        &self,
        publisher: &Publisher,
        label: GeneratedLabel,
    ) -> Option<TxnState> {
        let node = self.context.role.ownership().and(label.node)?;
        let position = publisher.with_delta(move |delta, table| {
            delta.refresh(table).map(|()| delta.log().position_of(node))
        });
        Some(match position.await {
            Ok(position) if position >= Some(label.stamp) => TxnState::Visible,
            Ok(_) => TxnState::Committed,
            Err(error) => TxnState::Stalled(error.to_string()),
        })
    }

    /// Removals come first, because a name may have passed on.
    async fn follow_catalog(self: &Rc<Self>, update: CatalogUpdate) -> Result<(), SinkError> {
        let _turn = self.ddl_turns.take().await;
        let (mut present, tables, is_gone): (_, _, Box<dyn Fn(String) -> bool>) = match update {
            CatalogUpdate::Put(entry) => (vec![entry], Vec::new(), Box::new(|_| false)),
            CatalogUpdate::Remove(name) => {
                let table = name.parse().ok().and_then(|id| self.table(TableId(id)));
                (Vec::new(), Vec::from_iter(table), Box::new(move |other| other == name))
            }
            CatalogUpdate::Whole(entries) => {
                let names: HashSet<_> = entries.iter().map(Entry::name).collect();
                (entries, self.all_tables(), Box::new(move |name| !names.contains(&name)))
            }
        };
        for publisher in tables.iter().filter(|each| is_gone(each.id.to_string())) {
            self.forget_table(publisher).await;
            let table = publisher.table();
            let _ = self.in_store(move |store| store.tables.remove(&table)).await;
        }
        let databases = self.databases.borrow().clone();
        for (name, _) in databases.into_iter().filter(|(_, id)| is_gone(id.0.to_string())) {
            self.forget_database(name).await;
        }
        present.sort_by_key(|entry| !matches!(entry, Entry::Database { .. }));
        for entry in present {
            match entry {
                Entry::Database { name, id } if self.database(&name).is_err() => {
                    self.take_up_database(name, id).await
                }
                Entry::Table(table) => self.follow_table(table).await?,
                _ => {}
            }
        }
        Ok(())
    }

    async fn follow_table(self: &Rc<Self>, table: Arc<Table>) -> Result<(), SinkError> {
        match self.table(table.id) {
            Some(publisher) if publisher.table() == table => {}
            Some(publisher) => self.redefine(&publisher, table).await,
            None => {
                let spooled = table.clone();
                self.in_store(move |store| store.tables.prepare_for_loads(&spooled)).await?;
                self.take_up_table(table).await;
            }
        }
        Ok(())
    }
}
