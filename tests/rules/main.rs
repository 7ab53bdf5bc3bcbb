//! A task waits from its submit until a worker begins it, wherever it is kept, and then ends once.
//! These tests hold each rule to each place, mostly on a driver's clock.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/recorder.rs"]
mod recorder;

mod admission;
mod defaults;
mod endings;
#[cfg(target_os = "linux")]
mod fork;
mod parking;
mod scene;
mod table;
