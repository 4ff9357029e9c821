//! One run: sites, clients and faults for a while, and then calm, in which all must come right.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use millrace_storage::Place;
use serde_json::{Value, json};

use super::clients::Client;
use super::disk::{create_disks, with_disk};
use super::machine::step_clock;
use super::model::{Contents, Model};
use super::network::{self, IS_STORMY, repeat_a_connection};
use super::scheduler::{draw, draw_delay, elapsed, one_in, sleep, spawn, stall_an_executor, until};
use super::site::{self, data_dir, native_address};
use super::wire::Request;
use crate::Config;

const CLIENTS: usize = 3;
const FAULT_LENGTH_MAX: Duration = Duration::from_secs(2);
const SETTLING_TIME_MAX: Duration = Duration::from_secs(60);
/// Spares, and a few of each other kind, for each of three shards.
const LOG_FILES_MAX: usize = 50;

/// How often each kind of event has happened.
pub(super) type Totals = BTreeMap<&'static str, u64>;

/// A fault that no node could bear, to show that the checks can fail.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sabotage {
    /// Of the paths that end so.
    NoSync(&'static str),
    /// So no retry is known for one.
    NoLabels,
}

fn draw_config(site: usize, sabotage: Option<Sabotage>) -> Config {
    let mut config = Config::embedded(data_dir(site));
    (config.cluster_id, config.memory_mib, config.admission_wait_ms) =
        (site as u16 + 1, Some(2048), 1000);
    (config.log.segment_mib, config.batch.interval_ms) = (draw(1..3) as usize, Some(draw(20..400)));
    config.upkeep.retention_seconds = if one_in(4) { 2 } else { 1800 };
    config.waiters.push_attempts = if one_in(8) { 0 } else { 4 };
    config.waiters.poll_interval_ms = 500;
    match sabotage {
        Some(Sabotage::NoSync(paths)) => with_disk(site, |disk| disk.ignored_syncs = Some(paths)),
        Some(Sabotage::NoLabels) => config.labels.count_max = 1,
        None => {}
    }
    config
}

async fn make_tables(sites: usize, writing_sites: usize) {
    let is_done = |reply: &Value| {
        let exists = reply["Message"].as_str().is_some_and(|text| text.contains("already exists"));
        (reply["Status"] == "OK" || exists).then_some(())
    };
    let partitions = if one_in(4) { "PARTITION BY (half)" } else { "" };
    let statements = format!(
        "CREATE DATABASE IF NOT EXISTS d;
         CREATE TABLE IF NOT EXISTS d.events (`write` BIGINT, place BIGINT, text STRING, half INT) {partitions};
         CREATE TABLE IF NOT EXISTS d.latest (id BIGINT PRIMARY KEY, `write` BIGINT)"
    );
    for site in 0..writing_sites {
        Request::new(site, "sql", &statements).send_until(is_done).await;
    }
    for (site, table) in (0..writing_sites)
        .filter(|_| sites > 1)
        .flat_map(|site| [(site, "events"), (site, "latest")])
    {
        let (name, to) = (json!({ "database": "d", "table": table }), native_address(1 - site));
        let add = json!({ "add": { "table": name, "to": to, "groups": draw(1..5) } });
        let request = Request::new(site, format!("_duplications/{table}"), add.to_string());
        // Meanwhile the clients start, so there may be rows to copy.
        spawn(async move { request.send_until(is_done).await });
    }
}

async fn cause_a_fault(sites: usize) {
    let (site, length) = (draw(0..sites as u64) as usize, draw_delay(FAULT_LENGTH_MAX));
    match draw(0..12) {
        0..3 => with_disk(site, |disk| disk.fuse = Some(draw(1..100))),
        3 => with_disk(site, |disk| disk.is_on = false),
        4..6 => with_disk(site, |disk| disk.shaky_calls = draw(5..60)),
        6 => {
            with_disk(site, |disk| disk.is_full = true);
            sleep(length).await;
            with_disk(site, |disk| disk.is_full = false);
        }
        7 | 8 => {
            IS_STORMY.set(true);
            sleep(length).await;
            IS_STORMY.set(false);
        }
        9 => repeat_a_connection().await,
        10 => step_clock(site),
        _ => stall_an_executor(length),
    }
}

/// Waits until all sites have every acknowledged write, and the same rows.
async fn await_rest(model: &Model, sites: usize) {
    let (started, mut pause) = (elapsed(), Duration::from_secs(1));
    loop {
        sleep(pause).await;
        let all: Vec<_> = (0..sites).map(Contents::read).collect();
        let verdict = all.iter().try_for_each(|contents| model.judge_at_rest(contents));
        let agree = all.iter().all(|contents| *contents == all[0]);
        match verdict.and(agree.then_some(()).ok_or_else(|| "the sites differ".into())) {
            Ok(()) => return,
            Err(fault) if elapsed() >= started + SETTLING_TIME_MAX => {
                tracing::info!(?all, "what the sites have");
                panic!("at rest, {fault}")
            }
            Err(_) => {}
        }
        pause *= 2;
    }
}

pub(super) async fn play(sabotage: Option<Sabotage>) {
    let sites = draw(1..3) as usize;
    let (writing_sites, model) = (draw(1..sites as u64 + 1) as usize, Rc::new(Model::default()));
    // Most runs are short, which finds more for the time. A few go on until much has piled up.
    let length = if one_in(50) { 20 } else { draw(1..4) };
    create_disks(sites);
    network::reset();
    for site in 0..sites {
        let model = model.clone();
        spawn(site::keep_running(site, draw_config(site, sabotage), move || {
            model.check_is_sound(site)
        }));
    }
    let work = async {
        make_tables(sites, writing_sites).await;
        let busy = Rc::new(Cell::new(CLIENTS));
        for index in 0..CLIENTS {
            let (model, busy) = (model.clone(), busy.clone());
            spawn(async move {
                for _ in 0..length {
                    Client { site: index % writing_sites, model: &model }.act().await;
                    sleep(draw_delay(Duration::from_millis(500))).await;
                }
                busy.update(|count| count - 1);
            });
        }
        until(move || busy.get() == 0).await;
    };
    let faults = async {
        for _ in 0..2 * length {
            sleep(Duration::from_millis(draw(0..600))).await;
            spawn(cause_a_fault(sites));
            if one_in(8) {
                model.check_is_sound(draw(0..sites as u64) as usize);
            }
        }
        std::future::pending().await
    };
    or(work, faults).await;

    await_rest(&model, sites).await;
    if one_in(4) {
        // Another recovery must neither lose nor repeat anything.
        let site = draw(0..sites as u64) as usize;
        with_disk(site, |disk| disk.is_on = false);
        Request::new(site, "health?", "").send_until(|_| Some(())).await;
        await_rest(&model, sites).await;
    }
    for site in 0..sites {
        site::kill(site, true);
        let files = Place::local(data_dir(site).join("log")).names().unwrap();
        assert!(files.len() <= LOG_FILES_MAX, "the log has {} files", files.len());
    }
    network::reset();
}
