//! How a shard finds the node that a request is for.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use millrace_core::{GeneratedLabel, NodeId};

use super::{Membership, TICK};
use crate::cluster::messages::NodeView;
use crate::runtime::socket::{self, Stream};
use crate::runtime::{sleep, within};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Each forwarded request looks so often whether it is still worth waiting for.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    OwnerHttp,
    OwnerNative,
    /// Or the owner, once that node is gone.
    Node(NodeId),
}

/// Where a target is for now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Route {
    target: Target,
    address: SocketAddr,
    /// Of the owner at the time.
    appointment: u64,
}

impl Membership {
    /// After this process has stood still, waits until it has caught up with its cluster.
    pub async fn await_current(&self) -> Result<(), &'static str> {
        let catch_up = async {
            while !self.is_current() {
                sleep(TICK / 10).await;
            }
        };
        match self.is_current() || Box::pin(within(self.lease(), catch_up)).await.is_some() {
            true => Ok(()),
            false => Err("this node may have missed a change, and no leader has taken it back yet"),
        }
    }

    /// Who knows the state of a label. `None` is this node.
    pub fn keeper_of(&self, label: &str) -> Option<Target> {
        match GeneratedLabel::parse(label).and_then(|label| label.node) {
            Some(node) if node == self.id => None,
            node => Some(node.map_or(Target::OwnerHttp, Target::Node)),
        }
    }

    /// `None` if it takes no requests just now.
    fn route(&self, target: Target) -> Option<Route> {
        let state = self.state();
        let is_target = |node: &&NodeView| target == Target::Node(node.id) && node.is_present;
        if let Some(address) =
            state.view.nodes.iter().find(is_target).and_then(|node| node.report.http)
        {
            return Some(Route { target, address, appointment: 0 });
        }
        let doors = state.doors?;
        let address = if target == Target::OwnerNative { doors.native } else { doors.http };
        Some(Route { target, address, appointment: doors.appointment })
    }

    /// Whether `route` still leads to `target`. `checked_in` is the view in which it last did.
    pub fn confirms(&self, route: Route, target: Target, checked_in: &mut Option<u64>) -> bool {
        let view = Some(self.views.load(Ordering::Relaxed));
        route.target == target
            && (std::mem::replace(checked_in, view) == view || self.route(target) == Some(route))
    }

    /// Waits through a change of owners, for `patience` at most.
    pub async fn reach(&self, target: Target, patience: Duration) -> Option<(Stream, Route)> {
        let connect = async {
            loop {
                if let Some(route) = self.route(target)
                    && let Ok(stream) = self.connect(route.address).await
                {
                    return (stream, route);
                }
                sleep(TICK).await;
            }
        };
        within(patience.max(CONNECT_TIMEOUT), connect).await
    }

    async fn connect(&self, address: SocketAddr) -> std::io::Result<Stream> {
        let (socket, tls) = (socket::connect(address, CONNECT_TIMEOUT).await?, self.gate.tls());
        let stream = Stream::client(socket, tls.map(|tls| tls.client), &address.to_string()).await;
        stream.inspect_err(|error| {
            if error.kind() == ErrorKind::InvalidData && !self.has_warned_of_tls.swap(true, Ordering::Relaxed) {
                tracing::warn!(%address, %error, "TLS to another node failed; its certificate must name that address");
            }
        })
    }

    /// Ends when no answer is to be expected by this route any more. An owner that is handing over
    /// has no route, but still answers.
    pub async fn until_moved(&self, route: Route) {
        let stays = || match route.target {
            Target::Node(_) => self.route(route.target) == Some(route),
            _ => self.state().view.owner.is_some_and(|owner| owner.number == route.appointment),
        };
        loop {
            sleep(WATCH_INTERVAL).await;
            if !stays() {
                return;
            }
        }
    }
}
