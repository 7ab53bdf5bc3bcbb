//! One small model to a race. `README.md` has the method and its limits.

mod closing;
mod flushing;
mod handles;
mod litmus;
mod queueing;
mod rig;
mod room;
mod sizing;
mod starting;
mod timers;
mod waking;
