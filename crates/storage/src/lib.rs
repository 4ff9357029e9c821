//! Files on a local disk or in an S3 bucket, behind one [`Place`]. Every call blocks.
//!
//! A bucket is trusted to show each put at once to every reader and listing, and to refuse all but
//! one of the puts that create an object. [`Place::check_conditional_puts`] tries the latter.

mod bucket;
mod local;
mod place;
mod source;
mod transport;
mod upload;

pub use local::DRAFT_PREFIX;
pub use millrace_machine::Description;
pub use place::{Listed, Place, PutError};
pub use source::Source;
pub use transport::http_agent;
pub use upload::Upload;
