//! Waiting for a share of a [`Budget`].

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use millrace_core::{Budget, TableId};

use crate::runtime::within;

pub(crate) struct Pool {
    budget: RefCell<Budget<oneshot::Sender<()>>>,
}

/// Bytes taken from a pool, which go back when this is dropped.
pub(crate) struct Lease {
    pool: Rc<Pool>,
    table: TableId,
    bytes: usize,
}

impl Pool {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { budget: RefCell::new(Budget::new(limit)) })
    }

    /// `None` if the bytes are not free within `patience`. The future must run to its end.
    pub async fn lease(
        self: &Rc<Self>,
        table: TableId,
        bytes: usize,
        patience: Duration,
    ) -> Option<Lease> {
        let bytes = bytes.min(self.budget.borrow().limit());
        if let Some(lease) = self.try_lease(table, bytes) {
            return Some(lease);
        }
        let is_granted = Box::pin(self.wait(table, bytes, patience)).await;
        is_granted.then(|| Lease { pool: self.clone(), table, bytes })
    }

    /// `None` if the bytes are not free now.
    pub fn try_lease(self: &Rc<Self>, table: TableId, bytes: usize) -> Option<Lease> {
        let is_free = self.budget.borrow_mut().try_take(table, bytes);
        is_free.then(|| Lease { pool: self.clone(), table, bytes })
    }

    /// For memory that is in use already. It never waits; others will.
    pub fn take(self: &Rc<Self>, table: TableId, bytes: usize) -> Lease {
        self.force_take(table, bytes);
        Lease { pool: self.clone(), table, bytes }
    }

    async fn wait(&self, table: TableId, bytes: usize, patience: Duration) -> bool {
        let (grant, granted) = oneshot::channel();
        self.budget.borrow_mut().enqueue(table, bytes, grant);
        let is_granted = within(patience, granted).await.is_some();
        if !is_granted {
            self.budget.borrow_mut().purge(table, oneshot::Sender::is_canceled);
            self.release(table, 0);
        }
        is_granted
    }

    pub fn force_take(&self, table: TableId, bytes: usize) {
        self.budget.borrow_mut().force_take(table, bytes);
    }

    pub fn make_room_for_excess(&self) {
        self.budget.borrow_mut().make_room_for_excess();
    }

    pub fn release(&self, table: TableId, bytes: usize) {
        let mut budget = self.budget.borrow_mut();
        budget.release(table, bytes);
        while let Some((table, bytes, grant)) = budget.poll_granted() {
            if grant.send(()).is_err() {
                budget.release(table, bytes);
            }
        }
    }

    pub fn used(&self) -> usize {
        self.budget.borrow().used()
    }

    /// Whether `table` is well on the way to having to wait.
    pub fn is_tight_for(&self, table: TableId) -> bool {
        let budget = self.budget.borrow();
        2 * budget.held_by(table) >= budget.limit().saturating_sub(budget.used())
    }
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes the lease match memory that is in use already. It never waits; others will.
    pub fn resize(&mut self, bytes: usize) {
        match bytes.checked_sub(self.bytes) {
            Some(growth) => self.pool.force_take(self.table, growth),
            None => self.pool.release(self.table, self.bytes - bytes),
        }
        self.bytes = bytes;
    }

    /// Leaves `bytes` taken, until someone calls [`Pool::release`] for them.
    pub fn keep(mut self, bytes: usize) {
        if bytes != self.bytes {
            self.resize(bytes);
        }
        self.bytes = 0;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.pool.release(self.table, self.bytes);
        }
    }
}
