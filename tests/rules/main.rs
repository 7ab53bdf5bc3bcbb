//! A task waits from its submit until a worker begins it, wherever it is kept, and then ends once.
//! These tests hold each rule to each place, mostly on a driver's clock.

extern crate common;

mod admission;
mod defaults;
mod endings;
#[cfg(target_os = "linux")]
mod fork;
mod parking;
mod scene;
mod table;

use common::recorder;
