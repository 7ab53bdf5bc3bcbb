//! What an order gateway needs: a throttle, levels, a kill switch, heartbeats and replies.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/heap.rs"]
mod heap;
#[path = "../common/recorder.rs"]
mod recorder;

mod feeds_only;
mod levels;
mod periodic;
mod replies;
mod sinks;
mod throttle;
mod timed;
