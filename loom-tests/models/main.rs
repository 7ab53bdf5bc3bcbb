//! One small model to a race. `README.md` has the method and its limits.

mod batches;
mod closing;
mod conflating;
mod feeds;
mod flushing;
mod handles;
mod holding;
mod levels;
mod limits;
mod litmus;
mod pausing;
mod pipelines;
mod purging;
mod queueing;
mod rig;
mod room;
mod sinks;
mod sizing;
mod starting;
mod sweeping;
mod throttling;
mod timers;
mod waking;
