//! A node inside this process. Some tests count what the whole process has, so they take turns.

mod lifecycle;
mod memory_sink;
mod sinks;
mod zero_copy;

use std::sync::{Mutex, MutexGuard, PoisonError};

use millrace_node::client::{Rows, blocking};
use millrace_node::{Config, Node};
use tempfile::TempDir;

struct Scene {
    config: Config,
    _folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Scene {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { config: Config::embedded(folder.path()), _folder: folder, _turn: turn }
    }
}

const CREATE: &str = "CREATE DATABASE IF NOT EXISTS db;
    CREATE TABLE IF NOT EXISTS db.t (id BIGINT, text STRING)";

/// A client of a node that has the table `db.t`.
fn client_of(node: &Node) -> blocking::Client {
    let client = blocking::Client::from(node.client().unwrap());
    client.sql(CREATE).unwrap();
    client
}

fn row(id: i64, text_size: usize) -> Rows {
    Rows::one(&serde_json::json!({ "id": id, "text": "x".repeat(text_size) })).unwrap()
}
