//! What an order gateway needs: a throttle, levels, a kill switch, heartbeats and replies.

extern crate common;

#[path = "../common/heap.rs"]
mod heap;

mod feeds_only;
mod levels;
mod periodic;
mod replies;
mod sinks;
mod throttle;
mod timed;

use common::recorder;
