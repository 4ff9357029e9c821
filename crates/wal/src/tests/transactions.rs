//! Transactions through checkpoints and power loss, against a model.

use millrace_core::{Tally, TxnId};

use super::*;

/// The records of each undecided transaction, and the rows of the committed ones.
#[derive(Clone, Default, PartialEq)]
struct Model {
    undecided: BTreeMap<TxnId, Vec<Record>>,
    committed: Vec<Record>,
}

impl Model {
    fn apply(&mut self, records: &[Record]) {
        for record in records {
            match record.txn.map(|mark| (mark.step, mark.txn)) {
                Some((TxnStep::State, txn)) => {
                    drop(self.undecided.insert(txn, vec![record.clone()]))
                }
                Some((TxnStep::Add, txn)) => {
                    self.undecided.get_mut(&txn).unwrap().push(record.clone())
                }
                Some((_, txn)) => drop(self.undecided.remove(&txn)),
                None => self.committed.push(record.clone()),
            }
        }
    }
}

/// One step of a random transaction, and the transaction if the step decides it.
fn next_step(world: &mut World, model: &Model) -> (Vec<Record>, Option<TxnId>) {
    let chosen = model.undecided.keys().nth(world.random.usize(..4)).copied();
    let steps = match world.random.u8(..10) {
        _ if chosen.is_none() => vec![Some(TxnStep::State)],
        0 => vec![Some(TxnStep::State), Some(TxnStep::Add), Some(TxnStep::Add)],
        1 => vec![Some(TxnStep::Commit), None, None],
        2 => vec![Some(TxnStep::Abort)],
        _ => vec![Some(TxnStep::Add)],
    };
    let (stamp, tally) = (Stamp(world.now.0 + 1), Tally { good_rows: 5, ..Tally::default() });
    let txn = chosen.unwrap_or(TxnId(stamp.0));
    let is_decided = matches!(steps[0], Some(TxnStep::Commit | TxnStep::Abort));
    let records = steps.into_iter().map(|step| {
        let size = world.random.usize(..5000);
        let mut record = world.record(TABLES[0], size);
        (record.change.stamp, record.txn) = (stamp, step.map(|step| TxnMark { txn, step, tally }));
        record
    });
    (records.collect(), is_decided.then_some(txn))
}

fn run_until_power_is_lost(world: &mut World, models: &mut [Model; 2]) -> Result<(), LogError> {
    let [acknowledged, sent] = models;
    let mut run = world.start()?;
    loop {
        let (records, decided) = next_step(world, sent);
        sent.apply(&records);
        run.writer.append(&records);
        world.sync(&mut run)?;
        acknowledged.apply(&records);
        if let Some(txn) = decided.filter(|_| world.random.bool()) {
            run.archive.handle_decided(txn);
        }
        if world.random.u8(..4) == 0 {
            world.checkpoint(&mut run)?;
        }
    }
}

#[test]
fn each_step_of_a_transaction_is_whole_or_absent_after_power_loss() {
    let mut committed = 0;
    for seed in 0..150 {
        let (mut world, mut models) = (World::new(seed), [Model::default(), Model::default()]);
        for crash in 0..4 {
            world.disk.lose_power_after(world.random.usize(..200));
            run_until_power_is_lost(&mut world, &mut models).unwrap_err();
            world.disk.reboot(&mut world.random);
            let mut found = Model::default();
            found.apply(&world.recover().unwrap().read_unpublished(&world.positions).unwrap());
            assert!(models.contains(&found), "seed {seed}, crash {crash}");
            models = [found.clone(), found];
        }
        committed += models[0].committed.len();
    }
    assert!(committed > 500);
}

#[test]
fn a_decided_transaction_is_freed_before_the_segment_of_its_decision() {
    let mut world = World::new(0);
    let (mut run, txn) = (world.start().unwrap(), TxnId(1));
    for step in [TxnStep::State].into_iter().chain([TxnStep::Add; 20]).chain([TxnStep::Abort]) {
        let mark = Some(TxnMark { txn, step, tally: Tally::default() });
        run.writer.append(&[Record { txn: mark, ..world.record(TABLES[0], 3000) }]);
        world.sync(&mut run).unwrap();
    }
    world.checkpoint(&mut run).unwrap();
    assert!(run.archive.usage().held_bytes > 60_000);
    run.archive.handle_decided(txn);
    world.checkpoint(&mut run).unwrap();
    assert_eq!(run.archive.usage().held_bytes, 0);
}
