//! One simulated node, started again whenever it dies.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, unbounded};
use millrace_core::SlotMap;
use millrace_wal::LogError;

use super::disk::{is_on, with_disk};
use super::network;
use super::scheduler::{
    count, current_site, draw, draw_delay, end_executors, one_in, sleep, start_executor, until,
};
use crate::access::Gate;
use crate::cluster::Role;
use crate::context::Context;
use crate::log_keeper::LogKeeper;
use crate::messages::{Arrival, ToShard};
use crate::opening::Outfit;
use crate::runtime::blocking_pool::{BlockingPool, Job};
use crate::runtime::threads::Alarm;
use crate::runtime::{spawn, within};
use crate::{Config, NodeError, coordinator, shard};

const JOB_DELAY_MAX: Duration = Duration::from_millis(20);
const DOWNTIME_MAX: Duration = Duration::from_secs(3);

/// Those that a site's side threads have taken, in order, and those that they have yet to.
type Jobs = (Vec<Job>, Receiver<Job>);

thread_local! {
    static JOBS: RefCell<BTreeMap<usize, Jobs>> = RefCell::default();
}

pub(super) fn http_address(site: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 8040 + site as u16).into()
}

pub(super) fn native_address(site: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 8060 + site as u16).into()
}

pub(super) fn data_dir(site: usize) -> PathBuf {
    format!("/{site}/data").into()
}

/// Runs the job that `choose` finds among those that were taken.
fn run_job(choose: impl FnOnce(&mut [Job]) -> Job) {
    let site = current_site().expect("only nodes have jobs");
    let job = JOBS.with_borrow_mut(|all| choose(&mut all.get_mut(&site)?.0));
    job.into_iter().for_each(|job| job());
}

pub(super) fn run_oldest_job() {
    run_job(|jobs| Some(jobs.iter_mut().find_map(Option::take).expect("a job waits for none")));
}

/// Each job is one step, taken some time after it was queued.
async fn run_jobs(site: usize, queue: Receiver<Job>) {
    std::mem::forget(JOBS.with_borrow_mut(|all| all.insert(site, (Vec::new(), queue.clone()))));
    loop {
        let index = JOBS.with_borrow(|all| all[&site].0.len());
        let job = receive(&queue).await;
        JOBS.with_borrow_mut(|all| all.get_mut(&site).map(|(jobs, _)| jobs.push(job)));
        spawn(async move {
            sleep(draw_delay(JOB_DELAY_MAX) + Duration::from_micros(100)).await;
            run_job(|jobs| jobs[index].take());
        });
    }
}

async fn receive<T: 'static>(queue: &Receiver<T>) -> T {
    let watched = queue.clone();
    until(move || !watched.is_empty()).await;
    queue.try_recv().expect("it has one receiver")
}

/// What `Running` does with threads.
async fn start(site: usize, config: Config, alarm: Alarm) -> Result<(), NodeError> {
    let (pool, jobs) = BlockingPool::without_threads(&alarm);
    spawn(run_jobs(site, jobs));
    let slots = SlotMap::new(draw(1..4) as usize);
    let (http_address, native_address) = (Some(http_address(site)), Some(native_address(site)));
    let (role, sink, gate) = (Role::Alone, None, Gate::open(&config)?);
    let outfit =
        Outfit { config, role, sink, gate, slots, http_address, native_address, pool, alarm };
    let ((context, recovered), (keeper_inbox, news)) = (outfit.recover()?, unbounded());
    let (mut keeper, alarm) =
        (LogKeeper::new(context.clone(), recovered.archive), context.alarm.clone());
    start_executor(site, async move {
        loop {
            let news = within(keeper.patience(), receive(&news)).await;
            if let Err(error) = keeper.step(news).await {
                return alarm.raise(error);
            }
        }
    });
    start_executor(site, coordinator::run(context.clone(), recovered.coordinator));
    for (index, seed) in recovered.shards.into_iter().enumerate() {
        start_executor(site, shard::run(context.clone(), index, seed, keeper_inbox.clone()));
    }
    let _closing = Closing(context.clone());
    context.open().await?;
    for (address, arrival) in [(http_address, Arrival::Http), (native_address, Arrival::Native)] {
        let context = context.clone();
        network::listen(address.expect("it has both"), site, move |socket| {
            let shard = &context.shards[draw(0..slots.shards() as u64) as usize];
            shard.send_blocking(ToShard::Connection(socket, arrival));
        });
    }
    std::future::pending().await
}

/// Drops the messages that nobody will take, and with them their sockets.
struct Closing(Arc<Context>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.shards.iter().for_each(|shard| shard.close());
        self.0.coordinator.close();
    }
}

/// Ends the node's process, with or without its machine's power.
pub(super) fn kill(site: usize, cuts_power: bool) {
    with_disk(site, |disk| (disk.is_on, disk.fuse) = (false, None));
    network::stop_listening(site);
    end_executors(Some(site));
    let jobs = JOBS.with_borrow_mut(|all| all.remove(&site));
    // As the site, which is dead, so that they remove no files.
    start_executor(site, async move {
        if let Some((taken, queue)) = jobs {
            drop(taken);
            queue.try_iter().for_each(drop);
        }
    });
    end_executors(Some(site));
    count(if cuts_power { "power cuts" } else { "kills" }, 1);
    if cuts_power {
        with_disk(site, |disk| disk.lose_power());
    }
}

/// Now and then calls `inspect` while the node is down. It may stop only for a fault of its disk.
pub(super) async fn keep_running(site: usize, config: Config, inspect: impl Fn()) {
    loop {
        let ((alarm, alarms), config) = (unbounded(), config.clone());
        with_disk(site, |disk| disk.is_on = true);
        start_executor(site, async move {
            let alarm = Alarm(alarm);
            if let Err(error) = start(site, config, alarm.clone()).await {
                alarm.raise(error);
            }
        });
        let raised = alarms.clone();
        until(move || !is_on(site) || !raised.is_empty()).await;
        if let (true, Ok(Err(error))) = (is_on(site), alarms.try_recv()) {
            tracing::info!(site, %error, "the node stops");
            let is_io =
                matches!(error, NodeError::Io(_) | NodeError::Log { cause: LogError::Io(_), .. });
            assert!(is_io, "site {site}: {error}");
            count("stops for a failure", 1);
        }
        let cuts_power = !one_in(3);
        tracing::info!(site, cuts_power, "the node is dead");
        kill(site, cuts_power);
        if one_in(3) {
            inspect();
        }
        with_disk(site, |disk| disk.shaky_calls *= draw(0..2));
        if one_in(4) {
            // It is to die while it recovers.
            with_disk(site, |disk| disk.fuse = Some(draw(1..150)));
        }
        sleep(draw_delay(DOWNTIME_MAX) + Duration::from_millis(10)).await;
    }
}
