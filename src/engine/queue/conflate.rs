//! At most one queued task to a key: the newest, in the place of the first.
//!
//! Each key has a cell for its task, and the queue holds the key in the task's stead. A key is in
//! the queue exactly when its cell is occupied, except while whoever popped it is on the way to
//! the cell. A task that replaces another in that moment is the one that they find.

use super::entry::Slot;
use super::spin_cell::SpinCell;
use super::{Entry, Limits, Meta, Placed, Queue, Size, check_memory};
use crate::error::BuildError;
use crate::sys::few::Few;

pub(crate) enum Token<T> {
    Keyless(T),
    Key(u32),
}

/// Cells of `S`, in the order that the queue `Q` keeps.
pub(crate) struct Conflating<S, Q> {
    order: Q,
    cells: Box<[SpinCell<S>]>,
}

impl<S, Q> Conflating<S, Q> {
    pub(super) fn new(order: Q, keys: usize) -> Result<Self, BuildError> {
        check_memory::<SpinCell<S>>("conflate", keys, 1)?;
        Ok(Self {
            order,
            cells: (0..keys).map(|_| SpinCell::new()).collect(),
        })
    }

    /// Replaces the key's task, or else has `queue` find a place for its token.
    #[inline(always)]
    fn place<T>(
        &self,
        task: T,
        meta: &mut Meta,
        queue: impl FnOnce(Token<T>, &mut Meta) -> Result<Placed<Token<T>>, Token<T>>,
    ) -> Result<Placed<T>, T>
    where
        S: Slot<T>,
    {
        let Some(cell) = self.cells.get(meta.key as usize) else {
            return match queue(Token::Keyless(task), meta) {
                Err(Token::Keyless(task)) => Err(task),
                _ => Ok(Placed::Ready),
            };
        };
        let mut cell = cell.lock();
        let is_new = cell.with(|queued| queued.is_none());
        if is_new && queue(Token::Key(meta.key), &mut { Meta::NONE }).is_err() {
            return Err(task);
        }
        let older = cell.with(|queued| queued.replace(S::pack(task, meta)));
        Ok(older.map_or(Placed::Ready, |older| Placed::Replacing(older.unpack())))
    }

    /// The task that a popped token stands for.
    #[inline(always)]
    fn redeem<T>(&self, Entry { task, meta }: Entry<Token<T>>) -> Entry<T>
    where
        S: Slot<T>,
    {
        match task {
            Token::Keyless(task) => Entry { task, meta },
            Token::Key(key) => (self.cells[key as usize].lock().with(Option::take))
                .expect("a queued key has a task")
                .unpack(),
        }
    }
}

impl<T, S: Slot<T>, Q: Queue<Token<T>>> Queue<T> for Conflating<S, Q> {
    const BARE: bool = S::BARE;
    const KEYED: bool = true;

    #[inline(always)]
    fn push(&self, task: T, meta: &mut Meta, aside: Size) -> Result<Placed<T>, T> {
        self.place(task, meta, |token, meta| {
            self.order.push(token, meta, aside)
        })
    }

    fn push_evicting(
        &self,
        task: T,
        meta: &mut Meta,
        aside: Size,
        levels: usize,
        victims: &mut Few<Entry<T>>,
    ) -> Result<Placed<T>, T> {
        let mut tokens = Few::default();
        let placed = self.place(task, meta, |token, meta| {
            (self.order).push_evicting(token, meta, aside, levels, &mut tokens)
        });
        // Only now that this key's cell is unlocked: two submitters may have evicted each other.
        for token in tokens {
            victims.push(self.redeem(token));
        }
        placed
    }

    #[inline(always)]
    fn pop(&self) -> Option<Entry<T>> {
        Some(self.redeem(self.order.pop()?))
    }

    fn remove(&self) -> Option<Entry<T>> {
        Some(self.redeem(self.order.remove()?))
    }

    fn remove_dead(
        &self,
        is_dead: &mut dyn FnMut(&T, &Meta) -> bool,
        wait_for_workers: &dyn Fn(),
    ) -> Option<Entry<T>> {
        // Judged and taken under one lock, so that a live task cannot replace it in between.
        let mut keyed = None;
        let mut stands_for_dead = |token: &Token<T>, meta: &Meta| match token {
            Token::Keyless(task) => is_dead(task, meta),
            Token::Key(key) => {
                let mut cell = self.cells[*key as usize].lock();
                match cell.with(Option::take).map(S::unpack) {
                    Some(Entry { task, mut meta }) if !is_dead(&task, &meta) => {
                        cell.with(|queued| *queued = Some(S::pack(task, &mut meta)));
                    }
                    dead => keyed = dead,
                }
                keyed.is_some()
            }
        };
        let token = (self.order).remove_dead(&mut stands_for_dead, wait_for_workers)?;
        keyed.or_else(|| Some(self.redeem(token)))
    }

    #[inline]
    fn has_ready(&self) -> bool {
        self.order.has_ready()
    }

    fn ready_len(&self) -> usize {
        self.order.ready_len()
    }

    fn limits(&self) -> Option<&Limits> {
        self.order.limits()
    }
}
