//! What all the workers of a batched pool go by.

use std::sync::{OnceLock, Weak};
use std::time::Duration;

use super::Scales;
use crate::task::{Ending, Options};

/// The part of a policy that may keep a task which the sink failed on.
pub(crate) trait OnFailure<T>: Send + Sync {
    fn on_failure(&self, task: T, options: Options, ending: &Ending) -> Result<(), T>;
}

pub(crate) struct BatchRules<T> {
    pub(crate) most: usize,
    pub(crate) max_bytes: usize,
    pub(crate) scales: Option<Scales<T>>,
    pub(crate) linger: Duration,
    pub(crate) retry_for: Option<Duration>,
    pub(crate) isolate_after: Option<Duration>,
    /// The pause after a failure, from the number of failures before it and a random number.
    pub(crate) pause: Box<dyn Fn(u32, u64) -> Duration + Send + Sync>,
    /// Weak, since a policy's link owns the engine.
    pub(crate) policy: OnceLock<Weak<dyn OnFailure<T>>>,
}
