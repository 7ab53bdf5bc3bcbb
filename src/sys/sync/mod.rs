//! Every primitive that the protocols rest on, so that loom can stand in for them.

#[cfg(not(ringpool_loom))]
pub(crate) mod barrier;
#[cfg(not(ringpool_loom))]
mod clock;
#[cfg(not(ringpool_loom))]
mod real;
#[cfg(not(ringpool_loom))]
pub(crate) use {clock::*, real::*};

// `loom-tests/` sets the flag, and has the crate.
#[cfg(ringpool_loom)]
pub(crate) use loom_shim::*;
