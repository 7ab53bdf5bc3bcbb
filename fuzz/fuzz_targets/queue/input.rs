//! A queue's settings, and what is done to it.

use arbitrary::{Arbitrary, Result, Unstructured};

/// How many keys a conflating queue has.
pub(crate) const KEYS: usize = 4;
/// The seconds of a rate limit.
pub(crate) const PERIOD: u64 = 40;

/// Settings that a build accepts. Times are in seconds.
#[derive(Clone, Debug)]
pub(crate) struct Kind {
    /// `None` is unbounded, and 0 is the hand-off.
    pub(crate) capacity: Option<usize>,
    pub(crate) max_capacity: Option<usize>,
    pub(crate) max_bytes: Option<usize>,
    /// For each level, the slots that it and those above have to themselves.
    pub(crate) reserved: Vec<usize>,
    /// For each level, its `capacity_for`.
    pub(crate) shares: Vec<Option<usize>>,
    /// How many tasks may begin in a [`PERIOD`].
    pub(crate) rate_limit: Option<usize>,
    pub(crate) starts_paused: bool,
    pub(crate) conflates: bool,
    pub(crate) delays: bool,
    pub(crate) deadlines: bool,
    pub(crate) max_wait: Option<u64>,
    pub(crate) samples: bool,
}

impl<'a> Arbitrary<'a> for Kind {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let mut maybe = |least: u8, most: u8| -> Result<Option<usize>> {
            let is_set: bool = input.arbitrary()?;
            Ok(is_set.then_some(input.int_in_range(least..=most)?.into()))
        };
        let capacity = maybe(0, 12)?;
        let (has_queue, ring) = (capacity != Some(0), capacity.filter(|&slots| slots > 0));
        let conflates = has_queue && maybe(0, 1)? == Some(0);
        let is_general = has_queue && !conflates;
        let levels = maybe(2, 4)?.filter(|_| is_general).unwrap_or(1);
        let mut reserved = vec![0; levels];
        let mut spare = ring.map_or(0, |slots| slots - 1);
        for slots in &mut reserved[1..] {
            *slots = maybe(1, 3)?.unwrap_or(0).min(spare);
            spare -= *slots;
        }
        let share = |_| Ok(maybe(1, 12)?.filter(|&slots| is_general && slots <= 6));
        let shares = (0..levels).map(share).collect::<Result<_>>()?;
        // With no queue, or one that delayed tasks fill, a throttled worker is handed a task.
        let rate_limit = maybe(1, 8)?.filter(|&tasks| has_queue && tasks <= 4);
        Ok(Self {
            capacity,
            shares,
            rate_limit,
            max_capacity: maybe(0, 8)?.zip(ring).map(|(more, slots)| slots + more),
            max_bytes: maybe(1, 40)?.filter(|_| is_general),
            reserved,
            conflates,
            max_wait: maybe(0, 60)?.map(|seconds| seconds as u64),
            delays: is_general && rate_limit.is_none() && input.arbitrary()?,
            deadlines: input.arbitrary()?,
            samples: input.arbitrary()?,
            starts_paused: input.arbitrary()?,
        })
    }
}

impl Kind {
    pub(crate) fn takes_deadlines(&self) -> bool {
        self.deadlines || self.max_wait.is_some()
    }

    /// Whether a task goes straight to an idle worker, and so needs no room.
    pub(crate) fn hands_over(&self) -> bool {
        self.rate_limit.is_none() && self.shares.iter().all(Option::is_none)
    }
}

#[derive(Arbitrary, Debug)]
pub(crate) enum Op {
    Submit(Terms, WhenFull),
    /// Several tasks from a vector.
    SubmitFrom([Terms; 3]),
    PassTime(u8),
    Flush(u8),
    SetCapacity(u8),
    SetMaxWait(u8),
    Pause(bool),
    Drain,
    /// It closes the level one time in four, and else opens it.
    Level {
        level: u8,
        choice: u8,
    },
}

#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhenFull {
    HandBack,
    EvictLower,
    DiscardOldest,
}

#[derive(Arbitrary, Debug)]
pub(crate) struct Terms {
    pub(crate) priority: u8,
    pub(crate) bytes: u8,
    pub(crate) key: Option<u8>,
    pub(crate) delay: Option<u8>,
    pub(crate) deadline: Option<u8>,
}
