//! Terms, which leaders and owners claim in the warehouse.
//!
//! They come from there rather than from etcd because that is where they fence: no restored or
//! replaced etcd can make one go back.

use std::io;
use std::sync::Arc;

use millrace_storage::{Place, PutError};
use millrace_table::Term;
use uuid::Uuid;

use super::FOLDER;
use crate::runtime::Latch;

/// One term, for as long as it lasts.
pub(crate) struct Tenure {
    pub term: Term,
    /// The name that its successor will claim.
    next_claim: Place,
    /// Set by whoever learns of a successor, or gives the term up.
    pub is_over: Latch,
}

impl Tenure {
    /// Deposes whoever has had the role.
    pub fn claim(warehouse: &Place, role: fn(u64) -> Term) -> io::Result<Arc<Self>> {
        let folder = warehouse.join(FOLDER).join(format!("{}s", role(0).role()));
        let claim_of = |number: u64| folder.join(format!("{number:010}"));
        folder.create_folder()?;
        loop {
            let names = folder.names().map_err(|error| folder.name_in(error))?;
            let number = names.iter().filter_map(|name| name.parse().ok()).max().unwrap_or(0) + 1;
            match claim_of(number).put_new(Uuid::new_v4().to_string().into()) {
                Ok(()) => {
                    folder.sync_folder()?;
                    let (term, next_claim) = (role(number), claim_of(number + 1));
                    return Ok(Self { term, next_claim, is_over: Latch::default() }.into());
                }
                Err(PutError::Taken) => {}
                Err(error) => return Err(folder.name_in(error)),
            }
        }
    }

    /// If this succeeds, any successor will find all that was put before the call.
    pub fn check(&self) -> io::Result<()> {
        if !self.is_over.is_set() && !self.next_claim.exists()? {
            return Ok(());
        }
        self.is_over.set();
        Err(io::Error::other(format!("its term as the {} is over", self.term.role())))
    }
}
