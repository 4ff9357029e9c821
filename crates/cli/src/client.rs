//! Calls to a node's HTTP API.

use std::io::{ErrorKind, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use millrace_client::ClientOptions;
use millrace_node::status::{NodeStatus, TableInfo};
use millrace_schema::{TableName, check_name};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::{Agent, Body, SendBody};
use url::Url;

use crate::password;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_SIZE_MAX: u64 = 1 << 30;

/// How to log in to a node.
#[derive(clap::Args)]
pub struct Access {
    /// A file whose first line is the password of the URL's user, which may be in MILLRACE_PASSWORD instead
    #[arg(long, global = true, env = "MILLRACE_PASSWORD_FILE", value_name = "FILE")]
    url_password_file: Option<PathBuf>,
    /// For an https URL, the authorities to trust in place of the public ones
    #[arg(long, global = true, env = "MILLRACE_CA", value_name = "FILE")]
    url_ca: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Target {
    /// The node, as http[s]://[USER@]HOST:PORT
    #[arg(
        long,
        global = true,
        env = "MILLRACE_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:8040"
    )]
    url: String,
    #[command(flatten)]
    access: Access,
}

impl Target {
    pub fn client(&self) -> anyhow::Result<Client> {
        Client::new(&self.url, &self.access)
    }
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

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct LoadReply {
    pub status: String,
    pub existing_job_status: String,
    pub message: String,
    pub number_loaded_rows: u64,
    pub number_filtered_rows: u64,
}

/// Reads `database.table`.
pub fn table_name(text: &str) -> Result<TableName, String> {
    let (database, table) = text.split_once('.').ok_or("name the table as database.table")?;
    check_name(database).and(check_name(table))?;
    Ok(TableName { database: database.into(), table: table.into() })
}

pub struct Client {
    agent: Agent,
    /// Without the account.
    url: String,
    /// The value of that header.
    pub authorization: String,
    /// The same account and trust, for the native port.
    pub options: ClientOptions,
}

impl Client {
    pub fn new(url: &str, access: &Access) -> anyhow::Result<Self> {
        let scheme = if url.contains("://") { "" } else { "http://" };
        let mut url = Url::parse(&format!("{scheme}{url}"))
            .context("name the node as http[s]://[USER@]HOST:PORT")?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut options = ClientOptions::default();
        if !url.username().is_empty() {
            options.user = decode(url.username());
        }
        let stored = || password::read(access.url_password_file.as_deref(), "MILLRACE_PASSWORD");
        options.password = url.password().map(decode).map_or_else(stored, Ok)?;
        options.tls = url.scheme() == "https";
        options.tls_ca = access.url_ca.clone().filter(|_| options.tls);
        let _ = (url.set_username(""), url.set_password(None));

        // A node is seldom where a proxy from the environment can reach it.
        let config = millrace_storage::http_agent(options.tls_ca.as_deref())?.proxy(None);
        let credentials = BASE64_STANDARD.encode(format!("{}:{}", options.user, options.password));
        Ok(Self {
            agent: config.timeout_connect(Some(CONNECT_TIMEOUT)).build().into(),
            url: url.as_str().trim_end_matches('/').into(),
            authorization: format!("Basic {credentials}"),
            options,
        })
    }

    /// The host and port.
    pub fn authority(&self) -> &str {
        self.url.split_once("://").map_or(&self.url, |(_, authority)| authority)
    }

    pub fn sql(&self, statements: &str, database: Option<&str>) -> anyhow::Result<SqlReply> {
        let mut request = self
            .agent
            .post(format!("{}/api/sql", self.url))
            .header("Authorization", &self.authorization);
        if let Some(database) = database {
            request = request.header("db", database);
        }
        self.outcome(request.send(statements))
    }

    /// For a replica or a duplication.
    pub fn command(
        &self,
        kind: &str,
        name: &str,
        command: &impl serde::Serialize,
    ) -> anyhow::Result<()> {
        let url =
            format!("{}/api/{kind}/{}", self.url, utf8_percent_encode(name, NON_ALPHANUMERIC));
        let request = self.agent.post(url).header("Authorization", &self.authorization);
        self.outcome(request.send(serde_json::to_string(command)?)).map(drop)
    }

    fn outcome(&self, response: Result<Response<Body>, ureq::Error>) -> anyhow::Result<SqlReply> {
        let reply: SqlReply = self.read(response)?;
        if reply.status != "OK" {
            bail!("{}", reply.message);
        }
        Ok(reply)
    }

    pub fn status(&self) -> anyhow::Result<NodeStatus> {
        self.read(self.get(format!("{}/api/status", self.url)))
    }

    /// `None` if there is no such table.
    pub fn table(&self, name: &TableName) -> anyhow::Result<Option<TableInfo>> {
        match self.get(self.url_of(&[&name.database, &name.table], "_definition")) {
            Ok(response) if response.status() == 404 => Ok(None),
            response => self.read(response).map(Some),
        }
    }

    pub fn load(
        &self,
        name: &TableName,
        headers: &[(&str, String)],
        body: &mut dyn Read,
    ) -> anyhow::Result<LoadReply> {
        let request = self.agent.put(self.url_of(&[&name.database, &name.table], "_stream_load"));
        let request =
            request.header("Authorization", &self.authorization).header("Expect", "100-continue");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        self.read(request.send(SendBody::from_reader(body)))
    }

    /// Why the load with this label was aborted, if it was.
    pub fn abort_reason(&self, database: &str, label: &str) -> Option<String> {
        let url = self.url_of(&[database], &format!("get_load_state?label={label}"));
        let state: serde_json::Value = self.read(self.get(url)).ok()?;
        (state["state"] == "ABORTED").then(|| state["reason"].as_str().map(String::from))?
    }

    fn url_of(&self, names: &[&str], endpoint: &str) -> String {
        let path: String = names
            .iter()
            .map(|name| format!("{}/", utf8_percent_encode(name, NON_ALPHANUMERIC)))
            .collect();
        format!("{}/api/{path}{endpoint}", self.url)
    }

    fn get(&self, url: String) -> Result<Response<Body>, ureq::Error> {
        self.agent.get(url).header("Authorization", &self.authorization).call()
    }

    fn read<T: DeserializeOwned>(
        &self,
        response: Result<Response<Body>, ureq::Error>,
    ) -> anyhow::Result<T> {
        let mut response = response.map_err(|error| {
            let is_cut =
                |kind| matches!(kind, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset);
            let cause = match &error {
                ureq::Error::Io(cause) if is_cut(cause.kind()) => {
                    format!("{} gave no answer, so the outcome is unknown", self.url)
                }
                _ => format!("cannot reach a Millrace node at {}", self.url),
            };
            anyhow::Error::new(error).context(cause)
        })?;
        let text = response.body_mut().with_config().limit(REPLY_SIZE_MAX).read_to_string()?;
        if !response.status().is_success() {
            bail!("{} answered {}: {:.500}", self.url, response.status(), text.trim());
        }
        serde_json::from_str(&text)
            .with_context(|| format!("{} does not answer like a Millrace node", self.url))
    }
}
