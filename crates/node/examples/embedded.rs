//! Runs a node inside this program, without a listener, and writes to it.

use millrace_node::client::{Ack, Rows, blocking};
use millrace_node::{Config, Node};

#[derive(serde::Serialize)]
struct Reading {
    sensor: String,
    celsius: f64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).unwrap_or("millrace-data".into());
    let node = Node::start(&Config::embedded(&folder))?;
    let client = blocking::Client::from(node.client()?);
    client.sql(
        "CREATE DATABASE IF NOT EXISTS plant;
         CREATE TABLE IF NOT EXISTS plant.readings (sensor STRING, celsius DOUBLE)",
    )?;
    let reading = |index| Reading { sensor: format!("s{index}"), celsius: f64::from(index) / 2.0 };

    // Many small writes, each durable when it is answered.
    for index in 0..1000 {
        client.send("plant.readings", Rows::one(&reading(index))?, Ack::Durable)?;
    }
    client.flush()?;

    // Rows that appear together or not at all.
    let transaction = client.begin()?;
    transaction.write("plant.readings", Rows::serialize((1000..2000).map(reading))?)?;
    transaction.commit(Ack::Visible)?;

    node.stop()?;
    println!("wrote 2000 rows to the Delta Lake table {folder}/tables/plant/readings");
    Ok(())
}
