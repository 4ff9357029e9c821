//! SQL on its way to the coordinator.

use super::{Lease, Shard};
use crate::access::Account;
use crate::coordinator::SqlOutput;
use crate::load::Refusal;
use crate::messages::ToCoordinator;

pub(crate) const SQL_SIZE_MAX: usize = 1 << 20;
/// A token is far larger than its text.
const MEMORY_PER_SQL_BYTE: usize = 16;

impl Shard {
    /// The memory for parsing this much text.
    pub async fn lease_for_sql(&self, size: usize) -> Result<Lease, Refusal> {
        if size > SQL_SIZE_MAX {
            return Err(Refusal::Invalid(format!(
                "the SQL is larger than {} KiB",
                SQL_SIZE_MAX >> 10
            )));
        }
        self.lease_for_no_table(size * MEMORY_PER_SQL_BYTE).await
    }

    /// `database` completes the names that lack one.
    pub async fn run_sql(
        &self,
        account: &Account,
        text: Vec<u8>,
        database: Option<String>,
    ) -> Result<SqlOutput, Refusal> {
        let parse = move || {
            let text = String::from_utf8(text)
                .map_err(|error| format!("the statement is not UTF-8: {error}"))?;
            millrace_schema::parse(&text, database.as_deref()).map_err(|error| error.to_string())
        };
        let statements = self.context.pool.run(parse).await.map_err(Refusal::Invalid)?;
        statements
            .iter()
            .try_for_each(|each| account.check_statement(each))
            .map_err(Refusal::Denied)?;
        let outcome = self.context.coordinator.call(|reply| ToCoordinator::Sql(statements, reply));
        outcome.await.map_err(|_| Refusal::OutcomeUnknown)?.map_err(Refusal::Invalid)
    }
}
