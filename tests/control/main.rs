//! Controlling a pool's workers, and stepping them with a driver.

extern crate common;

mod cancel;
mod driver;
mod handlers;
mod hooks;
mod latency;
mod pause;
mod stop;

use common::recorder;
