//! The random limits on what may wait in a pool.

use fastrand::Rng;
use ringpool::Builder;

use crate::cargo::Cargo;
use crate::scenario::{one_in, pick};

const KEYS: usize = 12;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) max_capacity: Option<usize>,
    pub(crate) max_bytes: Option<usize>,
    /// Slots for priority 1 and above.
    pub(crate) reserved: usize,
    /// Slots for priority 0.
    pub(crate) lowest_level: Option<usize>,
    pub(crate) conflates: bool,
}

impl Limits {
    /// Draws only those that such a pool allows.
    pub(crate) fn draw(rng: &mut Rng, capacity: Option<usize>, levels: u8, feeds: bool) -> Self {
        let ring = capacity.filter(|&capacity| capacity > 0);
        let sees_every_task = capacity != Some(0) && !feeds;
        let conflates = sees_every_task && levels == 1 && one_in(rng, 5);
        let weighs = sees_every_task && !conflates && one_in(rng, 4);
        Self {
            max_capacity: ring.filter(|_| one_in(rng, 4)).map(|slots| 2 * slots),
            max_bytes: weighs.then(|| pick(rng, [40, 300, 20_000])),
            reserved: (ring.filter(|_| levels > 1 && rng.bool())).map_or(0, |slots| slots / 2),
            lowest_level: (capacity != Some(0)
                && !conflates
                && one_in(rng, 3 + 9 * u32::from(levels == 1)))
            .then(|| pick(rng, [1, 5, 1000])),
            conflates,
        }
    }

    pub(crate) fn apply<T: Cargo>(self, mut builder: Builder<T>) -> Builder<T> {
        if let Some(ceiling) = self.max_capacity {
            builder = builder.max_capacity(ceiling);
        }
        if let Some(limit) = self.max_bytes {
            builder = builder.max_bytes(limit, move |task| match task.mark() as usize % 512 {
                0 => limit + 1,
                1 => limit,
                mark => mark % 32,
            });
        }
        if self.reserved > 0 {
            builder = builder.reserve(1, self.reserved);
        }
        if let Some(slots) = self.lowest_level {
            builder = builder.capacity_for(0, slots);
        }
        if self.conflates {
            builder = builder.conflate(KEYS, |task| match task.mark() as usize % 512 {
                0 => Some(KEYS),
                mark => Some(mark % 16).filter(|&key| key < KEYS),
            });
        }
        builder
    }
}
