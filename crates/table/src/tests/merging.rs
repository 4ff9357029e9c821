use std::collections::BTreeMap;

use fastrand::Rng;
use millrace_schema::{ColumnId, Selection};

use super::*;

/// By key: the columns `a`, `b` and `c`.
type Model = BTreeMap<u32, [Option<u32>; 3]>;

fn line(key: u32, values: &[Option<u32>; 3]) -> String {
    let fields = values.map(|value| value.map_or(String::new(), |value| value.to_string()));
    format!("key {key}\t{}", fields.join("\t"))
}

/// Writes of one mode, applied to the model one by one.
fn random_writes(scene: &Scene, model: &mut Model, random: &mut Rng, keys: u32) -> Vec<Mutation> {
    let updated = random.bool().then(|| [true, random.bool(), random.bool()]);
    let condition =
        (random.u8(..3) == 0).then(|| if updated.is_some() { 0 } else { random.usize(..3) });
    let mut lines = String::new();
    for _ in 0..random.u32(1..keys) {
        let (key, is_delete) = (random.u32(..keys), random.u8(..8) == 0);
        let is_sent = updated.unwrap_or([true; 3]);
        let new = is_sent.map(|is_sent| random.u32(..5).checked_sub(1).filter(|_| is_sent));
        lines += &format!("{}\t{}\n", line(key, &new), u8::from(is_delete));
        let old = model.entry(key).or_insert(new);
        if is_delete {
            model.remove(&key);
        } else if condition.is_none_or(|column| new[column] >= old[column]) {
            (0..3).filter(|&column| is_sent[column]).for_each(|column| old[column] = new[column]);
        }
    }
    let id = |column: usize| ColumnId(column as u32 + 1);
    let ids = |updated: [bool; 3]| (0..3).filter(move |&column| updated[column]).map(id);
    let updated = updated.map(|updated| ids(updated).chain([ColumnId(0)]).collect());
    scene.mutations(&lines, WriteMode { updated, condition: condition.map(id) })
}

#[test]
fn any_mix_of_modes_buckets_and_late_compactions_matches_a_map() {
    for seed in 0..12 {
        let (mut random, mut model, mut chores) = (Rng::with_seed(seed), Model::new(), Vec::new());
        let partitioning = ["", "PARTITION BY b"][seed as usize % 2];
        let mut scene =
            Scene::new(&format!("(k STRING PRIMARY KEY, a INT, b INT, c INT) {partitioning}"));
        // The most fill several windows, and keep several buckets busy.
        let (keys, steps) = if seed < 2 { (70_000, 6) } else { (3 + 9 * seed as u32, 40) };
        for step in 0..steps {
            let runs = (0..random.u8(1..7))
                .flat_map(|_| random_writes(&scene, &mut model, &mut random, keys));
            let mutations = runs.collect();
            scene.commit(random.usize(1..5), mutations).unwrap();
            match random.u8(..6) {
                0 | 1 if chores.is_empty() => {
                    chores = scene.writer.plan_optimize(&scene.table).unwrap()
                }
                0..=2 => chores.drain(..).for_each(|chore| scene.finish(chore)),
                3 => scene.writer = scene.open().unwrap(),
                4 => {
                    let selection =
                        Selection::Where(millrace_schema::parse_expression("a < c").unwrap());
                    let doomed = model.extract_if(.., |_, [a, _, c]| a.is_some() && a < c).count();
                    assert_eq!(
                        scene.writer.delete(&scene.table, &selection).unwrap().unwrap(),
                        doomed as u64
                    );
                }
                _ => {}
            }
            let mut expected: Vec<_> =
                model.iter().map(|(&key, values)| line(key, values)).collect();
            expected.sort();
            assert!(scene.lines() == expected, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn rows_past_the_limit_of_partitions_share_a_file_and_can_still_be_dropped() {
    let mut scene = Scene::new("(a INT) PARTITION BY a");
    scene.write(&(0..4100).map(|value| format!("{value}\n")).collect::<String>()).unwrap();
    let (name, Totals { files, rows, .. }) = scene.writer.log().partitions().remove(0);
    assert_eq!((name, files, rows), (None, 1, 4));
    let selection =
        Selection::Partitions { names: vec!["p7".into(), "p4098".into()], if_exists: false };
    assert_eq!(scene.writer.delete(&scene.table, &selection).unwrap().unwrap(), 2);
    assert_eq!(scene.writer.log().totals().masked_rows, 0, "an append table has no masks");
}

#[test]
fn a_conversion_that_another_alteration_has_overtaken_changes_nothing() {
    let mut scene = Scene::new("(a INT, b INT)");
    scene.write("1\t2").unwrap();
    let alter = |table: &Table, clause: &str| match statement(&format!("ALTER TABLE t {clause}")) {
        Statement::AlterTable { alterations, .. } => {
            Arc::new(table.altered(&alterations, "").unwrap())
        }
        _ => unreachable!(),
    };
    for (is_planned_first, name, other) in [(true, "a", "ADD x INT"), (false, "b", "DROP x")] {
        let clause = format!("RENAME COLUMN {name} TO {name}2");
        let (planned, mut chores) = (alter(&scene.table, &clause), Vec::new());
        if is_planned_first {
            chores = scene.writer.plan_conversion(&scene.table, &planned).unwrap();
        }
        scene.table = alter(&scene.table, other);
        if !is_planned_first {
            chores = scene.writer.plan_conversion(&scene.table, &planned).unwrap();
        }
        chores.into_iter().for_each(|chore| scene.finish(chore));
        scene.table = alter(&scene.table, &clause);
        scene.commit(1, Vec::new()).unwrap();
        assert_eq!(scene.lines()[0].trim(), "1\t2");
    }
}
