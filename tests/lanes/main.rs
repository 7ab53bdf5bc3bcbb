//! Lanes: order by key, and many pools that act as one.

extern crate common;

mod build;
mod life;
mod order;

use ringpool::policy::Policy;
use ringpool::{Job, Lanes};

use crate::common::{Latch, wait_until};

fn key_of<T, P>(lanes: &Lanes<T, P>, lane: usize) -> u32 {
    (0..).find(|key| lanes.index_of(key) == lane).unwrap()
}

/// Keeps a lane's worker in a task until the latch opens.
fn hold<P: Policy<Job>>(lanes: &Lanes<Job, P>, lane: usize) -> Latch {
    let (latch, remote) = (Latch::default(), &lanes.remotes()[lane]);
    let held = latch.clone();
    lanes
        .execute(key_of(lanes, lane), move || held.wait())
        .unwrap();
    wait_until("the worker is held", || remote.workers()[0].busy);
    latch
}
