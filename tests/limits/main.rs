//! What may wait in a pool, and who waits for room in it.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/recorder.rs"]
mod recorder;

mod bytes;
mod conflate;
mod dead;
mod live;
mod pairs;
mod reserve;
mod waiters;
