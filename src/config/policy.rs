//! The policies that a file can describe.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::format::key;
use crate::{
    BuildError,
    policy::{Abort, Discard, DiscardOldest, Inline, Policy},
};

/// What `caller_runs` does with a task.
pub(super) type InCaller<T> = Arc<dyn Fn(T) + Send + Sync>;

/// One of the [`policy`](crate::policy) module's policies, as data.
///
/// Those that need code or another pool are not here: set them on the builder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum PolicyConfig {
    /// Hand the task back.
    Abort,
    /// Run the task in its caller.
    CallerRuns,
    /// Drop the new task.
    Discard,
    /// Drop the oldest queued task.
    DiscardOldest,
    /// Wait for room.
    Block {
        /// The longest wait, after which the task is handed back.
        #[serde(with = "key::timeout")]
        timeout: Duration,
    },
}

struct Block(Duration);

impl<T: Send + 'static> Policy<T> for Block {
    fn on_full<'a>(&self, task: crate::policy::Pending<'a, T>) -> crate::policy::Verdict<'a, T> {
        task.wait(self.0)
    }
}

impl PolicyConfig {
    pub(super) const WITH_SETTINGS: &[&str] = &["block"];

    /// The policy's name in a file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Abort => "abort",
            Self::CallerRuns => "caller_runs",
            Self::Discard => "discard",
            Self::DiscardOldest => "discard_oldest",
            Self::Block { .. } => "block",
        }
    }

    pub(super) fn build<T: Send + 'static>(
        &self,
        in_caller: Option<&InCaller<T>>,
    ) -> Result<Box<dyn Policy<T>>, BuildError> {
        Ok(match *self {
            Self::Abort => Box::new(Abort),
            Self::CallerRuns => {
                let problem = "only closures run by themselves; use `Config::builder_with_inline`";
                let missing = || BuildError::setting("policy", self.name(), problem);
                let run = Arc::clone(in_caller.ok_or_else(missing)?);
                Box::new(Inline(move |task| run(task)))
            }
            Self::Discard => Box::new(Discard),
            Self::DiscardOldest => Box::new(DiscardOldest),
            Self::Block { timeout } => Box::new(Block(timeout)),
        })
    }
}
