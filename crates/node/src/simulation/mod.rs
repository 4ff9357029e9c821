//! Whole nodes on one thread, over a fake disk, clock and network, all drawn from one seed.
//!
//! The shards, coordinator, log keeper, servers and duplicators are the real ones. Only
//! [`runtime`] and the [`millrace_machine::Machine`] are stood in for. Clients speak the real
//! protocols, and a [`model`] holds the nodes to what they have answered.
//!
//! `SEEDS=7..8` runs one seed again, with the nodes' logs. `scripts/simulate` runs many.

mod clients;
mod disk;
mod machine;
mod model;
mod network;
pub(crate) mod runtime;
mod scenario;
mod scheduler;
mod site;
mod wire;

use std::ops::Range;
use std::panic::catch_unwind;

use self::scenario::{Sabotage, Totals};
use crate::NodeError;
use crate::entries::Entries;
use crate::records::RecordFolders;

const DEFAULT_SEEDS: Range<u64> = 0..300;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<Totals, String> {
    catch_unwind(|| scheduler::run(seed, scenario::play(sabotage)))
        .map_err(|panic| NodeError::panicked("simulation", &*panic).to_string())
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let (first, end) = text.split_once("..").expect("SEEDS is FIRST..END");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

#[test]
fn nodes_keep_their_promises() {
    let seeds = chosen_seeds().unwrap_or(DEFAULT_SEEDS);
    let _logs = (seeds.end == seeds.start + 1).then(|| {
        let logs = tracing_subscriber::fmt().with_test_writer().with_timer(scheduler::LogTime);
        tracing::subscriber::set_default(logs.finish())
    });
    let (mut totals, mut failures) = (Totals::default(), Vec::new());
    for seed in seeds.clone() {
        match run(seed, None) {
            Ok(more) => {
                more.into_iter().for_each(|(name, count)| *totals.entry(name).or_default() += count)
            }
            Err(cause) => failures.push(format!("SEEDS={seed}..{}: {cause:.300}", seed + 1)),
        }
    }
    println!("seeds {seeds:?}: {totals:?}");
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn a_seed_plays_the_same_every_time() {
    for seed in 0..20 {
        assert_eq!(run(seed, None), run(seed, None), "seed {seed}");
    }
}

#[test]
fn each_missing_sync_and_a_missing_duplicate_check_are_caught() {
    let syncs = [".segment", ".held", "manifest", "/log", ".parquet", "d/events", "_delta_log"];
    for sabotage in syncs.map(Sabotage::NoSync).into_iter().chain([Sabotage::NoLabels]) {
        let caught = DEFAULT_SEEDS
            .into_iter()
            .find_map(|seed| Some((seed, run(seed, Some(sabotage)).err()?)));
        let (seed, cause) = caught.unwrap_or_else(|| panic!("{sabotage:?} has gone unnoticed"));
        assert!(run(seed, None).is_ok(), "seed {seed} fails anyway");
        println!("{sabotage:?} is caught by seed {seed}: {cause:.200}");
    }
}

#[test]
fn a_record_that_a_start_has_found_outlasts_a_power_cut() {
    let outlasts = |seed, start_syncs: bool| {
        let (count, counted) = std::sync::mpsc::channel();
        scheduler::run(seed, async move {
            disk::create_disks(1);
            scheduler::start_executor(0, async move {
                let records = RecordFolders(site::data_dir(0));
                disk::with_disk(0, |disk| (disk.is_on, disk.ignored_syncs) = (true, Some("/dr")));
                records.write("dr", Some("{}")).unwrap();
                disk::with_disk(0, |disk| disk.ignored_syncs.take_if(|_| start_syncs));
                assert_eq!(records.read_all().unwrap().len(), 1);
                disk::with_disk(0, disk::Disk::lose_power);
                count.send(records.read_all().unwrap().len()).unwrap();
            });
            scheduler::sleep(std::time::Duration::from_secs(1)).await;
        });
        counted.recv() == Ok(1)
    };
    assert!((0..30).all(|seed| outlasts(seed, true)));
    assert!(!(0..30).all(|seed| outlasts(seed, false)));
}
