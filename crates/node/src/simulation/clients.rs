//! Clients of every kind, which try again just where the manual says that is safe.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_core::TxnState;
use millrace_protocol::{Ack, Format, Message, Write};
use serde_json::Value;

use super::model::{Effect, KEY_COUNT, Model, Outcome};
use super::scheduler::{count, draw, draw_delay, elapsed, one_in, sleep};
use super::wire::{NativeConnection, Request, pause_before_retry};

const ALL: std::ops::Range<u64> = 0..u64::MAX;
const LEASE: Duration = Duration::from_secs(1);

pub(super) struct Client<'a> {
    pub site: usize,
    pub model: &'a Model,
}

/// With the name of its table.
fn draw_effect() -> (&'static str, Effect) {
    match draw(0..10) {
        0..4 => (
            "latest",
            Effect::Keys((0..draw(1..4)).map(|_| (draw(0..KEY_COUNT), one_in(4))).collect()),
        ),
        // Too many for the log, so they are staged.
        4 => ("events", Effect::Append(draw(100..200))),
        _ => ("events", Effect::Append(draw(1..4))),
    }
}

fn has(reply: &Value, field: &str, words: &str) -> bool {
    reply[field].as_str().is_some_and(|text| text.contains(words))
}

impl Client<'_> {
    pub async fn act(&self) {
        match draw(0..20) {
            0..7 => self.load_with_label().await,
            7..11 => self.load_once().await,
            11 => self.load_a_bad_row().await,
            12..15 => self.write_natively().await,
            15..19 => self.transact().await,
            _ => self.run_a_statement().await,
        }
    }

    /// Also gives what its success means.
    fn new_load(&self) -> (usize, Request, Outcome) {
        let (table, effect) = draw_effect();
        let id = self.model.begin(self.site, effect);
        let load =
            Request::new(self.site, format!("d/{table}/_stream_load"), self.model.body(id, ALL));
        let (load, is_async) = (load.with("format", "json"), one_in(2));
        let load = match is_async || one_in(2) {
            true => load.with("enable_merge_commit", true).with("merge_commit_async", is_async),
            false => load,
        };
        (id, load, if is_async { Outcome::Durable } else { Outcome::Visible })
    }

    async fn load_with_label(&self) {
        let (id, load, success) = self.new_load();
        let load = Request { may_repeat: true, ..load.with("label", format!("write-{id}")) };
        let settle = |reply: &Value| match reply["Status"].as_str()? {
            "Success" => Some(success),
            "Publish Timeout" => Some(Outcome::Durable),
            _ => has(reply, "ExistingJobStatus", "FINISHED").then_some(Outcome::Durable),
        };
        self.model.settle(id, load.send_until(settle).await);
    }

    async fn load_once(&self) {
        let (id, load, success) = self.new_load();
        let reply = load.send().await.unwrap_or_default();
        assert!(
            !has(&reply, "Message", "filtered"),
            "a good load fails for another's rows: {reply}"
        );
        let outcome = match reply["Status"].as_str() {
            Some("Success") => success,
            Some("Publish Timeout") => Outcome::Durable,
            Some("Fail") => Outcome::Refused,
            _ => Outcome::Unknown,
        };
        self.model.settle(id, outcome);
    }

    async fn load_a_bad_row(&self) {
        let (id, mut load, _) = self.new_load();
        self.model.settle(id, Outcome::Refused);
        load.body += r#"{"write": "no number", "id": 0}"#;
        assert!(load.send().await.is_none_or(|reply| !has(&reply, "Status", "Success")));
    }

    async fn write_natively(&self) {
        let new_write = |sequence| {
            let ((table, effect), ack) =
                (draw_effect(), if one_in(3) { Ack::Visible } else { Ack::Durable });
            (sequence, (self.model.begin(self.site, effect), format!("d.{table}"), ack))
        };
        let (mut writer, mut unanswered) =
            (None, (1..draw(2..6)).map(new_write).collect::<BTreeMap<_, _>>());
        let mut converse = async || {
            let mut connection = NativeConnection::open(self.site).await?;
            connection.send(0, Message::Hello { user: "root", password: "", writer }, "").await?;
            let welcome = connection.receive(|frame| match frame.message {
                Message::Welcome(welcome) => Some(welcome),
                _ => None,
            });
            writer = Some(welcome.await?.writer);
            for (&sequence, (id, table, ack)) in &unanswered {
                let write = Message::Write(Write::new(table, Format::Json, *ack));
                connection.send(sequence, write, &self.model.body(*id, ALL)).await?;
            }
            while !unanswered.is_empty() {
                let done = connection.receive(|frame| match frame.message {
                    Message::Done(done) => Some((frame.sequence, done.state == TxnState::Visible)),
                    _ => None,
                });
                let (sequence, is_visible) = done.await?;
                let (id, ..) = unanswered.remove(&sequence).expect("a write is answered once");
                self.model.settle(id, if is_visible { Outcome::Visible } else { Outcome::Durable });
            }
            Some(())
        };
        while converse().await.is_none() {
            pause_before_retry().await;
        }
    }

    async fn transact(&self) {
        let rows = if one_in(4) { draw(100..300) } else { draw(2..6) };
        let id = self.model.begin(self.site, Effect::Append(rows));
        let call = |step: &str, body: String| {
            let call =
                Request::new(self.site, format!("transaction/{step}"), body).with("format", "json");
            call.with("db", "d").with("table", "events").with("label", format!("write-{id}"))
        };
        let succeeds =
            async |call: Request| call.send().await.is_some_and(|reply| reply["Status"] == "OK");
        let begin = call("begin", String::new()).with("idle_transaction_timeout", LEASE.as_secs());
        let (mut is_whole, mut renewed) = (succeeds(begin).await, elapsed());
        for places in [0..rows / 2, rows / 2..rows] {
            sleep(draw_delay(LEASE)).await;
            renewed = elapsed();
            is_whole = is_whole && succeeds(call("load", self.model.body(id, places))).await;
        }
        let is_prepared = is_whole && one_in(2) && succeeds(call("prepare", String::new())).await;
        sleep(draw_delay(4 * LEASE)).await;

        let state = Request::new(self.site, format!("d/get_load_state?label=write-{id}"), "");
        if !is_whole || one_in(6) {
            self.model.settle(id, Outcome::Refused);
            // Its lease must end it, unless it was prepared.
            loop {
                match state
                    .send_until(|reply| reply["state"].as_str().map(String::from))
                    .await
                    .as_str()
                {
                    "ABORTED" | "UNKNOWN" => return count("transactions given up", 1),
                    "PREPARED" => _ = call("rollback", String::new()).send().await,
                    other => assert_eq!(other, "PREPARE"),
                }
                sleep(LEASE).await;
            }
        }
        let settle = |reply: &Value| match reply["Status"].as_str()? {
            "OK" if has(reply, "Message", "not visible") => Some(Outcome::Durable),
            "OK" => Some(Outcome::Visible),
            "FAILED" => {
                assert!(!is_prepared, "a prepared transaction cannot commit: {reply}");
                assert!(has(reply, "Message", "ABORTED"), "a transaction is forgotten: {reply}");
                let is_early = has(reply, "Message", "lease") && elapsed() < renewed + LEASE;
                assert!(!is_early, "a lease has ended early");
                Some(Outcome::Refused)
            }
            _ => None,
        };
        self.model.settle(id, call("commit", String::new()).send_until(settle).await);
    }

    /// None changes what the model sees.
    async fn run_a_statement(&self) {
        let (table, _) = draw_effect();
        let statement = match draw(0..4) {
            0 => format!(
                "ALTER TABLE d.{table} ADD COLUMN c{}_{} INT DEFAULT 7",
                self.site,
                draw(0..3)
            ),
            1 => format!("ALTER TABLE d.latest DISTRIBUTED BY HASH(id) BUCKETS {}", draw(1..5)),
            2 => "CREATE TABLE IF NOT EXISTS d.brief (id INT); DROP TABLE d.brief".into(),
            _ => format!("OPTIMIZE TABLE d.{table}"),
        };
        Request::new(self.site, "sql", statement).send().await;
    }
}
