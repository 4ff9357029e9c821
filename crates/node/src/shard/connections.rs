//! A shard's share of the limit on connections, which both protocols count toward.

use std::cell::Cell;

use super::Shard;

/// Past this many at once, a connection over the limit is closed without being told why.
const REFUSALS_MAX: usize = 64;

pub(crate) const TOO_MANY_CONNECTIONS: &str = "the node has too many connections";

#[derive(Default)]
pub(super) struct Connections {
    pub served: Cell<usize>,
    refused: Cell<usize>,
}

/// Counts one connection until it is dropped.
pub(crate) struct Seat<'a> {
    count: &'a Cell<usize>,
    /// If not, the client is only to be told so.
    pub is_served: bool,
}

impl Shard {
    /// `None` if the connection is to be closed at once.
    pub fn seat_connection(&self) -> Option<Seat<'_>> {
        let Connections { served, refused } = &self.connections;
        let limit = self.context.config.connections_max.div_ceil(self.context.slots.shards());
        let is_served = served.get() < limit;
        let count = if is_served { served } else { refused };
        count.update(|count| count + 1);
        Some(Seat { count, is_served }).filter(|_| is_served || count.get() <= REFUSALS_MAX)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.count.update(|count| count - 1);
    }
}
