//! The search for the smallest pool that passes.
//!
//! More slots lose fewer tasks and lengthen the waits, and more workers help with both. So for a
//! number of workers, the capacity to try is the least that loses few enough. That is only nearly
//! so when service times vary, since one more slot may let in a long task that costs several
//! short ones. The search therefore bisects, and then tries the sizes around its result.

use std::collections::HashMap;

use crate::goals::Verdict;

/// How many capacities are tried on either side of the one that bisection finds.
const NEIGHBOURS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Size {
    pub(super) workers: usize,
    pub(super) capacity: usize,
}

pub(super) struct Search<J> {
    most: Size,
    judge: J,
    verdicts: HashMap<Size, Verdict>,
}

impl<E, J: FnMut(Size) -> Result<Verdict, E>> Search<J> {
    pub(super) fn new(most: Size, judge: J) -> Self {
        Self {
            most,
            judge,
            verdicts: HashMap::new(),
        }
    }

    /// The fewest workers, and then the least capacity.
    pub(super) fn smallest(&mut self) -> Result<Option<Size>, E> {
        let mut workers = least(1, self.most.workers, |n| self.can_pass(n))?;
        let mut best = None;
        while workers > 0
            && let Some(capacity) = self.least_capacity(workers)?
        {
            best = Some(Size { workers, capacity });
            workers -= 1;
        }
        Ok(best)
    }

    /// The capacity that gives `workers` their best chance: any less loses too many tasks.
    pub(super) fn best_capacity(&mut self, workers: usize) -> Result<usize, E> {
        least(0, self.most.capacity, |capacity| {
            Ok(self.verdict(workers, capacity)? != Verdict::LosesTooMany)
        })
    }

    /// Like [`Self::best_capacity`], but replays nothing more after the first pass.
    fn can_pass(&mut self, workers: usize) -> Result<bool, E> {
        let mut passed = false;
        let capacity = least(0, self.most.capacity, |capacity| {
            passed = passed || self.verdict(workers, capacity)? == Verdict::Passes;
            Ok(passed || self.verdict(workers, capacity)? != Verdict::LosesTooMany)
        })?;
        Ok(passed || self.verdict(workers, capacity)? == Verdict::Passes)
    }

    fn least_capacity(&mut self, workers: usize) -> Result<Option<usize>, E> {
        let middle = self.best_capacity(workers)?;
        let is_known = |(size, verdict): (&Size, &Verdict)| {
            (size.workers == workers && *verdict == Verdict::Passes).then_some(size.capacity)
        };
        let mut best = self.verdicts.iter().filter_map(is_known).min();
        let mut capacity = best.unwrap_or((middle + NEIGHBOURS).min(self.most.capacity) + 1);
        while capacity > best.unwrap_or(middle).saturating_sub(NEIGHBOURS) {
            capacity -= 1;
            if self.verdict(workers, capacity)? == Verdict::Passes {
                best = Some(capacity);
            }
        }
        Ok(best)
    }

    fn verdict(&mut self, workers: usize, capacity: usize) -> Result<Verdict, E> {
        let size = Size { workers, capacity };
        if !self.verdicts.contains_key(&size) {
            self.verdicts.insert(size, (self.judge)(size)?);
        }
        Ok(self.verdicts[&size])
    }
}

/// The least number from `low` that is `enough`, or `most` if none below it is. It doubles its way
/// up, because a pool that is much too small fails early in its run and so costs little.
fn least<E>(
    mut low: usize,
    most: usize,
    mut enough: impl FnMut(usize) -> Result<bool, E>,
) -> Result<usize, E> {
    let mut high = low;
    while high < most && !enough(high)? {
        (low, high) = (high + 1, (high * 2).clamp(1, most));
    }
    while low < high {
        let middle = low.midpoint(high);
        if enough(middle)? {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    Ok(high)
}
