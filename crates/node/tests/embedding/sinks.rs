//! What the node promises a sink.

use std::time::Duration;

use millrace_node::Node;
use millrace_node::client::{Ack, ClientOptions, Error, Rows, blocking};
use millrace_node::sink::{ColumnId, Mutation, WriteMode};

use crate::memory_sink::{Conduct, MemorySink};
use crate::{Scene, client_of, row};

#[test]
fn rows_arrive_once_and_in_order_when_commits_land_but_report_failure() {
    let (scene, sink) = (Scene::new(), MemorySink::new(Conduct::LosesAnswers));
    let node = Node::start_with_sink(&scene.config, sink.clone()).unwrap();
    let client = client_of(&node);
    for id in 0..24 {
        // Some are too large for the log, and go by way of the spool.
        let size = if id % 5 == 2 { 5 << 20 } else { 10 };
        client.send("db.t", row(id, size), Ack::Durable).unwrap();
        if id % 6 == 5 {
            client.write("db.t", Rows::json_lines("").unwrap(), Ack::Visible).unwrap();
        }
    }
    node.stop().unwrap();
    assert_eq!(sink.ids(), (0..24).collect::<Vec<_>>());
    let spool = std::fs::read_dir(scene.config.data_dir.join("spool")).unwrap().next().unwrap();
    assert_eq!(std::fs::read_dir(spool.unwrap().path()).unwrap().count(), 0);
}

#[test]
fn a_sink_that_fails_or_hangs_pushes_back_and_loses_nothing() {
    for conduct in [Conduct::Fails, Conduct::Hangs] {
        let (mut scene, sink) = (Scene::new(), MemorySink::new(conduct));
        let config = &mut scene.config;
        (config.memory_mib, config.admission_wait_ms) = (Some(256), 20);
        (config.labels.count_max, config.connections_max) = (1000, 100);
        config.listen = Some("127.0.0.1:0".parse().unwrap());
        let node = Node::start_with_sink(config, sink.clone()).unwrap();
        drop(client_of(&node));
        let mut options = ClientOptions::default();
        options.retry_for = Duration::from_millis(200);
        let address = node.native_address().unwrap().to_string();
        let client = blocking::Client::connect_with(&address, options).unwrap();

        let attempt = |id| client.write("db.t", row(id, 1 << 20), Ack::Durable).err().zip(Some(id));
        let (refusal, taken) = (0..200).find_map(attempt).expect("the node must push back");
        assert!(matches!(&refusal, Error::Unavailable(cause) if cause.contains("overloaded")));
        assert!(taken > 10 && sink.ids().is_empty());
        if conduct == Conduct::Hangs {
            sink.contents().conduct = Conduct::Good;
        }
        node.stop().unwrap();
        sink.contents().conduct = Conduct::Good;
        Node::start_with_sink(config, sink.clone()).unwrap().stop().unwrap();
        assert_eq!(sink.ids(), (0..taken).collect::<Vec<_>>());
    }
}

#[test]
fn a_transactions_rows_keep_their_order_whether_logged_staged_or_spilled() {
    let (scene, sink) = (Scene::new(), MemorySink::default());
    let node = Node::start_with_sink(&scene.config, sink.clone()).unwrap();
    let client = client_of(&node);
    let (small, staged, spilled) = (10, 5 << 20, 3 << 20);
    let mut ids = 0..;
    for sizes in [&[small, staged, small][..], &[spilled, staged, spilled, small, staged, small]] {
        let transaction = client.begin().unwrap();
        for (&size, id) in sizes.iter().zip(&mut ids) {
            transaction.write("db.t", row(id, size)).unwrap();
        }
        transaction.commit(Ack::Visible).unwrap();
    }
    assert_eq!(sink.ids(), (0..9).collect::<Vec<_>>());
}

#[test]
fn a_hung_spill_holds_up_no_decision() {
    let (mut scene, sink) = (Scene::new(), MemorySink::new(Conduct::HangsWhileStaging));
    (scene.config.memory_mib, scene.config.labels.count_max) = (Some(400), 1000);
    let node = Node::start_with_sink(&scene.config, sink.clone()).unwrap();
    let transaction = client_of(&node).begin().unwrap();
    let is_spilling = |id| {
        transaction.write("db.t", row(id, 3 << 20)).unwrap();
        !sink.ids().is_empty()
    };
    (0..20).find(|&id| is_spilling(id)).expect("a spill must start");
    transaction.abort().unwrap();
}

#[test]
fn a_commit_waits_for_a_write_that_is_waiting_for_room() {
    let (scene, sink) = (Scene::new(), MemorySink::default());
    let node = Node::start_with_sink(&scene.config, sink.clone()).unwrap();
    let (client, text) = (node.client().unwrap(), "x".repeat(1 << 20));
    let rows =
        Rows::serialize((0..70).map(|id| serde_json::json!({ "id": id, "text": text }))).unwrap();
    futures_lite::future::block_on(async {
        client.sql(crate::CREATE).await.unwrap();
        let transaction = client.begin().await.unwrap();
        let mut write = std::pin::pin!(transaction.write("db.t", rows));
        assert!(futures_lite::future::poll_once(&mut write).await.is_none());
        let (committed, written) =
            futures_lite::future::zip(transaction.commit(Ack::Visible), write).await;
        assert_eq!((committed.unwrap().rows, written.unwrap().rows), (70, 70));
    });
}

#[test]
fn a_keyed_table_gives_condensed_deletes_and_upserts_with_their_mode() {
    let (scene, sink) = (Scene::new(), MemorySink::default());
    let node = Node::start_with_sink(&scene.config, sink.clone()).unwrap();
    let client = blocking::Client::from(node.client().unwrap());
    client.sql("CREATE DATABASE db; CREATE TABLE db.t (id INT PRIMARY KEY, a INT, v INT)").unwrap();
    let lines = r#"{"id":1,"v":2} {"id":1,"v":1} {"id":2,"v":1} {"id":2,"__op":1} {"id":3}"#;
    let rows = Rows::json_lines(lines).unwrap().updating(&["v", "id"]).unwrap();
    client.write("db.t", rows.merge_condition("v"), Ack::Visible).unwrap();
    let mutations = sink.contents().other_mutations.clone();
    let [Mutation::Delete(keys), Mutation::Upsert { rows, mode }] = &mutations[..] else {
        panic!("{mutations:?}")
    };
    let integers = |values: &[Option<i32>]| arrow_array::Int32Array::from(values.to_vec());
    assert_eq!(*keys["id"], integers(&[Some(2)]));
    assert_eq!(*rows["v"], integers(&[Some(2), None]));
    assert_eq!(
        *mode,
        WriteMode { updated: Some(vec![ColumnId(0), ColumnId(2)]), condition: Some(ColumnId(2)) }
    );
    for statement in ["ALTER TABLE db.t ADD b INT", "TRUNCATE db.t", "OPTIMIZE TABLE db.t"] {
        assert!(matches!(client.sql(statement), Err(Error::Invalid(_))), "{statement}");
    }
}
