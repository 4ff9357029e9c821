use std::time::Duration;

use super::*;

const KEYED: &str = "(k INT PRIMARY KEY, v INT)";

fn commit_name(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

impl Scene {
    fn tend(&mut self, retention: Duration) {
        while let Some(chore) = self.writer.plan_chore(&self.table, retention).unwrap() {
            self.finish(chore);
        }
    }

    fn file_count(&self) -> usize {
        self.folder.list("").unwrap().len() - 1
    }
}

#[test]
fn a_reopened_log_has_its_position_and_masks_from_checkpoints_alone() {
    let mut scene = Scene::new(KEYED);
    for key in 1..=45 {
        scene.write(&format!("{key}\t0\t0\n{}\t0\t0", key + 1)).unwrap();
        scene.writer.checkpoint_if_due().unwrap();
    }
    (0..=40).for_each(|version| scene.folder.discard(commit_name(version)));
    let table = scene.open().unwrap();
    let (log, Totals { files, rows, masked_rows, .. }) = (table.log(), table.log().totals());
    assert_eq!((log.version(), log.position()), (45, Stamp(45)));
    assert_eq!((files, rows, masked_rows), (45, 46, 44));
}

#[test]
fn no_commit_replaces_another_writers_or_lands_behind_its_checkpoint() {
    for cleans_up in [false, true] {
        let mut scene = Scene::new("(a INT)");
        let ours = scene.open().unwrap();
        (0..20).for_each(|_| scene.write("1").unwrap());
        if cleans_up {
            scene.writer.checkpoint_if_due().unwrap();
            (0..20).for_each(|version| scene.folder.discard(commit_name(version)));
        }
        scene.writer = ours;
        assert!(scene.write("2").is_err());
        scene.writer = scene.open().unwrap();
        assert_eq!((scene.lines(), scene.file_count()), (vec!["1".to_owned(); 20], 20));
    }
}

#[test]
fn a_log_with_a_gap_or_of_another_table_is_refused() {
    let mut scene = Scene::new("(a BIGINT)");
    (0..2).for_each(|_| scene.write("1").unwrap());
    let error = |table: &Table| DeltaLog::open(&scene.folder, table).err().unwrap().to_string();
    assert!(error(&table(2, "(a BIGINT)")).ends_with("another table"));
    assert!(error(&table(1, "(a INT)")).ends_with("changed the columns"));
    scene.folder.discard(commit_name(1));
    assert!(error(&scene.table).contains(&commit_name(1)));
}

#[test]
fn only_our_files_that_no_kept_version_names_are_orphans() {
    let mut scene = Scene::new(KEYED);
    (0..2).for_each(|_| scene.write("1\t1\t0").unwrap());
    let [staged, orphan] = [(); 2].map(|()| {
        let file = DataFile::create(&scene.folder).unwrap();
        (file.describe(&FileStats::default()), file.finish().unwrap()).0
    });
    std::fs::write(scene.folder.path("part-0.parquet"), "someone else's").unwrap();
    scene.writer.look_for_orphans(&[staged]).unwrap();
    scene.tend(Duration::from_secs(1000));
    assert!(scene.file_count() == 4 && !scene.folder.path(&orphan.path).exists());
    let part = serde_json::to_vec(&[orphan]).unwrap().into();
    let committed = scene.commit(1, vec![Mutation::Staged { part, schema_version: 0 }]);
    assert!(committed.is_err(), "a missing file is never committed");
}

#[test]
fn a_vacuum_leaves_only_what_the_latest_version_needs() {
    let mut scene = Scene::new(KEYED);
    let every = |step: usize, value| {
        (0..9000).step_by(step).map(|key| format!("{key}\t{value}\t0\n")).collect::<String>()
    };
    for (step, value) in [(1, 0), (29, 1), (13, 2), (13, 3)] {
        scene.write(&every(step, value)).unwrap();
    }
    let before = scene.lines();
    scene.tend(Duration::from_secs(1000));
    assert_eq!(scene.file_count(), 4 + 2);
    scene.tend(Duration::ZERO);
    assert_eq!((scene.file_count(), scene.lines()), (3 + 1, before));
    assert_eq!(scene.folder.list("_delta_log").unwrap().len(), 3);
    assert!(scene.writer.is_at_rest(&scene.table));
}
