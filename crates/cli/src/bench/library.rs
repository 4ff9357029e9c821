//! Keeps writes in flight on native connections, through `millrace-client`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Instant;

use anyhow::ensure;
use futures_lite::future::block_on;
use millrace_client::{Ack, Client, Rows};

use super::Tally;
use super::native::Plan;

async fn keep_busy(
    client: &Client,
    (plan, ack): (&Plan, Ack),
    writes: &RefCell<impl Iterator<Item = Rows>>,
    (start, tally): (Instant, &RefCell<Tally>),
) -> anyhow::Result<()> {
    let (mut in_flight, mut now) = (VecDeque::new(), start);
    loop {
        while in_flight.len() < plan.pipeline && now - start < plan.duration {
            let rows = writes.borrow_mut().next().expect("they go round");
            in_flight.push_back((now, client.send(&plan.table, rows, ack).await?));
        }
        let Some((started, pending)) = in_flight.pop_front() else { return Ok(()) };
        let delay = pending.await?.unpublished_because;
        ensure!(delay.is_none(), "the table does not publish: {}", delay.unwrap_or_default());
        now = Instant::now();
        let mut tally = tally.borrow_mut();
        (tally.acknowledged, tally.elapsed) = (tally.acknowledged + 1, now - start);
        tally.latencies.record((now - started).as_nanos() as u64)?;
    }
}

/// Makes `writes` in turn, again and again. It starts them for the plan's duration, and waits for the last answer.
pub fn drive(address: &str, plan: &Plan, writes: &[Rows], ack: Ack) -> anyhow::Result<Tally> {
    let mut options = plan.options.clone();
    // The plan alone is to limit what is in flight.
    options.buffer_size = usize::MAX;
    let connect = |_| block_on(Client::connect_with(address, options.clone()));
    let clients = (0..plan.connections).map(connect).collect::<Result<Vec<_>, _>>()?;
    let (tally, start) = (RefCell::new(Tally::new()?), Instant::now());
    let writes = RefCell::new(writes.iter().cloned().cycle());
    let lane = |client| Box::pin(keep_busy(client, (plan, ack), &writes, (start, &tally)));
    let mut lanes: Vec<_> = clients.iter().map(lane).collect();
    block_on(poll_fn(|context| {
        for index in (0..lanes.len()).rev() {
            if lanes[index].as_mut().poll(context)?.is_ready() {
                drop(lanes.swap_remove(index));
            }
        }
        if lanes.is_empty() { Poll::Ready(anyhow::Ok(())) } else { Poll::Pending }
    }))?;
    drop(lanes);
    Ok(tally.into_inner())
}
