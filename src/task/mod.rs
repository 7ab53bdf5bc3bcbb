//! Tasks, what travels with them, and the ways they end.

mod cancel;
pub(crate) mod context;
mod ending;
mod failure;
mod job;
mod join;
mod options;
mod outcome;
mod reply;

pub use self::cancel::CancelOnDrop;
pub use self::context::{cancelled, now};
#[cfg(feature = "spill")]
pub(crate) use self::ending::Stored;
pub use self::ending::{Ending, Receipt};
pub(crate) use self::failure::Blame;
pub use self::failure::Failure;
pub use self::job::Job;
pub use self::join::{JoinError, JoinHandle};
pub use self::options::Options;
pub use self::outcome::{Admission, Loss, Reason, Rejected};
pub use self::reply::{Reply, reply};
