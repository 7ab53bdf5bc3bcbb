//! Where a task's key comes from.

use super::shared::Shared;
use super::{time, unique_name};

pub(super) enum Keys<T> {
    /// The user's idempotency key.
    Given(Box<dyn Fn(&T) -> String + Send + Sync>),
    /// Keys that no other spill makes. They ascend, which is the cheap way into an index.
    Serial { prefix: String, next: u64 },
}

impl<T> Keys<T> {
    pub(super) fn serial() -> Self {
        Self::Serial {
            prefix: format!("{:011x}-{:.16}-", time::now(), unique_name()),
            next: 0,
        }
    }

    pub(super) fn next(&mut self, task: &T, shared: &Shared) -> String {
        match self {
            // Without its key a task cannot be told from a duplicate, but it can still be kept.
            Self::Given(key) => shared
                .guard(|| key(task))
                .unwrap_or_else(|| format!("unkeyed-{}", unique_name())),
            Self::Serial { prefix, next } => {
                *next += 1;
                // By hand, since `format!` would allocate twice.
                let digit =
                    |at: u32| char::from(b"0123456789abcdef"[(*next >> (4 * at)) as usize % 16]);
                let mut key = String::with_capacity(prefix.len() + 12);
                key.push_str(prefix);
                key.extend((0..12).rev().map(digit));
                key
            }
        }
    }

    /// If not, a key that the store knows is from an earlier try at the same commit.
    pub(super) fn can_repeat(&self) -> bool {
        matches!(self, Self::Given(_))
    }
}
