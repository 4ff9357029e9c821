//! The headers and the body of a load, sent over loopback to a node in this process.
#![no_main]

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::LazyLock;

use millrace_node::{Config, Node};

const AUTHORIZATION: &str = "Authorization: Basic cm9vdDo=\r\n";
const DDL: &str =
    "CREATE DATABASE d; CREATE TABLE d.t (a STRING, b INT) PROPERTIES ('commit_interval_ms' = '0')";

fn exchange(address: SocketAddr, request: &[u8]) -> Vec<u8> {
    let (mut connection, mut reply) =
        (TcpStream::connect(address).expect("the node is up"), Vec::new());
    let _ = connection.write_all(request).and_then(|()| connection.shutdown(Shutdown::Write));
    let _ = connection.read_to_end(&mut reply);
    reply
}

static NODE: LazyLock<(Node, tempfile::TempDir)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().expect("a folder");
    let mut config = Config::embedded(folder.path());
    config.http = Some(([127, 0, 0, 1], 0).into());
    let node = Node::start(&config).expect("the node starts");
    let create = format!(
        "POST /api/sql HTTP/1.1\r\n{AUTHORIZATION}Content-Length: {}\r\n\r\n{DDL}",
        DDL.len()
    );
    exchange(node.http_address().expect("it listens"), create.as_bytes());
    (node, folder)
});

libfuzzer_sys::fuzz_target!(|rest: &[u8]| {
    let start = format!("PUT /api/d/t/ingest HTTP/1.1\r\n{AUTHORIZATION}");
    let reply =
        exchange(NODE.0.http_address().expect("it listens"), &[start.as_bytes(), rest].concat());
    assert!(reply.is_empty() || reply.starts_with(b"HTTP/1.1 "));
});
