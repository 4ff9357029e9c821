//! Millrace's decisions, apart from I/O.
//!
//! Nothing here reads a clock, a disk or a socket. Each machine takes `now` and an event
//! (`handle_*`) and says what to do (`poll_*`), so a test can drive the real code from a seed.

mod budget;
mod cut_schedule;
mod dispatcher;
mod epoch;
mod gathering;
mod id;
mod label;
mod label_store;
mod leases;
mod lock;
mod open_batch;
mod poll_queue;
mod sender_credit;
mod shipping;
mod slot;
mod stamp;
mod txn;
mod txn_cache;
mod writer;

pub use budget::Budget;
pub use cut_schedule::{CutPolicy, CutSchedule};
pub use dispatcher::{Dispatcher, Push, RetryPolicy};
pub use epoch::{Epoch, Scaler};
pub use gathering::{Gathering, GatheringStep};
pub use id::{DatabaseId, NodeId, Origin, TableId, TableTag};
pub use label::{GeneratedLabel, InvalidLabel, LabelEntry, LabelKey, LabelScope, check_label};
pub use label_store::{LabelLimits, LabelStore, LabelVerdict};
pub use leases::{Expiry, Leases};
pub use lock::lock;
pub use open_batch::{ArrowRows, Change, Content, Notice, OpenBatch, Slice, Txn, Urgency};
pub use poll_queue::{PollQueue, PollTarget};
pub use sender_credit::SenderCredit;
pub use shipping::{ShippingQueues, group_of};
pub use slot::{Slot, SlotMap};
pub use stamp::{Stamp, Stamper};
pub use txn::{Tally, TxnId, TxnState};
pub use txn_cache::{Subscription, TxnCache};
pub use writer::{WriterId, WriterMark, WriterStore};
