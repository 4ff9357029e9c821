//! Starting, stopping and failing, as the host sees them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use millrace_node::client::{Ack, Client, Error};
use millrace_node::{Node, NodeError};

use crate::memory_sink::{Conduct, MemorySink};
use crate::{CREATE, Scene, client_of, row};

/// Each kind of thread and descriptor, with its count. Tests' own threads have a module's name.
fn resources() -> BTreeMap<String, usize> {
    let entries = |folder| fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path());
    let threads = entries("/proc/self/task").flat_map(|task| fs::read_to_string(task.join("comm")));
    let files =
        entries("/proc/self/fd").flat_map(fs::read_link).map(|target| target.display().to_string());
    let mut counts = BTreeMap::new();
    for name in
        threads.filter(|name| !name.contains("::") && !name.starts_with("embedding")).chain(files)
    {
        *counts.entry(name).or_default() += 1;
    }
    counts
}

/// The kernel takes a moment to forget a thread that has been joined.
fn assert_resources_return_to(before: &BTreeMap<String, usize>) {
    let deadline = Instant::now() + Duration::from_secs(5);
    let has_more =
        || resources().iter().any(|(name, count)| count > before.get(name).unwrap_or(&0));
    while has_more() {
        assert!(Instant::now() < deadline, "{:#?} are left of {before:#?}", resources());
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn process_settings() -> Vec<String> {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let is_setting = |line: &&str| {
        ["SigIgn", "SigCgt", "SigBlk", "Cpus_allowed:"].iter().any(|name| line.starts_with(name))
    };
    status.lines().filter(is_setting).map(str::to_owned).collect()
}

#[test]
fn a_stopped_node_leaves_no_thread_or_descriptor_and_changed_no_setting() {
    let mut scene = Scene::new();
    let (before, settings) = (resources(), process_settings());
    for round in 0..6 {
        let address = (round % 2 == 1).then(|| "127.0.0.1:0".parse().unwrap());
        (scene.config.http, scene.config.listen) = (address, address);
        (scene.config.shards, scene.config.pin_shards) = (Some(1 + round % 3), round == 5);
        let node = Node::start(&scene.config).unwrap();
        let client = client_of(&node);
        client.write("db.t", row(1, 10), Ack::Visible).unwrap();
        let undecided = client.begin().unwrap();
        undecided.write("db.t", row(2, 10)).unwrap();
        let mut idle: Vec<_> = node
            .http_address()
            .into_iter()
            .chain(node.native_address())
            .flat_map(TcpStream::connect)
            .collect();
        idle.iter_mut().for_each(|socket| socket.write_all(b"GE").unwrap());
        assert_eq!(process_settings(), settings);
        assert!(!tracing::dispatcher::has_been_set());

        if round < 3 {
            node.stop().unwrap()
        } else {
            drop(node)
        }
        assert!(matches!(
            client.write("db.t", row(3, 10), Ack::Durable),
            Err(Error::Stopped(_) | Error::OutcomeUnknown(_))
        ));
        drop((client, undecided, idle));
        assert_resources_return_to(&before);
    }
}

#[test]
fn a_start_that_fails_leaves_nothing_either() {
    let mut scene = Scene::new();
    let running = Node::start(&scene.config).unwrap();
    assert!(matches!(Node::start(&scene.config), Err(NodeError::DataFolderInUse(_))));
    drop(running);
    let before = resources();
    fs::write(scene.config.data_dir.join("log/manifest"), "damaged").unwrap();
    scene.config.http = Some("127.0.0.1:0".parse().unwrap());
    assert!(matches!(Node::start(&scene.config), Err(NodeError::Log { .. })));
    assert_resources_return_to(&before);
}

#[test]
fn a_shards_failure_reaches_the_host_and_its_clients_and_loses_nothing() {
    let (mut scene, sink) = (Scene::new(), MemorySink::new(Conduct::PanicsOnShard));
    scene.config.shards = Some(2);
    let before = resources();
    let mut node = Node::start_with_sink(&scene.config, sink.clone()).unwrap();
    let client = client_of(&node);
    let waiting = client.write("db.t", row(1, 10), Ack::Visible).unwrap_err();
    assert!(
        matches!(&waiting, Error::OutcomeUnknown(cause) if cause.contains("a bug in the sink"))
    );
    assert!(matches!(client.sql("SHOW DATABASES"), Err(Error::Stopped(_))));
    futures_lite::future::block_on(node.stopped());
    assert!(
        matches!(node.wait(), Err(NodeError::Panicked { thread, .. }) if thread.starts_with("shard"))
    );
    drop(client);
    assert_resources_return_to(&before);

    sink.contents().conduct = Conduct::Good;
    Node::start_with_sink(&scene.config, sink.clone()).unwrap().stop().unwrap();
    assert_eq!(sink.ids(), [1]);
}

#[test]
fn tokio_tasks_write_in_process_and_over_tcp() {
    let (mut scene, sink) = (Scene::new(), MemorySink::default());
    scene.config.listen = Some("127.0.0.1:0".parse().unwrap());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let mut node = Node::start_with_sink(&scene.config, sink.clone()).unwrap();
        let remote = Client::connect(&node.native_address().unwrap().to_string()).await.unwrap();
        let clients = [node.client().unwrap(), remote];
        clients[0].sql(CREATE).await.unwrap();
        let write = |id: i64| {
            let client = clients[id as usize % 2].clone();
            tokio::spawn(async move {
                if id % 10 < 8 {
                    return client.write("db.t", row(id, 10), Ack::Durable).await;
                }
                let transaction = client.begin().await?;
                transaction.write("db.t", row(id, 10)).await?;
                transaction.commit(Ack::Visible).await
            })
        };
        for task in (0..500).map(write).collect::<Vec<_>>() {
            assert_eq!(task.await.unwrap().unwrap().rows, 1);
        }
        node.stopper().stop();
        node.stopped().await;
        node.wait().unwrap();
    });
    let mut ids = sink.ids();
    ids.sort_unstable();
    assert_eq!(ids, (0..500).collect::<Vec<_>>());
}

#[test]
fn the_folder_stays_locked_while_a_hung_commit_may_yet_land() {
    let (scene, sink) = (Scene::new(), MemorySink::new(Conduct::Hangs));
    let node = Node::start_with_sink(&scene.config, sink.clone()).unwrap();
    let client = client_of(&node);
    client.write("db.t", row(1, 10), Ack::Durable).unwrap();
    while !sink.contents().has_hung {
        std::thread::yield_now();
    }
    // A failure stops the node without waiting for its tables.
    sink.contents().panics_at_create = true;
    client.sql("CREATE TABLE db.other (a INT)").unwrap_err();
    node.wait().unwrap_err();
    let start = || Node::start_with_sink(&scene.config, sink.clone());
    assert!(matches!(start(), Err(NodeError::DataFolderInUse(_))));

    sink.contents().conduct = Conduct::Good;
    let restarted = std::iter::repeat_with(start)
        .find(|node| !matches!(node, Err(NodeError::DataFolderInUse(_))));
    restarted.unwrap().unwrap().stop().unwrap();
    assert_eq!(sink.ids(), [1]);
}
