use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use millrace_core::{Origin, group_of};
use millrace_decode::{Columns, logged_columns};
use millrace_schema::{Selection, Twin};

use super::*;
use crate::delta::{now_millis, now_stamp};

const KEYS: u32 = 150;
const GROUPS: usize = 4;

fn origin(site: usize) -> Origin {
    Origin::new(site as u16, TableId::from_u128(site as u128))
}

struct Edge {
    from: usize,
    to: usize,
    size_max: u64,
    on_the_way: Option<(Delivery, TempDir)>,
    /// Of that shipment's parts, by their names there: the batch, and the hash group within it.
    groups: BTreeMap<String, (usize, usize)>,
}

impl Scene {
    fn change(&mut self, key: u32, value: Option<u32>) {
        self.change_all(&[(key, value)]);
    }

    /// In one commit. A key without a value is deleted.
    fn change_all(&mut self, changes: &[(u32, Option<u32>)]) {
        let mut columns = Columns::new(&logged_columns(&self.table.spec));
        for &(key, value) in changes {
            columns.push_bits(0, key.into());
            columns.push_bits(1, value.unwrap_or(0).into());
            columns.end_operation(value.is_none());
        }
        self.commit_stamped(&columns.take_batch().unwrap());
    }

    fn commit_stamped(&mut self, writes: &RecordBatch) {
        let (stamping, now) = (self.writer.stamping(&self.table).unwrap(), now_stamp());
        let writes = stamping.stamp(writes, &[(now, writes.num_rows())]).unwrap();
        let mutations = condense(&stamping.table.spec, &writes, WriteMode::default()).unwrap();
        self.writer
            .commit::<TableError>(&self.table, now, 1, mutations.into_iter().map(Ok))
            .unwrap();
    }

    fn tidy(&mut self) {
        while let Some(chore) = self.writer.plan_chore(&self.table, Duration::ZERO).unwrap() {
            self.finish(chore);
        }
    }

    fn tombstone_files(&self) -> usize {
        self.folder
            .list("_millrace")
            .unwrap()
            .iter()
            .filter(|name| name.ends_with(".tombstones"))
            .count()
    }
}

impl Edge {
    /// Delivers the shipment that is on its way, and sends the next.
    fn step(&mut self, sites: &mut [Scene]) {
        let target = &mut sites[self.to];
        if let Some((delivery, _inbox)) = self.on_the_way.take() {
            target.writer.receive(&target.table, origin(self.to), 1, &delivery).unwrap();
        }
        let mut progress = Progress {
            received: target.writer.received_from(origin(self.from)),
            ..Progress::default()
        };
        let Scene { writer, table, .. } = &mut sites[self.from];
        let Shipment { manifest, batches, .. } = loop {
            let backlog = writer
                .backlog(table, &self.to.to_string(), self.size_max, progress)
                .unwrap()
                .unwrap();
            match backlog.next_shipment(GROUPS).unwrap() {
                Some(shipment) => break shipment,
                None => assert!(!std::mem::replace(&mut progress.needs_copy, true)),
            }
        };
        let inbox = tempfile::tempdir().unwrap();
        self.groups.clear();
        let numbered =
            |(at, parts): (usize, Vec<Part>)| parts.into_iter().map(move |part| (at, part));
        for (batch, part) in batches.into_iter().enumerate().flat_map(numbered) {
            self.groups.insert(staged_name(part.key), (batch, group_of(part.key_hash, GROUPS)));
            let mut bytes = Vec::new();
            part.read(0..part.size, &mut bytes).unwrap();
            std::fs::write(inbox.path().join(staged_name(part.key)), bytes).unwrap();
        }
        let (source, folder) = (Table::clone(table), TableFolder::new(Place::local(inbox.path())));
        self.on_the_way =
            Some((Delivery { source, origin: origin(self.from), manifest, inbox: folder }, inbox));
    }
}

fn mesh(count: usize, size_max: impl FnMut() -> u64) -> (Vec<Scene>, Vec<Edge>) {
    mesh_of("(k INT, v INT) PRIMARY KEY(k)", count, size_max)
}

fn mesh_of(
    definition: &str,
    count: usize,
    mut size_max: impl FnMut() -> u64,
) -> (Vec<Scene>, Vec<Edge>) {
    let mut sites: Vec<_> = (0..count).map(|_| Scene::new(definition)).collect();
    let mut edges = Vec::new();
    for (from, to) in
        (0..count * count).map(|at| (at / count, at % count)).filter(|(from, to)| from != to)
    {
        let twin = |site: usize| Twin { table: &sites[site].table, origin: origin(site) };
        sites[to].table = twin(to).following(twin(from)).unwrap().into();
        let Scene { writer, table, .. } = &mut sites[to];
        writer.expect_shipments(table, origin(from)).unwrap();
        edges.push(Edge {
            from,
            to,
            size_max: size_max(),
            on_the_way: None,
            groups: BTreeMap::new(),
        });
    }
    (sites, edges)
}

fn settle(sites: &mut [Scene], edges: &mut [Edge]) {
    (0..4).for_each(|_| edges.iter_mut().for_each(|edge| edge.step(sites)));
}

#[test]
fn sites_end_with_the_last_writes_through_delays_copies_and_upkeep() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut sites, mut edges) =
            mesh(2 + seed as usize % 2, || random.choice([2000, u64::MAX]).unwrap());
        let mut model = BTreeMap::new();
        for step in 0..250 {
            let (place, key) = (random.usize(..sites.len()), random.u32(..12));
            let site = &mut sites[place];
            match random.u8(..16) {
                0..6 => {
                    let value = random.bool().then_some(step);
                    site.change(key, value);
                    model.insert(key, value);
                }
                6 => {
                    let is_there =
                        site.lines().iter().any(|line| line.starts_with(&format!("{key}\t")));
                    let condition =
                        millrace_schema::parse_expression(&format!("k = {key}")).unwrap();
                    site.writer.delete(&site.table, &Selection::Where(condition)).unwrap().unwrap();
                    model.extend(is_there.then_some((key, None)));
                }
                7 | 8 => site.tidy(),
                9 => site.writer = site.open().unwrap(),
                _ => {
                    let edge = random.usize(..edges.len());
                    edges[edge].step(&mut sites);
                }
            }
        }
        settle(&mut sites, &mut edges);
        let mut expected: Vec<_> =
            model.iter().filter_map(|(key, value)| Some(format!("{key}\t{}", (*value)?))).collect();
        expected.sort();
        for site in &mut sites {
            assert_eq!(site.lines(), expected, "seed {seed}");
            site.tidy();
            assert_eq!(site.tombstone_files(), 0, "seed {seed}");
        }
    }
}

#[test]
fn a_backlog_has_each_key_once_and_deals_small_files_to_the_groups() {
    let (mut sites, mut edges) = mesh(2, || u64::MAX);
    edges.truncate(1);
    settle(&mut sites, &mut edges);
    let (mut random, mut keys) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    for commit in 0..52 {
        let is_large = commit % 40 == 10;
        let change = |_| {
            (random.u32(..2_000_000) * 1000, (random.u8(..9) > 0).then(|| random.u32(..1 << 31)))
        };
        let changes: Vec<_> = (0..if is_large { 20_000 } else { 6000 }).map(change).collect();
        keys.extend(changes.iter().map(|change| change.0 as i32));
        sites[0].change_all(&changes);
    }
    edges[0].step(&mut sites);

    let (Edge { on_the_way, groups, .. }, mut shipped) = (&edges[0], Vec::<i32>::new());
    let (delivery, key) = (&on_the_way.as_ref().unwrap().0, &sites[0].table.spec.columns[..1]);
    let (mut whole_files, mut dealt_to) = (0, BTreeSet::new());
    for file in delivery.manifest.files() {
        let (batch, group) = groups[&staged_name(file.data.0)];
        assert_eq!(batch, 1);
        if file.mask.is_some() {
            whole_files += 1;
        } else {
            dealt_to.insert(group);
        }
        for rows in delivery.read(file, key).unwrap() {
            shipped.extend(rows.unwrap().column(0).as_primitive::<Int32Type>().values());
        }
    }
    shipped.sort();
    assert!(shipped == Vec::from_iter(keys));
    assert!(whole_files == 2 && dealt_to.len() > 1, "{whole_files} {dealt_to:?}");
    settle(&mut sites, &mut edges);
    assert!(sites[1].lines() == sites[0].lines());
}

#[test]
fn a_shipment_that_is_planned_late_does_not_hide_the_age_of_later_commits() {
    let (mut sites, mut edges) = mesh(2, || u64::MAX);
    settle(&mut sites, &mut edges);
    let received = sites[1].writer.received_from(origin(0));
    let (source, progress) = (&mut sites[0], Progress { received, ..Progress::default() });
    source.change(1, Some(1));
    let backlog = source.writer.backlog(&source.table, "1", u64::MAX, progress).unwrap().unwrap();
    let before_next_commit = now_millis();
    std::thread::sleep(Duration::from_millis(5));
    assert!(backlog.next_shipment(GROUPS).unwrap().unwrap().planned_at <= before_next_commit);
}

#[test]
fn rows_that_compress_only_together_are_not_dealt_without_limit() {
    let (mut sites, mut edges) = mesh_of("(k INT, v STRING) PRIMARY KEY(k)", 2, || u64::MAX);
    edges.truncate(1);
    settle(&mut sites, &mut edges);
    let mut random = fastrand::Rng::with_seed(1);
    for commit in 0..100 {
        let text: String = (0..60_000).map(|_| random.alphanumeric()).collect();
        let mut columns = Columns::new(&logged_columns(&sites[0].table.spec));
        for key in commit * 16..(commit + 1) * 16 {
            columns.push_bits(0, key);
            columns.push_bytes(1, text.as_bytes());
            columns.end_operation(false);
        }
        sites[0].commit_stamped(&columns.take_batch().unwrap());
    }
    edges[0].step(&mut sites);
    let files = edges[0].on_the_way.as_ref().unwrap().0.manifest.files();
    // All 4 MiB in each of four groups would be more.
    let size: u64 = files.map(|file| file.data.1).sum();
    assert!((8 << 20..14 << 20).contains(&size), "{size}");
    settle(&mut sites, &mut edges);
    assert_eq!(sites[1].writer.log().totals().rows, 100 * 16);
}

#[test]
fn tombstones_for_a_site_that_is_away_stay_in_few_files_and_still_win() {
    let (mut sites, mut edges) = mesh(2, || 1);
    settle(&mut sites, &mut edges);
    (0..KEYS).for_each(|key| sites[1].change(key, Some(1)));
    for key in 1..KEYS {
        sites[0].change(key, None);
        sites[0].tidy();
        assert!(sites[0].tombstone_files() <= 64);
    }
    settle(&mut sites, &mut edges);
    assert!(sites.iter().all(|site| site.lines() == ["0\t1"]));
}

#[test]
fn a_copy_does_not_bring_back_what_the_target_has_deleted_and_forgotten() {
    let (mut sites, mut edges) = mesh(2, || 1);
    edges.truncate(1);
    sites[0].change(1, Some(1));
    settle(&mut sites, &mut edges);
    sites[1].change(1, None);
    for key in [2, 3] {
        sites[0].change(key, Some(1));
        settle(&mut sites, &mut edges);
        sites[1].tidy();
    }
    assert_eq!(
        (sites[1].lines(), sites[1].tombstone_files()),
        (vec!["2\t1".into(), "3\t1".into()], 0)
    );
}
