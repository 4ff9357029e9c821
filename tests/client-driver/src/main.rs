//! Reads one command a line, makes that call of the blocking client, and prints how it went.
//! `tests/native.py` has the other side.

use std::ops::Range;

use anyhow::{Context, bail};
use millrace_client::blocking::{Client, Transaction};
use millrace_client::{Ack, ClientOptions, Rows, TxnId};
use serde::Serialize;

#[derive(Serialize)]
struct Row {
    id: u64,
    text: String,
}

/// Each has `size` bytes of text that does not compress well.
fn rows(ids: Range<u64>, size: usize) -> Result<Rows, millrace_client::Error> {
    let row = |id: u64| {
        let words = (1..=size.div_ceil(16) as u64)
            .map(|at| (id << 16 | at).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        Row { id, text: words.map(|word| format!("{word:016x}")).collect() }
    };
    Rows::serialize(ids.map(row))
}

struct Driver {
    client: Client,
    /// Commands are for the last.
    transactions: Vec<Transaction>,
}

impl Driver {
    fn transaction(&self) -> anyhow::Result<&Transaction> {
        self.transactions.last().context("there is no transaction")
    }

    fn keep(&mut self, transaction: Transaction) -> String {
        let id = transaction.id();
        self.transactions.push(transaction);
        id.to_string()
    }

    fn run(&mut self, words: &[&str]) -> anyhow::Result<String> {
        match *words {
            // Ids from `first` to `end`, `step` to a write, without waiting for the answers.
            [verb @ ("send" | "add"), table, first, end, step, size] => {
                let (end, step) = (end.parse()?, step.parse::<u64>()?);
                for start in (first.parse()?..end).step_by(step as usize) {
                    let rows = rows(start..end.min(start + step), size.parse()?)?;
                    match verb {
                        "send" => self.client.send(table, rows, Ack::Durable)?,
                        _ => self.transaction()?.send(table, rows)?,
                    };
                }
            }
            ["flush"] => self.client.flush()?,
            ["begin"] => return Ok(self.keep(self.client.begin()?)),
            ["attach", id] => return Ok(self.keep(self.client.attach(TxnId(id.parse()?))?)),
            ["prepare"] => self.transaction()?.prepare()?,
            ["commit"] => return Ok(format!("{:?}", self.transaction()?.commit(Ack::Visible)?)),
            ["abort"] => self.transaction()?.abort()?,
            ["state"] => return Ok(format!("{:?}", self.transaction()?.state()?)),
            _ => bail!("unknown command {words:?}"),
        }
        Ok(String::new())
    }
}

fn main() -> anyhow::Result<()> {
    let (mut arguments, mut options) = (std::env::args().skip(1), ClientOptions::default());
    let address =
        arguments.next().context("usage: client-driver ADDRESS [USER PASSWORD [AUTHORITY]]")?;
    if let Some((user, password)) = arguments.next().zip(arguments.next()) {
        (options.user, options.password, options.tls_ca) =
            (user, password, arguments.next().map(Into::into));
    }
    let client = Client::connect_with(&address, options)?;
    let mut driver = Driver { client, transactions: Vec::new() };
    for line in std::io::stdin().lines() {
        match driver.run(&line?.split_whitespace().collect::<Vec<_>>()) {
            Ok(output) => println!("ok {output}"),
            Err(error) => println!("error {error}"),
        }
    }
    Ok(())
}
