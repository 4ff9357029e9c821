//! The few calls that Millrace makes to etcd, through its JSON gateway. All of them block.
//!
//! The gateway spells 64-bit numbers as strings and bytes in base64, and leaves out what is zero.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Uri;

use crate::NodeError;
use crate::entries::Entries;
use crate::runtime::Latch;

/// Has the leader's address, for as long as its lease lasts.
pub(super) const LEADER: &str = "leader";
/// Each followed by a node's id, under that node's lease.
pub(super) const NODES: &str = "nodes/";
const ENTRIES: &str = "entries/";
/// For a call that is repeated soon anyway, and for one that is not.
const SHORT_WAIT: Duration = Duration::from_secs(1);
const LONG_WAIT: Duration = Duration::from_secs(10);
const KEYS_PER_PAGE: usize = 256;

#[derive(Clone)]
pub(super) struct Etcd {
    agent: Agent,
    endpoints: Arc<[String]>,
    /// The one that answered last.
    current: Arc<AtomicUsize>,
    /// Of all the cluster's keys.
    prefix: String,
}

fn decode(field: &Value) -> io::Result<String> {
    let bytes =
        BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).map_err(io::Error::other)?;
    String::from_utf8(bytes).map_err(io::Error::other)
}

impl Etcd {
    /// `urls` have commas between them. A path after the first one names the cluster.
    pub fn new(urls: &str) -> Result<Self, NodeError> {
        if urls.contains('@') {
            return Err(NodeError::Config("etcd's users are not supported".into()));
        }
        let parse = |url: &str| {
            let uri = url.trim().parse::<Uri>().ok()?;
            let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
            Some((
                format!("{scheme}://{}", uri.authority()?),
                uri.path().trim_matches('/').to_owned(),
            ))
        };
        let all: Vec<_> = urls.split(',').map(parse).collect::<Option<_>>().ok_or_else(|| {
            NodeError::Config(format!("name etcd as http://HOST:PORT, unlike {urls:?}"))
        })?;
        let name = Some(all[0].1.as_str()).filter(|name| !name.is_empty()).unwrap_or("default");
        Ok(Self {
            agent: millrace_storage::http_agent(None)?.proxy(None).build().into(),
            prefix: format!("/millrace/{name}/"),
            endpoints: all.into_iter().map(|(endpoint, _)| endpoint).collect(),
            current: Arc::default(),
        })
    }

    fn key(&self, name: &str) -> String {
        BASE64_STANDARD.encode(format!("{}{name}", self.prefix))
    }

    /// Tries each endpoint once, so `request` must be safe to repeat.
    fn call(&self, path: &str, request: &Value, limit: Duration) -> io::Result<Value> {
        let (first, mut cause) = (self.current.load(Ordering::Relaxed), String::new());
        for index in (first..self.endpoints.len()).chain(0..first) {
            let endpoint = &self.endpoints[index];
            let post = self.agent.post(format!("{endpoint}/v3/{path}"));
            let answer =
                post.config().timeout_global(Some(limit)).build().send(request.to_string());
            let answer = answer.and_then(|mut answer| {
                answer.body_mut().with_config().limit(u64::MAX).read_to_string()
            });
            match answer.map(|text| serde_json::from_str::<Value>(&text).map_err(|_| text)) {
                Ok(Ok(answer)) if answer.get("error").or(answer.get("code")).is_none() => {
                    self.current.store(index, Ordering::Relaxed);
                    return Ok(answer);
                }
                Ok(Ok(refusal)) => cause = format!("etcd at {endpoint} refuses: {refusal}"),
                Ok(Err(text)) => {
                    cause = format!("{endpoint} does not answer like etcd: {text:.100}")
                }
                Err(error) => cause = format!("etcd at {endpoint}: {error}"),
            }
        }
        Err(io::Error::other(cause))
    }

    pub fn get(&self, name: &str) -> io::Result<Option<String>> {
        let found = self.call("kv/range", &json!({ "key": self.key(name) }), SHORT_WAIT)?;
        found["kvs"].get(0).map(|pair| decode(&pair["value"])).transpose()
    }

    /// The rest of each name that starts with `folder`, which ends with a slash, and its value.
    fn read_folder(&self, folder: &str, limit: Duration) -> io::Result<Vec<(String, String)>> {
        // `0` is the character after the slash.
        let end = self.key(&format!("{}0", folder.trim_end_matches('/')));
        let (mut all, mut start) = (Vec::<(String, String)>::new(), folder.to_owned());
        loop {
            let range =
                json!({ "key": self.key(&start), "range_end": end, "limit": KEYS_PER_PAGE });
            let page = self.call("kv/range", &range, limit)?;
            for pair in page["kvs"].as_array().into_iter().flatten() {
                let name = decode(&pair["key"])?.split_off(self.prefix.len() + folder.len());
                start = format!("{folder}{name}\0");
                all.push((name, decode(&pair["value"])?));
            }
            if page["more"] != true {
                return Ok(all);
            }
        }
    }

    /// The ids of the nodes whose leases last.
    pub fn registered_nodes(&self) -> io::Result<Vec<String>> {
        Ok(self.read_folder(NODES, SHORT_WAIT)?.into_iter().map(|(id, _)| id).collect())
    }

    pub fn grant(&self, length: Duration) -> io::Result<Lease> {
        let seconds = length.as_millis().div_ceil(1000) as u64;
        let granted = self.call("lease/grant", &json!({ "TTL": seconds }), SHORT_WAIT)?;
        Ok(Lease { etcd: self.clone(), id: granted["ID"].clone(), length })
    }
}

pub(super) struct Lease {
    etcd: Etcd,
    id: Value,
    length: Duration,
}

impl Lease {
    fn put_request(&self, name: &str, value: &str) -> Value {
        json!({ "key": self.etcd.key(name), "value": BASE64_STANDARD.encode(value), "lease": self.id })
    }

    pub fn put(&self, name: &str, value: &str) -> io::Result<()> {
        self.etcd.call("kv/put", &self.put_request(name, value), SHORT_WAIT).map(drop)
    }

    /// Whether it was first to put the key.
    pub fn put_new(&self, name: &str, value: &str) -> io::Result<bool> {
        let is_absent =
            json!({ "key": self.etcd.key(name), "target": "CREATE", "create_revision": 0 });
        let put = json!({ "request_put": self.put_request(name, value) });
        let done = self.etcd.call(
            "kv/txn",
            &json!({ "compare": [is_absent], "success": [put] }),
            SHORT_WAIT,
        )?;
        Ok(done["succeeded"] == true)
    }

    /// Renews it until `is_over` is set, or it has ended or may have.
    pub fn keep(&self, is_over: &Latch) {
        let mut renewed = Instant::now();
        while !is_over.wait(self.length / 6) && renewed.elapsed() < self.length {
            let sent = Instant::now();
            match self.etcd.call("lease/keepalive", &json!({ "ID": self.id }), SHORT_WAIT) {
                Ok(answer) if answer["result"].get("TTL").is_some() => renewed = sent,
                Ok(_) => return,
                Err(error) => tracing::debug!(%error, "cannot renew a lease"),
            }
        }
    }

    /// Removes its keys now rather than at its end.
    pub fn revoke(&self) {
        let _ = self.etcd.call("lease/revoke", &json!({ "ID": self.id }), SHORT_WAIT);
    }
}

/// The lease of a leader is its way to the entries, which it can change only while it leads.
impl Entries for Lease {
    fn read_all(&self) -> io::Result<Vec<(String, String)>> {
        self.etcd.read_folder(ENTRIES, LONG_WAIT)
    }

    fn write(&self, name: &str, json: Option<&str>) -> io::Result<()> {
        let key = self.etcd.key(&format!("{ENTRIES}{name}"));
        let change = match json {
            Some(json) => {
                json!({ "request_put": { "key": key, "value": BASE64_STANDARD.encode(json) } })
            }
            None => json!({ "request_delete_range": { "key": key } }),
        };
        let leads = json!({ "key": self.etcd.key(LEADER), "target": "LEASE", "lease": self.id });
        // Only at one endpoint: a request that another still has could undo a later one.
        let current = self.etcd.endpoints[self.etcd.current.load(Ordering::Relaxed)].clone();
        let once =
            Etcd { endpoints: [current].into(), current: Arc::default(), ..self.etcd.clone() };
        let done =
            once.call("kv/txn", &json!({ "compare": [leads], "success": [change] }), LONG_WAIT)?;
        (done["succeeded"] == true)
            .then_some(())
            .ok_or_else(|| io::Error::other("its lease has ended"))
    }

    fn location(&self, name: &str) -> String {
        format!("the key {}{ENTRIES}{name} in etcd", self.etcd.prefix)
    }
}
