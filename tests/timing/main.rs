//! Tests of the engine and the policies in which time is the input. They run on a driver's clock,
//! where a task takes one second.

extern crate common;

mod delays;
mod policies;
mod reports;
mod stale;
mod workers;

use common::recorder;
