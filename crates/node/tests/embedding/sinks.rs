//! What the node promises a sink.

use std::time::Duration;

use millrace_node::Node;
use millrace_node::client::{Ack, ClientOptions, Error, Rows, blocking};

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
