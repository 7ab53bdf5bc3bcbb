//! A thread that samples pools, reports trouble and recovery, and resizes them.
//!
//! [`Monitor`] is the thread, a [`Watch`] says what to look for in one pool, and an [`Event`] is
//! what the callback hears.

// Only `thread` and `Sampler` touch a pool or a clock. The rest turns samples into events.
mod alarm;
mod event;
mod judge;
mod sample;
mod scaler;
mod thread;
mod watch;

pub use self::event::{Event, Trouble};
pub use self::thread::Monitor;
pub use self::watch::Watch;
