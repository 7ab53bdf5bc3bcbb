//! The queue is private, so its shipped source is compiled here, beside a clock that the input moves.

#![allow(dead_code, unused_imports, reason = "the queue uses a part of each")]

#[path = "../../../src/engine/error.rs"]
pub(crate) mod error;
#[path = "../../../src/engine/task/options.rs"]
mod options;
#[path = "../../../src/engine/queue/mod.rs"]
pub(crate) mod queue;
#[path = "../../../src/engine/settings.rs"]
pub(crate) mod settings;
#[path = "../../../src/engine/sync/mod.rs"]
pub(crate) mod sync;

pub(crate) mod task {
    pub(crate) use ringpool::policy::Receipt;

    pub(crate) use super::options::Options;
}

pub(crate) mod clock {
    use std::cell::Cell;
    use std::time::Duration;

    pub(crate) const NEVER: u64 = u64::MAX;

    thread_local! {
        pub(crate) static NOW: Cell<u64> = const { Cell::new(0) };
    }

    pub(crate) fn nanos(span: Duration) -> u64 {
        u64::try_from(span.as_nanos()).unwrap_or(NEVER)
    }

    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Clock;

    impl Clock {
        pub(crate) fn now(self) -> u64 {
            NOW.get()
        }
    }
}
