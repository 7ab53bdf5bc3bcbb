//! Pools from `build_batched`. Most tests run on a driver's clock, so their times are exact.

extern crate common;

mod closing;
mod conflating;
mod control;
mod failing;
#[cfg(feature = "spill")]
#[path = "../common/flaky.rs"]
mod flaky;
mod isolating;
mod partial;
mod policies;
mod rig;
#[cfg(feature = "spill")]
mod spill;
mod threads;
mod waiting;
