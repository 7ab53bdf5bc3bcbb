//! What a pool of one worker should do with any kind of queue, in the plainest terms.

use std::collections::{BTreeMap, VecDeque};

use ringpool::{Loss, Reason};
use ringpool_fuzz::Ending;

use crate::input::{KEYS, Kind, PERIOD, WhenFull};

/// How many seconds a task takes.
pub(crate) const RUN_TIME: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Item {
    /// They are given in rising order.
    pub(crate) id: usize,
    pub(crate) level: usize,
    pub(crate) bytes: usize,
    pub(crate) key: Option<usize>,
    /// When it may first run.
    pub(crate) ready: u64,
    pub(crate) deadline: Option<u64>,
}

pub(crate) struct Model {
    /// With the capacity and `max_wait` as they are now.
    pub(crate) kind: Kind,
    pub(crate) now: u64,
    pub(crate) is_paused: bool,
    /// For each level.
    pub(crate) is_closed: Vec<bool>,
    pub(crate) busy_until: Option<u64>,
    /// When each task began.
    starts: Vec<u64>,
    /// Least important first.
    levels: Vec<VecDeque<Item>>,
    timers: BTreeMap<(u64, usize), Item>,
    pub(crate) endings: Vec<Ending>,
}

impl Model {
    pub(crate) fn new(kind: Kind) -> Self {
        Self {
            now: 0,
            is_paused: kind.starts_paused,
            is_closed: vec![false; kind.reserved.len()],
            busy_until: None,
            starts: Vec::new(),
            levels: vec![VecDeque::new(); kind.reserved.len()],
            timers: BTreeMap::new(),
            endings: Vec::new(),
            kind,
        }
    }

    /// In running order.
    pub(crate) fn queued(&self) -> impl Iterator<Item = &Item> {
        (self.levels.iter().rev().flatten()).chain(self.timers.values())
    }

    pub(crate) fn bytes_from(&self, level: usize) -> usize {
        let items = self.queued().filter(|item| item.level >= level);
        items.map(|item| item.bytes).sum()
    }

    pub(crate) fn is_at_rest(&self) -> bool {
        self.busy_until.is_none() && self.queued().next().is_none()
    }

    pub(crate) fn submit(&mut self, item: Item, when_full: WhenFull) -> Result<(), Reason> {
        if self.kind.max_bytes.is_some_and(|most| item.bytes > most) {
            return Err(Reason::TooLarge);
        } else if item.key >= Some(KEYS) {
            return Err(Reason::KeyOutOfRange);
        } else if self.is_closed[item.level] {
            return Err(Reason::LevelClosed);
        }
        let line = &mut self.levels[0];
        let is_older = |older: &Item| item.key.is_some() && older.key == item.key;
        if let Some(place) = line.iter().position(is_older) {
            let older = std::mem::replace(&mut line[place], item);
            // Nothing overtakes a keyless task.
            if line.range(place..).any(|later| later.key.is_none()) {
                line.remove(place);
                line.push_back(item);
            }
            self.endings.push((older.id, Some(Loss::Superseded)));
        } else if self.kind.hands_over() && self.may_start() && item.ready <= self.now {
            self.start(item);
        } else if self.fits(&item) || self.clear_dead_for(&item) || self.evict_for(&item, when_full)
        {
            match item.ready > self.now {
                true => _ = self.timers.insert((item.ready, item.id), item),
                false => self.levels[item.level].push_back(item),
            }
        } else if when_full == WhenFull::DiscardOldest {
            self.endings.push((item.id, Some(Loss::Discarded)));
        } else {
            return Err(Reason::Saturated);
        }
        Ok(())
    }

    fn fits(&self, item: &Item) -> bool {
        let kept: usize = self.kind.reserved[item.level + 1..].iter().sum();
        let has_slot = |slots| self.queued().count() + kept < slots;
        self.kind.capacity.is_none_or(has_slot)
            && self.has_share(item)
            && self.has_bytes_beside(0, item)
    }

    fn has_share(&self, item: &Item) -> bool {
        let peers = self.queued().filter(|other| other.level == item.level);
        self.kind.shares[item.level].is_none_or(|slots| peers.count() < slots)
    }

    /// Whether its bytes fit beside the tasks of `level` and above.
    fn has_bytes_beside(&self, level: usize, item: &Item) -> bool {
        (self.kind.max_bytes).is_none_or(|most| self.bytes_from(level) + item.bytes <= most)
    }

    fn is_dead(&self, item: &Item) -> bool {
        let limit = self.kind.max_wait.map(|wait| item.ready + wait);
        (limit.into_iter().chain(item.deadline)).any(|last| self.now > last)
    }

    fn clear_dead_for(&mut self, item: &Item) -> bool {
        for level in 0..self.levels.len() {
            while let Some(&head) = self.levels[level].front().filter(|head| self.is_dead(head)) {
                self.levels[level].pop_front();
                self.endings.push((head.id, Some(Loss::Expired)));
            }
        }
        self.fits(item)
    }

    /// A victim's slot goes to the task, whatever the capacity and the reserves say.
    fn evict_for(&mut self, item: &Item, when_full: WhenFull) -> bool {
        let spared = match when_full {
            WhenFull::HandBack => 0,
            WhenFull::EvictLower => item.level,
            WhenFull::DiscardOldest => item.level + 1,
        };
        // Only a task of its own level makes room in that level's share.
        let lowest = |model: &Self| if model.has_share(item) { 0 } else { item.level };
        while self.has_bytes_beside(spared, item)
            && let Some(victim) = (lowest(self)..spared).find_map(|level| self.evict(level))
        {
            self.endings.push((victim.id, Some(Loss::Evicted)));
            if self.has_bytes_beside(0, item) {
                return true;
            }
        }
        false
    }

    fn evict(&mut self, level: usize) -> Option<Item> {
        self.levels[level].pop_front().or_else(|| {
            let (&soonest, _) = self.timers.iter().find(|(_, item)| item.level == level)?;
            self.timers.remove(&soonest)
        })
    }

    fn start(&mut self, item: Item) {
        let loss = self.is_dead(&item).then_some(Loss::Expired);
        self.endings.push((item.id, loss));
        self.busy_until = loss.is_none().then_some(self.now + RUN_TIME);
        self.starts.extend(loss.is_none().then_some(self.now));
    }

    fn may_start(&self) -> bool {
        let recent = self.starts.iter().filter(|&&at| self.now - at < PERIOD);
        let has_budget = (self.kind.rate_limit).is_none_or(|most| recent.count() < most);
        self.busy_until.is_none() && !self.is_paused && has_budget
    }

    fn release_due(&mut self) {
        while let Some(due) = self.timers.first_entry().filter(|e| e.key().0 <= self.now) {
            let item = due.remove();
            self.levels[item.level].push_back(item);
        }
    }

    /// Has the worker do all that it can at this time.
    pub(crate) fn work(&mut self) {
        self.busy_until.take_if(|until| *until <= self.now);
        while self.may_start() {
            self.release_due();
            match self.levels.iter_mut().rev().find_map(VecDeque::pop_front) {
                Some(item) => self.start(item),
                None => break,
            }
        }
    }

    pub(crate) fn pass_a_second(&mut self) {
        self.now += 1;
        self.work();
    }

    /// Takes out the tasks that are `wanted`, in running order.
    pub(crate) fn take(&mut self, wanted: impl Fn(&Item) -> bool) -> Vec<usize> {
        self.release_due();
        let taken = self.queued().filter(|item| wanted(item));
        let ids = taken.map(|item| item.id).collect();
        (self.levels.iter_mut()).for_each(|line| line.retain(|item| !wanted(item)));
        self.timers.retain(|_, item| !wanted(item));
        ids
    }
}
