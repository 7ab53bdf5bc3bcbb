//! The tasks that a worker has taken for its sink. They are still waiting.

use std::cmp::Reverse;
use std::iter;

use crate::engine::queue::{Entry, Meta};
use crate::sys::time::NEVER;

/// What is known of a held task. Its `bytes` are now its weight in a batch.
pub(super) struct Note {
    pub(super) meta: Meta,
    /// When it was taken, if its run time is to be recorded; else `NEVER`.
    pub(super) began: u64,
    /// If it has failed alone and been set aside, how many calls had succeeded by then.
    pub(super) set_aside: Option<u64>,
}

impl Note {
    pub(super) const BLANK: Self = Self {
        meta: Meta::NONE,
        began: NEVER,
        set_aside: None,
    };
}

/// Tasks in a row, so that a sink can borrow them as a slice.
pub(in crate::engine::worker) struct Held<T> {
    tasks: Vec<T>,
    /// One for each task, but blank ones at the end may be left out.
    notes: Vec<Note>,
    /// What the tasks that are not set aside weigh, and how many the others are.
    bytes: usize,
    set_aside: usize,
}

impl<T> Held<T> {
    pub(in crate::engine::worker) fn new() -> Self {
        Self {
            tasks: Vec::new(),
            notes: Vec::new(),
            bytes: 0,
            set_aside: 0,
        }
    }

    pub(super) fn tasks(&self) -> &[T] {
        &self.tasks
    }

    /// For adding tasks whose notes are blank.
    pub(super) fn tasks_mut(&mut self) -> &mut Vec<T> {
        &mut self.tasks
    }

    pub(super) fn len(&self) -> usize {
        self.tasks.len()
    }

    pub(super) fn has_notes(&self) -> bool {
        !self.notes.is_empty()
    }

    pub(super) fn set_aside(&self) -> usize {
        self.set_aside
    }

    pub(super) fn is_all_set_aside(&self) -> bool {
        self.set_aside == self.len()
    }

    pub(super) fn is_all_stored(&self) -> bool {
        self.notes.len() == self.len() && self.notes.iter().all(|note| note.meta.is_stored())
    }

    /// How many more tasks it should take in, for a batch of `most` tasks and `max_bytes`.
    pub(super) fn room(&self, most: usize, max_bytes: usize) -> usize {
        if self.bytes >= max_bytes {
            0
        } else {
            most.saturating_sub(self.len())
        }
    }

    #[inline]
    pub(super) fn push(&mut self, task: T, note: Note) {
        if !note.meta.is_blank() || note.set_aside.is_some() {
            match note.set_aside {
                None => self.bytes = self.bytes.saturating_add(note.meta.bytes as usize),
                Some(_) => self.set_aside += 1,
            }
            self.notes.resize_with(self.tasks.len(), || Note::BLANK);
            self.notes.push(note);
        }
        self.tasks.push(task);
    }

    pub(super) fn extend(&mut self, tasks: impl IntoIterator<Item = (T, Note)>) {
        tasks
            .into_iter()
            .for_each(|(task, note)| self.push(task, note));
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = (T, Note)> {
        (self.bytes, self.set_aside) = (0, 0);
        let notes = self
            .notes
            .drain(..)
            .chain(iter::repeat_with(|| Note::BLANK));
        self.tasks.drain(..).zip(notes)
    }

    /// Takes out the tasks that `pick` has a value for.
    pub(super) fn extract_map<V>(
        &mut self,
        mut pick: impl FnMut(&T, &Meta) -> Option<V>,
    ) -> Vec<(Entry<T>, V)> {
        let blank = Note::BLANK;
        let notes = self.notes.iter().chain(iter::repeat(&blank));
        let picks = iter::zip(&self.tasks, notes).map(|(task, note)| pick(task, &note.meta));
        let mut picks = Vec::from_iter(
            picks
                .enumerate()
                .filter_map(|(index, value)| Some((index, value?))),
        )
        .into_iter()
        .peekable();
        let mut taken = Vec::new();
        if picks.peek().is_some() {
            for (index, (task, note)) in std::mem::replace(self, Self::new()).drain().enumerate() {
                match picks.next_if(|pick| pick.0 == index) {
                    Some((_, value)) => taken.push((
                        Entry {
                            task,
                            meta: note.meta,
                        },
                        value,
                    )),
                    None => self.push(task, note),
                }
            }
        }
        taken
    }

    pub(in crate::engine::worker) fn extract(
        &mut self,
        wanted: impl Fn(&Meta) -> bool,
    ) -> Vec<Entry<T>> {
        let taken = self.extract_map(|_, meta| wanted(meta).then_some(()));
        taken.into_iter().map(|(entry, ())| entry).collect()
    }

    /// Moves the first `count` tasks to `batch`, which is empty.
    pub(super) fn move_to(&mut self, batch: &mut Self, count: usize) {
        std::mem::swap(self, batch);
        batch.give_back(self, count);
    }

    /// Keeps `count` tasks, and puts the others back ahead of those in `held`.
    pub(super) fn give_back(&mut self, held: &mut Self, count: usize) {
        if count >= self.len() {
            return;
        }
        if held.has_notes() {
            self.notes.resize_with(self.len(), || Note::BLANK);
        }
        let noted = count.min(self.notes.len());
        held.notes.splice(..0, self.notes.drain(noted..));
        held.tasks.splice(..0, self.tasks.drain(count..));
        self.recount();
        held.recount();
    }

    fn recount(&mut self) {
        let in_line = || self.notes.iter().filter(|note| note.set_aside.is_none());
        self.bytes = in_line().fold(0, |sum, note| sum.saturating_add(note.meta.bytes as usize));
        self.set_aside = self.notes.len() - in_line().count();
    }

    /// Puts the tasks in the order in which they should be sent, after so many `successes`. One
    /// that was set aside goes last, until a later call has succeeded.
    pub(super) fn sort(&mut self, successes: u64) {
        let rank = |note: &Note| {
            (
                note.set_aside == Some(successes),
                Reverse(note.meta.priority()),
                note.set_aside.is_none(),
            )
        };
        let blank = (self.notes.len() < self.len()).then(|| rank(&Note::BLANK));
        if !self.notes.iter().map(rank).chain(blank).is_sorted() {
            let mut all = Vec::from_iter(self.drain());
            all.sort_by_key(|(_, note)| rank(note));
            self.extend(all);
        }
    }

    /// How many tasks from the front make a batch. One that was set aside goes alone.
    pub(super) fn first_batch(&self, most: usize, max_bytes: usize) -> usize {
        let mut bytes = 0_usize;
        let is_beyond = |note: &Note| {
            bytes = bytes.saturating_add(note.meta.bytes as usize);
            bytes > max_bytes || note.set_aside.is_some()
        };
        let fitting = self.notes.iter().take(most).position(is_beyond);
        fitting.map_or(most, |count| count.max(1)).min(self.len())
    }

    /// The priority of the last of the first `count` tasks, and how many have at least `level`.
    pub(super) fn ranks(&self, count: usize, level: usize) -> (usize, usize) {
        let lowest = self
            .notes
            .get(count - 1)
            .map_or(0, |note| note.meta.level());
        (
            lowest,
            self.notes
                .iter()
                .filter(|note| note.meta.level() >= level)
                .count(),
        )
    }
}
