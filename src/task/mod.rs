//! Tasks, what travels with them, and the ways they end.

pub(crate) mod cancel;
mod failure;
mod job;
mod join;
mod options;
mod outcome;
mod receipt;

pub use self::cancel::{CancelOnDrop, cancelled};
pub use self::failure::Failure;
pub use self::job::Job;
pub use self::join::{JoinError, JoinHandle};
pub use self::options::Options;
pub use self::outcome::{Admission, Loss, Reason, Rejected};
pub use self::receipt::{Ending, Receipt};
