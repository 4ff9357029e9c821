use millrace_core::NodeId;

use super::*;

const NODES: [NodeId; 2] = [NodeId(1), NodeId(2)];

impl Scene {
    fn open_as(&self, term: Term) -> Result<DeltaTable, TableError> {
        DeltaTable::open_in_term(&self.folder, &self.table, term)
    }

    fn offer(&self, (from, to): (u64, u64), lines: &str) -> Offer {
        let appends =
            self.mutations(lines, WriteMode::default()).into_iter().map(Ok::<_, TableError>);
        let part = serde_json::to_string(&write_part(&self.folder, &self.table, appends).unwrap());
        Offer { from: Stamp(from), to: Stamp(to), parts: vec![(0, part.unwrap())] }
    }

    fn verdicts(
        &self,
        leader: &mut DeltaTable,
        offers: &[(NodeId, &Offer)],
    ) -> Result<Vec<bool>, TableError> {
        Ok(leader.commit_offers(&self.table, offers)?.unwrap().iter().map(Result::is_ok).collect())
    }
}

#[test]
fn offers_share_a_version_and_each_lands_once_or_is_refused_alone() {
    let scene = Scene::new("(v INT)");
    let mut leader = scene.open_as(Term::Leader(1)).unwrap();
    let (first, second) = (scene.offer((0, 5), "1"), scene.offer((0, 3), "2"));
    for _ in 0..2 {
        let verdicts = scene.verdicts(&mut leader, &[(NODES[0], &first), (NODES[1], &second)]);
        assert_eq!((verdicts.unwrap(), leader.log().version()), (vec![true, true], 2));
    }
    // After a restart, a node has offered the rows of `first` again together with later ones.
    let (overlapping, next) = (scene.offer((0, 9), "1\n3"), scene.offer((3, 4), "4"));
    let verdicts = scene.verdicts(&mut leader, &[(NODES[0], &overlapping), (NODES[1], &next)]);
    assert_eq!(verdicts.unwrap(), [false, true]);
    assert_eq!(scene.lines(), ["1", "2", "4"]);
}

#[test]
fn a_deposed_writer_never_commits_again_while_the_other_role_goes_on() {
    let mut scene = Scene::new("(v INT)");
    let mut deposed = scene.open_as(Term::Leader(1)).unwrap();
    scene.writer = scene.open_as(Term::Owner(1)).unwrap();
    let mut leader = scene.open_as(Term::Leader(2)).unwrap();
    let offer = scene.offer((0, 1), "1");
    assert!(matches!(
        scene.verdicts(&mut deposed, &[(NODES[0], &offer)]),
        Err(TableError::Deposed("leader"))
    ));
    assert!(matches!(scene.open_as(Term::Leader(1)), Err(TableError::Deposed("leader"))));

    scene.write("2").unwrap();
    assert_eq!(scene.verdicts(&mut leader, &[(NODES[0], &offer)]).unwrap(), [true]);
    scene.open_as(Term::Owner(2)).unwrap();
    assert!(matches!(scene.write("3"), Err(TableError::Deposed("owner"))));
    assert_eq!(scene.lines(), ["1", "2"]);
}

#[test]
fn a_nodes_uncommitted_files_are_orphans_only_to_that_node() {
    let scene = Scene::new("(v INT)");
    let folders = NODES.map(|node| TableFolder::of_node(Place::local(scene.folder.path("")), node));
    let files =
        folders.each_ref().map(|folder| DataFile::create(folder).unwrap().finish().unwrap());
    for (sweeper, left) in [(&scene.folder, [true, true]), (&folders[0], [false, true])] {
        let orphans = Orphans::find(sweeper, &[], Default::default()).unwrap();
        orphans.sweep(scene.writer.log()).unwrap();
        assert_eq!(files.each_ref().map(|name| scene.folder.path(name).exists()), left);
    }
}
