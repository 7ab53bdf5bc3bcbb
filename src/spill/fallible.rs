use std::fmt::Display;
use std::panic::resume_unwind;

use crate::Handler;

/// Makes a handler of a closure that can fail.
///
/// After an `Err`, a stored task is retried or becomes a dead letter. The pool counts it in
/// `panicked` and passes its text to `on_panic`, but nothing unwinds and nothing is printed.
///
/// ```
/// use ringpool::{Pool, spill::fallible};
///
/// let pool = Pool::single("parse", 8)
///     .build_with(|_| fallible(|text: &str| text.parse::<u32>().map(drop)))?;
/// pool.submit("twelve")?;
/// pool.flush(std::time::Duration::MAX);
/// assert_eq!(pool.stats().panicked, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn fallible<T, E: Display>(handle: impl FnMut(T) -> Result<(), E>) -> impl Handler<T> {
    Fallible(handle)
}

struct Fallible<F>(F);

impl<T, E: Display, F: FnMut(T) -> Result<(), E>> Handler<T> for Fallible<F> {
    /// Only a handler that wraps this one calls this, and the failure must still reach the pool.
    fn handle(&mut self, task: T) {
        if let Err(message) = self.try_handle(task) {
            resume_unwind(Box::new(message));
        }
    }

    fn try_handle(&mut self, task: T) -> Result<(), String> {
        // The alternate form of an `anyhow::Error` includes its causes.
        self.0(task).map_err(|error| format!("{error:#}"))
    }

    fn buffers(&self) -> bool {
        false
    }
}
