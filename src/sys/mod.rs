//! What the engine needs from the system: atomics, time, threads, CPUs, and catching panics.

pub(crate) mod affinity;
pub(crate) mod few;
pub(crate) mod panic;
pub(crate) mod runtime;
pub(crate) mod sync;
mod thread_name;
pub(crate) mod time;
pub(crate) mod wake;
