//! The error for a pool that cannot be built or resized.

use std::error::Error;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

/// A setting that a pool cannot be built or resized with. Its text names the setting, its value
/// and what is wrong.
///
/// ```
/// let error = ringpool::Pool::builder("io").core(4).max(2).capacity(8).build().unwrap_err();
/// assert_eq!(error.to_string(), "invalid `max` (2): it must be at least `core`, which is 4");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildError {
    setting: String,
    value: String,
    problem: String,
    source: Option<Source>,
}

/// The user's own error. Its text is in `problem`, so comparing it would add nothing.
#[derive(Clone, Debug)]
struct Source(Arc<dyn Error + Send + Sync>);

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

// It is only ever read.
impl UnwindSafe for Source {}
impl RefUnwindSafe for Source {}

impl BuildError {
    /// An error for a policy to return from [`attach`](crate::policy::Policy::attach).
    pub fn new(
        setting: impl Into<String>,
        value: impl fmt::Display,
        problem: impl fmt::Display,
    ) -> Self {
        Self {
            setting: setting.into(),
            value: value.to_string(),
            problem: problem.to_string(),
            source: None,
        }
    }

    pub(crate) fn caused_by(self, source: BoxError) -> Self {
        Self {
            source: Some(Source(source.into())),
            ..self
        }
    }

    /// The name of the setting at fault.
    pub fn setting(&self) -> &str {
        &self.setting
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "invalid `{}` ({}): {}",
            self.setting, self.value, self.problem
        )
    }
}

impl Error for BuildError {
    /// The error that a [`try_build_with`](crate::Builder::try_build_with) factory returned.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.source.as_ref()?.0)
    }
}
