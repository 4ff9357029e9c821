//! Connections to the source.

mod catalog;
mod history;
mod requirements;
mod stream;

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use mysql::prelude::{FromRow, Queryable};
use mysql::{Conn, DriverError, OptsBuilder, Row, SslOpts};

pub(crate) use self::history::Span;
pub(crate) use self::stream::{Arrival, GroupStart, Stream};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::event::EVENT_SIZE_MAX;
use crate::sql::Dialect;
use crate::{Settings, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For the log, which has heartbeats, and for short queries.
const SILENCE_MAX: Duration = Duration::from_secs(30);
/// A copy's query may sort a table, or wait for an `ALTER TABLE`.
const COPY_SILENCE_MAX: Duration = Duration::from_secs(3600);
const KEEPALIVE_MS: u32 = 10_000;

/// Whatever the server's defaults are. Its writes wait for as long as a commit or a throttle takes.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', sql_quote_show_create = 1, \
    autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1, net_write_timeout = 86400, \
    wait_timeout = 86400; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
const MYSQL_SESSION: &str = "SET max_execution_time = 0 /*!80030 , show_gipk_in_create_table_and_information_schema = ON */";
const MARIADB_SESSION: &str = "SET max_statement_time = 0";

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', 'server_uuid', \
    'lower_case_table_names', 'gtid_mode', 'log_bin', 'binlog_format', 'binlog_row_image', 'log_slave_updates', \
    'log_replica_updates', 'binlog_expire_logs_seconds')";

/// The way to one source, for one thread.
#[derive(Clone)]
pub(crate) struct Source {
    pub settings: Arc<Settings>,
    pub control: Arc<Control>,
}

pub(crate) struct Connection {
    conn: Conn,
    /// Another handle, by which any thread can end it.
    socket: Arc<TcpStream>,
    settings: Arc<Settings>,
    variables: HashMap<String, String>,
    pub dialect: Dialect,
}

impl Source {
    pub fn connect(&self) -> Result<Connection> {
        self.connect_with(SILENCE_MAX)
    }

    pub fn connect_for_copy(&self) -> Result<Connection> {
        self.connect_with(COPY_SILENCE_MAX)
    }

    fn connect_with(&self, patience: Duration) -> Result<Connection> {
        self.control.check()?;
        let Settings { host, port, user, password, tls, tls_ca, .. } = &*self.settings;
        let options = OptsBuilder::new()
            .ip_or_hostname(Some(host))
            .tcp_port(*port)
            .user(Some(user))
            .pass(Some(&password.0))
            .prefer_socket(false)
            .max_allowed_packet(Some(2 * EVENT_SIZE_MAX))
            .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
            .read_timeout(Some(CONNECT_TIMEOUT))
            .write_timeout(Some(SILENCE_MAX))
            .tcp_keepalive_time_ms(Some(KEEPALIVE_MS));
        let encryption = SslOpts::default()
            .with_root_cert_path(tls_ca.clone())
            .with_danger_accept_invalid_certs(*tls != Tls::Verified);
        let conn =
            match Conn::new(options.clone().ssl_opts((*tls != Tls::Off).then_some(encryption))) {
                Err(mysql::Error::DriverError(DriverError::TlsNotSupported))
                    if *tls == Tls::Preferred =>
                {
                    Conn::new(options)
                }
                outcome => outcome,
            }?;
        #[expect(unsafe_code, reason = "the library has only the raw descriptor")]
        // SAFETY: `conn` owns the descriptor, and outlives this borrow.
        let socket = Arc::new(TcpStream::from(
            unsafe { BorrowedFd::borrow_raw(conn.as_raw_fd()) }.try_clone_to_owned()?,
        ));
        socket.set_read_timeout(Some(patience))?;
        self.control.watch(&socket)?;
        let (settings, variables, dialect) =
            (self.settings.clone(), HashMap::new(), Dialect::default());
        let mut connection = Connection { conn, socket, settings, variables, dialect };
        connection.prepare_session().map(|()| connection)
    }
}

impl Connection {
    fn prepare_session(&mut self) -> Result<()> {
        self.variables = self.query(VARIABLES)?.into_iter().collect();
        self.dialect.is_mariadb = self.variable("version").contains("MariaDB");
        self.dialect.folds_names = self.variable("lower_case_table_names") != "0";
        let own = if self.dialect.is_mariadb { MARIADB_SESSION } else { MYSQL_SESSION };
        SESSION.split(';').chain([own]).try_for_each(|statement| self.execute(statement))
    }

    /// As it was when the connection was made. Empty if the server has none of that name.
    fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.try_execute(sql, &[]).map(drop)
    }

    /// False if the server refuses it with one of these codes.
    pub fn try_execute(&mut self, sql: &str, codes: &[u16]) -> Result<bool> {
        // The library's `query_drop` would hide an error that comes in place of a row.
        match self.conn.query_fold(sql, (), |(), _: Row| ()) {
            Err(mysql::Error::MySqlError(refusal)) if codes.contains(&refusal.code) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    fn query<T: FromRow>(&mut self, sql: &str) -> Result<Vec<T>> {
        let rows = self.conn.query_opt(sql)?.into_iter();
        rows.collect::<Result<_, _>>()
            .map_err(|_| Error::malformed(&format!("an answer to {sql:.60}")))
    }

    fn query_one<T: FromRow>(&mut self, sql: &str) -> Result<T> {
        self.query(sql)?
            .pop()
            .ok_or_else(|| Error::Passing(format!("the source has no answer to {sql:.60}")))
    }

    /// By the binary protocol, which does not round floats. After an error the connection is closed.
    pub fn for_each_row(
        &mut self,
        sql: &str,
        mut visit: impl FnMut(Vec<mysql::Value>) -> Result<()>,
    ) -> Result<()> {
        let statement = self.conn.prep(sql)?;
        let mut rows = self.conn.exec_iter(&statement, ())?;
        // Otherwise dropping the rows would read them all.
        let close = |_: &Error| drop(self.socket.shutdown(Shutdown::Both));
        rows.try_for_each(|row| visit(Row::unwrap(row?))).inspect_err(close)?;
        drop(rows);
        Ok(self.conn.close(statement)?)
    }
}

/// A field of an answer whose other fields differ between servers.
fn field(row: &Row, name: &str) -> String {
    row.get_opt(name).and_then(Result::ok).unwrap_or_default()
}
