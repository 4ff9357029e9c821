//! Answers another site's letters: follows its definition, and commits its shipment.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use millrace_core::Origin;
use millrace_schema::{Table, Twin, check_column_name, check_name};
use millrace_storage::Place;
use millrace_table::{Delivery, TableFolder};

use super::DELTA_ONLY;
use crate::coordinator::publisher::Publisher;
use crate::coordinator::publishing::MERGE_TURN_LENGTH_MAX;
use crate::coordinator::{Coordinator, SqlOutput};
use crate::duplication::{Inboxes, Letter, Receipt};
use crate::sink::{SinkError, as_delta};

/// They become paths.
fn check_names(table: &Table) -> Result<(), String> {
    check_name(&table.spec.name.database)?;
    check_name(&table.spec.name.table)?;
    table.spec.columns.iter().try_for_each(|column| check_column_name(&column.name))
}

impl Coordinator {
    fn origin_of(&self, table: &Table) -> Origin {
        Origin::new(self.context.config.cluster_id, table.id)
    }

    pub(in crate::coordinator) async fn answer_letter(
        self: &Rc<Self>,
        origin: Origin,
        Letter { table: source, manifest, obsolete }: Letter,
    ) -> Result<Receipt, SinkError> {
        check_names(&source)?;
        let publisher = self.twin_of(Twin { table: &source, origin }).await?;
        let (name, source) = (publisher.table().spec.name.clone(), Arc::new(source));
        publisher.table().check_writable()?;
        self.follow(&publisher, source.clone(), origin)
            .await
            .map_err(|error| format!("its table {name} cannot follow this one: {error}"))?;
        let inboxes = Inboxes::new(&self.context.config.data_dir);
        if let Some(manifest) = manifest {
            let inbox = TableFolder::new(Place::local(inboxes.path(origin)));
            self.deliver(
                &publisher,
                Delivery { source: Arc::unwrap_or_clone(source), origin, manifest, inbox },
            )
            .await?;
        }
        let expect = publisher.with_delta(move |delta, table| {
            delta.expect_shipments(table, origin).map(|()| delta.received_from(origin))
        });
        let received = expect.await?.ok_or(DELTA_ONLY)?;
        Ok(Receipt {
            received,
            staged: self.context.pool.run(move || inboxes.open(origin, &obsolete)).await?,
        })
    }

    /// The table that has met the source before, or else has its name, or else a new one.
    async fn twin_of(self: &Rc<Self>, source: Twin<'_>) -> Result<Rc<Publisher>, SinkError> {
        let knows_it = |each: &Rc<Publisher>| {
            let table = each.table();
            Twin { table: &table, origin: self.origin_of(&table) }.knows(source)
        };
        let name = &source.table.spec.name;
        let in_database =
            || self.tables_in(self.database(&name.database).ok()?).into_iter().find(knows_it);
        if let Some(known) = self.named_table(name).ok().filter(knows_it).or_else(in_database) {
            return Ok(known);
        }
        self.context.has_delta_sink.then_some(()).ok_or(DELTA_ONLY)?;
        let _turn = self.ddl_turns.take().await;
        if self.database(&name.database).is_err() {
            self.create_database(name.database.clone()).await?;
        }
        if self.named_table(name).is_err() {
            let spec = source.table.spec.for_twin();
            millrace_decode::check_defaults(&spec)?;
            self.provide_dead_letter_table(&spec).await?;
            self.create_table(spec, None).await?;
        }
        Ok(self.named_table(name)?)
    }

    async fn follow(
        self: &Rc<Self>,
        publisher: &Rc<Publisher>,
        source: Arc<Table>,
        origin: Origin,
    ) -> Result<(), SinkError> {
        let (table, output) = (publisher.table(), &mut SqlOutput::default());
        let (here, name) = (self.origin_of(&table), &source.spec.name);
        if source.outranks(&table) && name.table != table.spec.name.table {
            self.rename_table(publisher.clone(), name.table.clone(), Some(table.revision), output)
                .await?;
        }
        let following = move |table: &Table| {
            Twin { table, origin: here }.following(Twin { table: &source, origin })
        };
        self.change_table(publisher, Arc::new(following), output).await
    }

    async fn deliver(
        &self,
        publisher: &Rc<Publisher>,
        delivery: Delivery,
    ) -> Result<(), SinkError> {
        let count = move || delivery.count_rows().map(|rows| (rows, delivery));
        let (rows, delivery) = self.context.pool.run(count).await?;
        if publisher.table().spec.layout.is_keyed() {
            // How many of the keys are new shows only afterwards.
            let surely_new =
                rows.min(delivery.manifest.source_rows).saturating_sub(publisher.keys.get());
            self.context.keys.check_room_for(surely_new.max(rows.min(1)))?;
            // Writes that are published later get versions above the shipment's.
            self.close_batch(publisher).await?;
        }
        let (here, buckets) = (self.origin_of(&publisher.table()), publisher.buckets());
        let inboxes = Inboxes::new(&self.context.config.data_dir);
        let commit = publisher.with_committer(move |committer, table| {
            let delta = as_delta(committer).ok_or(DELTA_ONLY)?;
            let is_due = delta.received_from(delivery.origin) == delivery.manifest.from;
            // The library panics at some damaged files, which must not stop this site.
            let outcome =
                catch_unwind(AssertUnwindSafe(|| delta.receive(table, here, buckets, &delivery)));
            outcome.map_err(|_| "a shipped file cannot be read")??;
            if is_due {
                // What is left goes after the next.
                let _ = inboxes.clear(delivery.origin);
            }
            Ok(())
        });
        self.merge_turns.run(MERGE_TURN_LENGTH_MAX, commit).await?;
        publisher.handle_committed_apart(rows);
        Ok(())
    }
}
