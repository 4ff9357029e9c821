//! A node as its host sees it.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

use futures_channel::oneshot;
use millrace_client::{Client, ClientOptions, Error};

use crate::context::Context;
use crate::messages::{Arrival, ToShard};
use crate::running::{Purpose, Running};
use crate::runtime::take_over;
use crate::runtime::threads::Alarm;
use crate::sink::Sink;
use crate::{Config, NodeError, Reloader};

/// A running node. If any part of it fails, all of it stops by itself.
///
/// Dropping it stops it cleanly, as [`Node::stop`] does.
pub struct Node {
    http_address: Option<SocketAddr>,
    native_address: Option<SocketAddr>,
    shard_count: usize,
    stopper: Stopper,
    reloader: Reloader,
    door: Arc<Door>,
    supervisor: Option<JoinHandle<Result<(), NodeError>>>,
    ended: oneshot::Receiver<()>,
}

/// Asks a node or a coordinator to stop cleanly, from any thread.
#[derive(Clone, Debug)]
pub struct Stopper(pub(crate) Alarm);

impl Stopper {
    /// Returns at once. [`Node::wait`] returns when the node has published what is pending.
    pub fn stop(&self) {
        let _ = self.0.0.send(Ok(()));
    }
}

/// How clients in this process reach the shards.
struct Door {
    context: Weak<Context>,
    connections: AtomicUsize,
    closed_because: OnceLock<String>,
}

impl Door {
    fn connect(&self) -> Result<TcpStream, Error> {
        if let Some(cause) = self.closed_because.get() {
            return Err(Error::Stopped(cause.clone()));
        }
        let context =
            self.context.upgrade().ok_or(Error::Unavailable("the node is stopping".into()))?;
        let pair = UnixStream::pair().map_err(|error| Error::Unavailable(error.to_string()))?;
        // Both sides only read, write and shut down, which any stream socket does.
        let [ours, theirs] = <[_; 2]>::from(pair).map(|end| TcpStream::from(OwnedFd::from(end)));
        let shard = self.connections.fetch_add(1, Ordering::Relaxed) % context.shards.len();
        context.shards[shard]
            .send_blocking(ToShard::Connection(take_over(theirs), Arrival::InProcess));
        Ok(ours)
    }
}

impl Node {
    /// Starts a node that publishes Delta Lake tables. It blocks until the node has recovered, has
    /// published what the last run left pending, and serves.
    pub fn start(config: &Config) -> Result<Self, NodeError> {
        Self::supervise(Running::start(config, Purpose::Node(None))?)
    }

    /// Starts a node that publishes to `sink` instead.
    pub fn start_with_sink(config: &Config, sink: impl Sink + 'static) -> Result<Self, NodeError> {
        Self::supervise(Running::start(config, Purpose::Node(Some(Box::new(sink))))?)
    }

    fn supervise(running: Running) -> Result<Self, NodeError> {
        let context = running.context.clone();
        let (connections, closed_because) = Default::default();
        let door =
            Arc::new(Door { context: Arc::downgrade(&context), connections, closed_because });
        let (end, ended) = oneshot::channel();
        let closing = door.clone();
        let supervisor =
            std::thread::Builder::new().name("supervisor".into()).spawn(move || {
                let outcome = running.run();
                let cause = outcome
                    .as_ref()
                    .map_or_else(ToString::to_string, |()| "it was asked to".into());
                closing.closed_because.get_or_init(|| cause);
                drop(end);
                outcome
            })?;
        Ok(Self {
            http_address: context.http_address,
            native_address: context.native_address,
            shard_count: context.slots.shards(),
            stopper: Stopper(context.alarm.clone()),
            reloader: Reloader(context.gate.clone()),
            door,
            supervisor: Some(supervisor),
            ended,
        })
    }

    /// A client that reaches the node within this process, so no listener is needed. Once the node
    /// has stopped, its calls fail with the cause.
    pub fn client(&self) -> Result<Client, Error> {
        self.client_with(ClientOptions::default())
    }

    /// The same with settings, such as the account that a node with users needs.
    pub fn client_with(&self, options: ClientOptions) -> Result<Client, Error> {
        let door = self.door.clone();
        Client::with_connector(options, move || door.connect())
    }

    /// The address that HTTP is served on, if it is.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// The address that the native protocol is served on, if it is.
    pub fn native_address(&self) -> Option<SocketAddr> {
        self.native_address
    }

    /// The number of shards.
    pub fn shard_count(&self) -> usize {
        self.shard_count
    }

    /// A handle with which to stop the node.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// A handle with which to have it read its users and its certificate again.
    pub fn reloader(&self) -> Reloader {
        self.reloader.clone()
    }

    /// Refuses new writes, publishes those that are pending, ends all threads and closes all files.
    /// It blocks until then.
    pub fn stop(self) -> Result<(), NodeError> {
        self.stopper.stop();
        self.wait()
    }

    /// Blocks until the node has stopped, and returns the failure if that was the cause.
    pub fn wait(mut self) -> Result<(), NodeError> {
        self.join()
    }

    /// Ends, on any runtime, when the node has stopped. [`Self::wait`] then returns at once.
    pub async fn stopped(&mut self) {
        let _ = (&mut self.ended).await;
    }

    fn join(&mut self) -> Result<(), NodeError> {
        let Some(supervisor) = self.supervisor.take() else { return Ok(()) };
        supervisor.join().unwrap_or_else(|panic| Err(NodeError::panicked("supervisor", &*panic)))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stopper.stop();
        if let Err(error) = self.join() {
            tracing::error!(%error, "the node failed");
        }
    }
}
