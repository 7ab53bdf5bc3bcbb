//! Controlling a pool's workers, and stepping them with a driver.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/recorder.rs"]
mod recorder;

mod cancel;
mod driver;
mod handlers;
mod hooks;
mod latency;
mod pause;
mod stop;
