//! The lanes' figures as those of one pool.

use crate::Stats;

pub(super) fn add(a: Stats, b: Stats) -> Stats {
    // No `..`, so that a new field of `Stats` cannot be forgotten here.
    macro_rules! summed {
        ($($field:ident)*) => {
            Stats {
                $($field: a.$field + b.$field,)*
                capacity: a.capacity.zip(b.capacity).map(|(a, b)| a + b),
                last_saturation: [a.last_saturation, b.last_saturation]
                    .into_iter()
                    .flatten()
                    .max_by_key(|saturation| saturation.at),
            }
        };
    }
    summed!(
        workers largest_workers core max running queued
        submitted accepted rejected ran_in_caller discarded forwarded deferred replayed
        deferred_lost completed panicked cancelled evicted expired shed abandoned drained
        saturated hook_panics
    )
}
