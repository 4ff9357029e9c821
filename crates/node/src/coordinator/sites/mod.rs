//! Duplications: the edges from this node's tables, and the letters that come along others'.

mod edge;
mod receiving;
mod shipping;
mod staging;

use std::rc::Rc;

use millrace_core::TableId;
use millrace_schema::{Statement, check_name};
use serde::{Deserialize, Serialize};

pub(super) use self::edge::Edge;
use super::Coordinator;
use crate::duplication::{DuplicationCommand, DuplicationSettings};
use crate::entries::Kind;
use crate::records::Record;
use crate::sink::SinkError;

const DELTA_ONLY: &str = "duplication needs Delta Lake tables";

/// What is stored of a duplication. Its progress is in its table's folder.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredEdge {
    table_id: TableId,
    #[serde(flatten)]
    settings: DuplicationSettings,
}

impl Coordinator {
    pub(super) fn restore_duplication(self: &Rc<Self>, name: String, record: Record<StoredEdge>) {
        let edge = Edge::new(name.clone(), record.settings, self.context.slots.shards());
        if !record.is_paused {
            edge.start(self);
        }
        self.edges.borrow_mut().insert(name, edge);
    }

    pub(super) async fn command_duplication(
        self: &Rc<Self>,
        name: String,
        command: DuplicationCommand,
    ) -> Result<(), SinkError> {
        let _turn = self.duplication_turns.take().await;
        let known = self.edges.borrow().get(&name).cloned();
        match (known, command) {
            (None, DuplicationCommand::Add(settings)) => {
                self.add_duplication(name, *settings).await
            }
            (None, _) => Err(format!("there is no duplication {name}").into()),
            (Some(_), DuplicationCommand::Add(_)) => {
                Err(format!("the duplication {name} already exists").into())
            }
            (Some(edge), DuplicationCommand::Remove) => self.remove_duplication(edge).await,
            (Some(edge), command) => {
                let is_paused = matches!(command, DuplicationCommand::Pause);
                self.store_duplication(&edge, is_paused).await?;
                edge.stop().await;
                if !is_paused {
                    edge.start(self);
                }
                Ok(())
            }
        }
    }

    async fn store_duplication(&self, edge: &Edge, is_paused: bool) -> Result<(), SinkError> {
        let (records, name, mut record) = (
            self.context.records(Kind::Duplications),
            edge.name.clone(),
            Record::new(edge.stored.clone()),
        );
        record.is_paused = is_paused;
        Ok(self.context.pool.run(move || records.write(&name, &record)).await?)
    }

    async fn add_duplication(
        self: &Rc<Self>,
        name: String,
        settings: DuplicationSettings,
    ) -> Result<(), SinkError> {
        check_name(&name)?;
        settings.check()?;
        let publisher = self.named_table(&settings.table)?;
        if let Some(other) =
            self.edges_from(publisher.id).iter().find(|edge| edge.stored.settings.to == settings.to)
        {
            return Err(
                format!("the duplication {} ships that table there already", other.name).into()
            );
        }
        let has_its_name = |edge: &&Rc<Edge>| {
            let (name, own) = (edge.name_at_target.borrow(), &edge.stored.settings);
            own.to == settings.to && *name.as_ref().unwrap_or(&own.table) == settings.table
        };
        if let Some(other) = self.edges.borrow().values().find(has_its_name) {
            return Err(format!(
                "the duplication {} has yet to rename the target's {}",
                other.name, settings.table
            )
            .into());
        }
        self.context.has_delta_sink.then_some(()).ok_or(DELTA_ONLY)?;
        let edge = Edge::new(
            name.clone(),
            StoredEdge { table_id: publisher.id, settings },
            self.context.slots.shards(),
        );
        edge.introduce(self, &publisher).await?;
        self.store_duplication(&edge, false).await?;
        edge.start(self);
        self.edges.borrow_mut().insert(name, edge);
        Ok(())
    }

    async fn remove_duplication(self: &Rc<Self>, edge: Rc<Edge>) -> Result<(), SinkError> {
        let was_running = edge.stop().await;
        let (records, name) = (self.context.records(Kind::Duplications), edge.name.clone());
        let removal = async {
            // The other way round, a crash could leave a hold that nothing ends.
            if let Some((publisher, name)) =
                self.table(edge.stored.table_id).zip(Some(name.clone()))
            {
                publisher.with_delta(move |delta, _| delta.unpin(&name)).await?;
                publisher.wake_upkeep();
            }
            self.context.pool.run(move || records.remove(&name)).await?;
            Ok(())
        };
        let outcome = removal.await;
        match outcome {
            Ok(()) => drop(self.edges.borrow_mut().remove(&edge.name)),
            Err(_) if was_running => edge.start(self),
            Err(_) => {}
        }
        outcome
    }

    fn edges_from(&self, table: TableId) -> Vec<Rc<Edge>> {
        self.edges.borrow().values().filter(|edge| edge.stored.table_id == table).cloned().collect()
    }

    /// Whatever the target lacks would be lost with the table.
    pub(super) fn check_drops_no_source(&self, statement: &Statement) -> Result<(), String> {
        let doomed = match statement {
            Statement::DropTable { name, .. } => self.named_table(name).into_iter().collect(),
            Statement::DropDatabase { name, .. } => {
                self.database(name).map_or(Vec::new(), |id| self.tables_in(id))
            }
            _ => return Ok(()),
        };
        match doomed.iter().find_map(|each| Some((each.table(), self.edges_from(each.id).pop()?))) {
            Some((table, edge)) => Err(format!(
                "{} has the duplication {}; remove that first",
                table.spec.name, edge.name
            )),
            None => Ok(()),
        }
    }
}
