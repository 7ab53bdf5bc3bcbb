//! Keep-alive, by the trace's time.
//!
//! Every pool that can grow has this timer. Were it left on the wall clock, none of them could be
//! replayed fast on a busy machine.

use std::{collections::VecDeque, time::Duration};

pub(super) struct Idlers {
    keep_alive: Duration,
    /// When each idle worker became so, earliest first.
    since: VecDeque<Duration>,
}

impl Idlers {
    pub(super) fn new(keep_alive: Duration) -> Self {
        Self {
            keep_alive,
            since: VecDeque::new(),
        }
    }

    /// Notes how many are idle. The latest to become idle is the first to get work, so spare
    /// workers time out under a trickle, as they do in a pool.
    pub(super) fn count(&mut self, idle: usize, now: Duration) {
        self.since.resize(idle, now);
    }

    /// Takes the workers whose keep-alive has run out, up to `spare` of them.
    pub(super) fn expire(&mut self, spare: usize, now: Duration) -> usize {
        let expired = self
            .since
            .partition_point(|&since| now - since >= self.keep_alive);
        self.since.drain(..expired.min(spare)).count()
    }
}
