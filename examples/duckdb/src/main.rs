//! A Millrace node that publishes to DuckDB: `millrace-duckdb DATA_DIR DATABASE_FILE [ADDRESS]`.
//!
//! It serves HTTP until Ctrl-C or SIGTERM.

mod rows;
mod sink;
mod sql;

use millrace_node::sink::SinkError;
use millrace_node::{Config, Node};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::sink::DuckDbSink;

fn main() -> Result<(), SinkError> {
    let mut arguments = std::env::args().skip(1);
    let (Some(data_dir), Some(file)) = (arguments.next(), arguments.next()) else {
        return Err("usage: millrace-duckdb DATA_DIR DATABASE_FILE [ADDRESS]".into());
    };
    let mut config = Config::embedded(data_dir);
    config.http = Some(arguments.next().as_deref().unwrap_or("127.0.0.1:8040").parse()?);

    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let node = Node::start_with_sink(&config, DuckDbSink::new(duckdb::Connection::open(file)?)?)?;
    let stopper = node.stopper();
    std::thread::spawn(move || signals.forever().for_each(|_| stopper.stop()));
    node.http_address().inspect(|address| println!("ready url=http://{address}"));
    Ok(node.wait()?)
}
