//! What is sent, to which tables, and over how many connections.

use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::{ValueEnum, value_parser};
use millrace_client::{Ack, Rows};
use serde::Serialize;

use super::drive::Driver;
use super::events::{self, Events, Syntax, Upserts};
use super::http::Loads;
use super::library::{Call, Calls, Source};
use super::native::Writes;
use super::sockets::Sockets;
use crate::client::Client;

/// Small requests cycle through bodies with this many rows in all, more than any batch holds.
const DISTINCT_ROWS: u64 = 200_000;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// One JSON row per request, answered when durable (async merge commit)
    HttpSmall,
    /// One JSON row per request, answered when visible (sync merge commit)
    HttpSync,
    /// One JSON row per native write, pipelined, each answered when durable
    NativeSmall,
    /// The same through millrace-client, which needs more of a CPU
    ClientSmall,
    /// Large JSON Lines bodies, answered when visible
    BulkJson,
    /// Large CSV bodies, answered when visible
    BulkCsv,
    /// Large Arrow batches as native writes, answered when visible
    BulkArrow,
    /// Arrow batches of random keys to a keyed table, answered when visible
    Upsert,
    /// Native transactions: begin, write, prepare, and a durable commit
    Txn,
}

#[derive(clap::Args)]
pub struct Workload {
    #[arg(value_name = "WORKLOAD")]
    pub kind: Kind,
    /// Connections [default: 256 for http-small, 4096 for http-sync, 4 for bulk-json and bulk-csv, 1 for bulk-arrow and upsert, else 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    connections: Option<u32>,
    /// Native writes in flight on each connection [default: 8 for bulk-arrow and upsert, else 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=16_384))]
    pipeline: Option<u32>,
    /// Rows per request [default: 250000 for bulk, 100000 for upsert, 10 for txn, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=50_000_000))]
    rows: Option<u64>,
    /// Tables that take the requests in turn
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    tables: u32,
    /// Gives each HTTP request a label of its own
    #[arg(long)]
    labels: bool,
    /// The keys that upserts are drawn from [default: 2000000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keys: Option<u32>,
    /// Sends a third of the upserts to a hundredth of the keys
    #[arg(long)]
    skewed: bool,
}

impl Workload {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.pipeline.is_none() || self.is_pipelined(),
            "--pipeline is for native writes outside transactions"
        );
        ensure!(
            !self.labels || self.http_headers().is_some(),
            "--labels is for HTTP workloads: a native write has a sequence number"
        );
        match self.kind {
            Kind::Upsert => ensure!(self.tables == 1, "upsert takes one table"),
            _ => ensure!(self.keys.is_none() && !self.skewed, "--keys and --skewed are for upsert"),
        }
        Ok(())
    }

    pub fn name(&self) -> String {
        self.kind.to_possible_value().expect("none is hidden").get_name().into()
    }

    pub fn rows_per_request(&self) -> u64 {
        self.rows.unwrap_or(match self.kind {
            Kind::BulkJson | Kind::BulkCsv | Kind::BulkArrow => 250_000,
            Kind::Upsert => 100_000,
            Kind::Txn => 10,
            _ => 1,
        })
    }

    pub fn connections(&self) -> usize {
        self.connections.unwrap_or(match self.kind {
            Kind::HttpSmall => 256,
            Kind::HttpSync => 4096,
            Kind::BulkJson | Kind::BulkCsv => 4,
            Kind::BulkArrow | Kind::Upsert => 1,
            _ => 16,
        }) as usize
    }

    pub fn pipeline(&self) -> usize {
        self.pipeline.unwrap_or(match self.kind {
            Kind::BulkArrow | Kind::Upsert => 8,
            _ if self.is_pipelined() => 64,
            _ => 1,
        }) as usize
    }

    fn is_pipelined(&self) -> bool {
        self.http_headers().is_none() && self.kind != Kind::Txn
    }

    fn http_headers(&self) -> Option<&'static str> {
        match self.kind {
            Kind::HttpSmall => {
                Some("format: json\r\nenable_merge_commit: true\r\nmerge_commit_async: true")
            }
            Kind::HttpSync => Some("format: json\r\nenable_merge_commit: true"),
            Kind::BulkJson => Some("format: json"),
            Kind::BulkCsv => Some("column_separator: ,"),
            _ => None,
        }
    }

    fn tables(&self, database: &str) -> Vec<String> {
        (0..self.tables).map(|index| format!("{database}.events_{index}")).collect()
    }

    pub fn create_tables(&self, client: &Client, database: &str) -> anyhow::Result<()> {
        let key = if self.kind == Kind::Upsert { "PRIMARY KEY(id)" } else { "" };
        self.tables(database).iter().try_for_each(|table| {
            client.sql(&format!("CREATE TABLE {table} ({}) {key}", events::COLUMNS), None).map(drop)
        })
    }

    /// The next request's.
    pub fn body(&self, events: &mut Events) -> anyhow::Result<Vec<u8>> {
        ensure!(
            !matches!(self.kind, Kind::BulkArrow | Kind::Upsert),
            "{} sends no text",
            self.name()
        );
        let syntax = if self.kind == Kind::BulkCsv { Syntax::Csv } else { Syntax::Json };
        Ok(events.body(syntax, self.rows_per_request())?)
    }

    /// Requests take that many in turn.
    pub fn body_count(&self) -> u64 {
        DISTINCT_ROWS.div_ceil(self.rows_per_request())
    }

    fn bodies(&self) -> anyhow::Result<Vec<Bytes>> {
        let (mut events, count) = (Events::new(), self.body_count());
        let bodies = (0..count).map(|_| self.body(&mut events)).collect::<Result<Vec<_>, _>>()?;
        // In one buffer, or fetching each would cost more than sending it.
        let mut all = Bytes::from(bodies.concat());
        Ok(bodies.iter().map(|body| all.split_to(body.len())).collect())
    }

    /// Rows are made first, so that no connection is left waiting for them.
    pub fn connect(&self, client: &Client, database: &str) -> anyhow::Result<Box<dyn Driver>> {
        let (tables, rows) = (self.tables(database), self.rows_per_request());
        if let Some(headers) = self.http_headers() {
            let (authority, authorization) = (client.authority(), &client.authorization);
            let head = |table: &String| {
                format!(
                    "PUT /api/{}/_stream_load HTTP/1.1\r\nHost: {authority}\r\n\
                     Authorization: {authorization}\r\n{headers}\r\n",
                    table.replace('.', "/")
                )
            };
            return Ok(Box::new(Loads {
                heads: tables.iter().map(head).collect(),
                bodies: self.bodies()?,
                sockets: Sockets::connect(authority, &client.options, self.connections())?,
                has_labels: self.labels,
                sent: 0,
            }));
        }
        let port =
            client.status()?.native_address.context("the node has no native listener")?.port();
        let host = client.authority().rsplit_once(':').map_or(client.authority(), |(host, _)| host);
        let node = (&*format!("{host}:{port}"), &client.options);
        let json = || -> anyhow::Result<_> {
            let all = self.bodies()?.into_iter().map(Rows::json_lines);
            Ok(Source::Made(all.collect::<Result<_, _>>()?))
        };
        let calls = match self.kind {
            Kind::NativeSmall => {
                return Ok(Box::new(Writes::connect(
                    node,
                    self.connections(),
                    &tables,
                    self.bodies()?,
                )?));
            }
            Kind::BulkArrow => {
                let mut events = Events::new();
                let all = (0..self.body_count()).map(|_| Ok(Rows::arrow(&events.batch(rows)?)?));
                (Call::Write(Ack::Visible), Source::Made(all.collect::<anyhow::Result<_>>()?))
            }
            Kind::Upsert => {
                let keys = self.keys.unwrap_or(2_000_000) as usize;
                (Call::Write(Ack::Visible), Source::Upserts(Upserts::new(rows, keys, self.skewed)?))
            }
            Kind::Txn => (Call::Transaction, json()?),
            _ => (Call::Write(Ack::Durable), json()?),
        };
        Ok(Box::new(Calls::connect(node, self.connections(), &tables, calls)?))
    }
}
