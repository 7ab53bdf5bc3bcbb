//! The functions that some keys need, and that a file cannot hold.

use std::{any::Any, fmt, sync::Arc};

use crate::Job;

/// What `caller_runs` does with a task.
pub(super) type InCaller<T> = Arc<dyn Fn(T) + Send + Sync>;

type Weigh<T> = Box<dyn Fn(&T) -> usize + Send + Sync>;

/// The functions that some keys need, for [`Config::builder_with`](super::Config::builder_with).
/// One is called only if the config has its key.
///
/// ```
/// use ringpool::config::{Config, Hooks};
///
/// let config: Config = toml::from_str("capacity = 1024\nmax_bytes = 1_000_000")?;
/// let builder = config.builder_with(Hooks::new().weigh(String::len))?;
/// let log = builder.build_with(|_| |line: String| println!("{line}"))?;
/// assert_eq!(log.stats().max_bytes, Some(1_000_000));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Hooks<T> {
    pub(super) in_caller: Option<InCaller<T>>,
    pub(super) weigh: Option<Weigh<T>>,
}

impl<T: 'static> Hooks<T> {
    /// No functions yet.
    pub fn new() -> Self {
        // The cast succeeds exactly when `T` is `Job`.
        let run_job: InCaller<Job> = Arc::new(Job::run);
        Self {
            in_caller: (&run_job as &dyn Any).downcast_ref().cloned(),
            weigh: None,
        }
    }

    /// How `caller_runs` runs a task. Closures need none.
    pub fn inline(mut self, run: impl Fn(T) + Send + Sync + 'static) -> Self {
        self.in_caller = Some(Arc::new(run));
        self
    }

    /// What a task weighs, for [`max_bytes`](crate::Builder::max_bytes).
    pub fn weigh(mut self, weigh: impl Fn(&T) -> usize + Send + Sync + 'static) -> Self {
        self.weigh = Some(Box::new(weigh));
        self
    }
}

impl<T: 'static> Default for Hooks<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Hooks<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}
