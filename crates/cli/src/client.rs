//! Calls to a node's HTTP API.

use std::time::Duration;

use anyhow::{Context, bail};
use millrace_node::status::NodeStatus;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::{Agent, Body};

/// HTTP Basic for `root` with an empty password.
pub const ROOT_AUTHORIZATION: &str = "Basic cm9vdDo=";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_SIZE_MAX: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Target {
    /// The node's HTTP address
    #[arg(long, env = "MILLRACE_URL", default_value = "http://127.0.0.1:8040")]
    pub url: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct SqlReply {
    status: String,
    message: String,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
    pub notes: Vec<String>,
}

pub struct Client {
    agent: Agent,
    url: String,
}

impl Client {
    pub fn new(url: &str) -> Self {
        // Nodes listen on loopback only, where a proxy from the environment cannot reach them.
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        let scheme = if url.contains("://") { "" } else { "http://" };
        Self { agent: config.build().into(), url: format!("{scheme}{}", url.trim_end_matches('/')) }
    }

    /// The host and port.
    pub fn authority(&self) -> &str {
        self.url.split_once("://").map_or(&self.url, |(_, authority)| authority)
    }

    pub fn sql(&self, statements: &str, database: Option<&str>) -> anyhow::Result<SqlReply> {
        let mut request = self
            .agent
            .post(format!("{}/api/sql", self.url))
            .header("Authorization", ROOT_AUTHORIZATION);
        if let Some(database) = database {
            request = request.header("db", database);
        }
        let reply: SqlReply = self.read(request.send(statements))?;
        if reply.status != "OK" {
            bail!("{}", reply.message);
        }
        Ok(reply)
    }

    pub fn status(&self) -> anyhow::Result<NodeStatus> {
        self.read(
            self.agent
                .get(format!("{}/api/status", self.url))
                .header("Authorization", ROOT_AUTHORIZATION)
                .call(),
        )
    }

    fn read<T: DeserializeOwned>(
        &self,
        response: Result<Response<Body>, ureq::Error>,
    ) -> anyhow::Result<T> {
        let mut response =
            response.with_context(|| format!("cannot reach a Millrace node at {}", self.url))?;
        let text = response.body_mut().with_config().limit(REPLY_SIZE_MAX).read_to_string()?;
        if !response.status().is_success() {
            bail!("{} answered {}: {:.500}", self.url, response.status(), text.trim());
        }
        serde_json::from_str(&text)
            .with_context(|| format!("{} does not answer like a Millrace node", self.url))
    }
}
