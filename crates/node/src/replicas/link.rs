//! A replica's way to the coordinator.

use std::sync::Arc;

use futures_lite::future::block_on;
use millrace_binlog::{Destination, Error, StoredTable, Update};
use millrace_core::TableId;
use millrace_schema::{Table, TableSpec};

use crate::context::Context;
use crate::coordinator::ReplicaRequest;
use crate::messages::ToCoordinator;
use crate::runtime::mailbox::Reply;
use crate::sink::SinkError;

pub(super) struct Link {
    pub context: Arc<Context>,
    pub replica: String,
}

impl Link {
    pub fn call<T>(
        &self,
        request: impl FnOnce(Reply<Result<T, SinkError>>) -> ReplicaRequest,
    ) -> Result<T, SinkError> {
        let answer = self
            .context
            .coordinator
            .ask_blocking(|reply| ToCoordinator::Replica(self.replica.clone(), request(reply)));
        block_on(answer).map_err(|_| Error::Stopped)?
    }
}

impl Destination for Link {
    fn tables(&self) -> Result<Vec<StoredTable>, SinkError> {
        self.call(ReplicaRequest::Tables)
    }

    fn create(&self, spec: TableSpec) -> Result<Arc<Table>, SinkError> {
        self.call(|reply| ReplicaRequest::Create(spec.into(), reply))
    }

    fn redefine(&self, table: Arc<Table>) -> Result<(), SinkError> {
        self.call(|reply| ReplicaRequest::Redefine(table, reply))
    }

    fn can_rename(&self) -> bool {
        self.context.can_rename()
    }

    fn remove(&self, table: TableId) -> Result<(), SinkError> {
        self.call(|reply| ReplicaRequest::Remove(table, reply))
    }

    fn commit(&self, updates: Vec<Update>, consistent_at: Option<String>) -> Result<(), SinkError> {
        self.call(|reply| ReplicaRequest::Commit(updates, consistent_at, reply))
    }
}
