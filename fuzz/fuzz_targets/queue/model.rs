//! What any kind of queue should do, in the plainest terms. Tasks are ids, given in rising order.

use std::collections::{BTreeSet, VecDeque};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timer {
    pub(crate) due: u64,
    pub(crate) id: usize,
    level: usize,
}

pub(crate) struct Model {
    capacity: Option<usize>,
    /// Least important first.
    levels: Vec<VecDeque<usize>>,
    pub(crate) timers: BTreeSet<Timer>,
}

impl Model {
    pub(crate) fn new(capacity: Option<usize>, levels: usize) -> Self {
        Self {
            capacity,
            levels: vec![VecDeque::new(); levels],
            timers: BTreeSet::new(),
        }
    }

    pub(crate) fn ready(&self) -> impl Iterator<Item = usize> {
        self.levels.iter().flatten().copied()
    }

    pub(crate) fn delayed(&self) -> impl Iterator<Item = usize> {
        self.timers.iter().map(|timer| timer.id)
    }

    pub(crate) fn len(&self) -> usize {
        self.levels.iter().map(VecDeque::len).sum::<usize>() + self.timers.len()
    }

    fn is_full(&self) -> bool {
        self.capacity == Some(self.len())
    }

    pub(crate) fn push(&mut self, id: usize, level: usize, due: Option<u64>) -> Result<(), usize> {
        match due {
            _ if self.is_full() => return Err(id),
            Some(due) => _ = self.timers.insert(Timer { due, id, level }),
            None => self.levels[level].push_back(id),
        }
        Ok(())
    }

    pub(crate) fn push_evicting(
        &mut self,
        id: usize,
        level: usize,
        due: Option<u64>,
    ) -> Result<Option<usize>, usize> {
        let mut victim = None;
        if self.is_full() {
            victim = (0..=level).find_map(|level| self.evict(level));
        }
        self.push(id, level, due).map(|()| victim)
    }

    fn evict(&mut self, level: usize) -> Option<usize> {
        self.levels[level].pop_front().or_else(|| {
            let soonest = *self.timers.iter().find(|timer| timer.level == level)?;
            self.timers.remove(&soonest);
            Some(soonest.id)
        })
    }

    pub(crate) fn release_due(&mut self, now: u64) {
        while let Some(&timer) = self.timers.first().filter(|timer| timer.due <= now) {
            self.timers.remove(&timer);
            self.levels[timer.level].push_back(timer.id);
        }
    }

    pub(crate) fn pop(&mut self, now: u64) -> Option<usize> {
        self.release_due(now);
        self.levels.iter_mut().rev().find_map(VecDeque::pop_front)
    }

    pub(crate) fn pop_delayed(&mut self) -> Option<usize> {
        self.timers.pop_first().map(|timer| timer.id)
    }
}
