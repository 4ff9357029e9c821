//! A sink of one table in memory, which outlives its nodes and misbehaves on request.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use millrace_node::sink::*;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Conduct {
    #[default]
    Good,
    Fails,
    Hangs,
    /// Every other commit lands, and is reported as failed.
    LosesAnswers,
    /// It stages rows, and panics on the shard when it does.
    PanicsOnShard,
    /// It stages rows, and keeps the very batches that the applier gave it.
    KeepsStagedBatches,
    /// The same, but it never finishes a part.
    HangsWhileStaging,
}

#[derive(Default)]
pub struct Contents {
    pub conduct: Conduct,
    pub batches: Vec<RecordBatch>,
    pub other_mutations: Vec<Mutation>,
    pub has_hung: bool,
    pub panics_at_create: bool,
    summary: Summary,
}

#[derive(Clone, Default)]
pub struct MemorySink(Arc<Mutex<Contents>>);

impl MemorySink {
    pub fn new(conduct: Conduct) -> Self {
        Self(Arc::new(Contents { conduct, ..Contents::default() }.into()))
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }

    pub fn ids(&self) -> Vec<i64> {
        let ids = |batch: &RecordBatch| batch["id"].as_primitive::<Int64Type>().values().to_vec();
        self.contents().batches.iter().flat_map(ids).collect()
    }
}

impl Sink for MemorySink {
    fn check_vacant(&self, _: &Table) -> Result<(), SinkError> {
        let panics = self.contents().panics_at_create;
        assert!(!panics, "a bug in the sink");
        Ok(())
    }

    fn create(&self, _: &Table) -> Result<(), SinkError> {
        Ok(())
    }

    fn remove(&self, _: &Table) -> Result<(), SinkError> {
        Err("no test drops its table".into())
    }

    fn open(&self, _: &Table) -> Result<Box<dyn Committer>, SinkError> {
        Ok(Box::new(self.clone()))
    }

    fn staging(&self) -> Option<&dyn Staging> {
        let conduct = self.contents().conduct;
        matches!(
            conduct,
            Conduct::PanicsOnShard | Conduct::KeepsStagedBatches | Conduct::HangsWhileStaging
        )
        .then_some(self)
    }
}

impl Committer for MemorySink {
    fn summary(&self) -> Summary {
        self.contents().summary
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<(), SinkError> {
        while self.contents().conduct == Conduct::Hangs {
            self.contents().has_hung = true;
            std::thread::sleep(Duration::from_millis(5));
        }
        let mut contents = self.contents();
        if contents.conduct == Conduct::Fails {
            return Err("the store is down".into());
        }
        assert!(commit.position > contents.summary.position);
        for mutation in commit.mutations() {
            match mutation? {
                Mutation::Append(batch) => contents.batches.push(batch),
                other => contents.other_mutations.push(other),
            }
        }
        (contents.summary.position, contents.summary.version) =
            (commit.position, contents.summary.version + 1);
        let is_lost =
            contents.conduct == Conduct::LosesAnswers && contents.summary.version % 2 == 1;
        if is_lost { Err("the answer was lost".into()) } else { Ok(()) }
    }
}

impl Staging for MemorySink {
    fn writer(&self, _: &Table) -> Box<dyn PartWriter> {
        let conduct = self.contents().conduct;
        assert!(conduct != Conduct::PanicsOnShard, "a bug in the sink");
        Box::new(self.clone())
    }

    fn discard(&self, _: &Table, _: &Part) {}
}

impl PartWriter for MemorySink {
    fn write(&mut self, batch: RecordBatch) -> LocalFuture<'_, ()> {
        self.contents().batches.push(batch);
        Box::pin(async { Ok(()) })
    }

    fn finish(&mut self) -> LocalFuture<'_, Part> {
        if self.contents().conduct == Conduct::HangsWhileStaging {
            return Box::pin(std::future::pending());
        }
        Box::pin(async { Ok("in memory".into()) })
    }
}
