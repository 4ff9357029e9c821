//! The writers that a shard owns, and the one connection of each.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use millrace_core::{WriterId, WriterStore};

use super::link::Link;
use crate::runtime::condition::Condition;

pub(crate) struct Writers {
    pub(super) store: RefCell<WriterStore>,
    connected: RefCell<HashMap<WriterId, Rc<Link>>>,
    disconnected: Condition,
}

/// Keeps other connections from writing as this writer.
pub(super) struct Claim<'a> {
    writers: &'a Writers,
    writer: WriterId,
}

impl Writers {
    pub fn new(store: WriterStore) -> Self {
        Self {
            store: store.into(),
            connected: RefCell::default(),
            disconnected: Condition::default(),
        }
    }

    /// Breaks off the writer's earlier connection, and waits until that logs nothing more.
    pub(super) async fn claim(&self, writer: WriterId, link: &Rc<Link>) -> Claim<'_> {
        let is_free = || self.connected.borrow().get(&writer).map(|old| old.break_off()).is_none();
        self.disconnected.until(is_free).await;
        self.connected.borrow_mut().insert(writer, link.clone());
        Claim { writers: self, writer }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.writers.connected.borrow_mut().remove(&self.writer);
        self.writers.disconnected.notify();
    }
}
