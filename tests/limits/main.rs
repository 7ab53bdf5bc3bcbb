//! What may wait in a pool, and who waits for room in it.

extern crate common;

mod bytes;
mod conflate;
mod dead;
mod live;
mod pairs;
mod reserve;
mod waiters;

use common::recorder;
