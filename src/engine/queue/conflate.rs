//! At most one queued task to a key: the newest, in the place of the first.
//!
//! Each key has a cell for its task, and the queue holds the key in the task's stead. A key is in
//! the queue exactly when its cell is occupied, except while whoever popped it is on the way to
//! the cell. A task that replaces another in that moment is the one that they find.

use super::spin_cell::SpinCell;
use super::{Entry, Limits, Meta, Placed, Queue, Size, check_memory};
use crate::error::BuildError;
use crate::sys::few::Few;

pub(crate) enum Token<T> {
    Keyless(T),
    Key(u32),
}

pub(crate) struct Conflating<T, Q> {
    order: Q,
    cells: Box<[SpinCell<Entry<T>>]>,
}

impl<T, Q> Conflating<T, Q> {
    pub(super) fn new(order: Q, keys: usize) -> Result<Self, BuildError> {
        check_memory::<SpinCell<Entry<T>>>("conflate", keys, 1)?;
        Ok(Self {
            order,
            cells: (0..keys).map(|_| SpinCell::new()).collect(),
        })
    }

    /// Replaces the key's task, or else has `queue` find a place for its token.
    #[inline(always)]
    fn place(
        &self,
        task: T,
        meta: &mut Meta,
        queue: impl FnOnce(Token<T>, &mut Meta) -> Result<Placed<Token<T>>, Token<T>>,
    ) -> Result<Placed<T>, T> {
        let Some(cell) = self.cells.get(meta.key as usize) else {
            return match queue(Token::Keyless(task), meta) {
                Err(Token::Keyless(task)) => Err(task),
                _ => Ok(Placed::Ready),
            };
        };
        cell.lock().with(|queued| {
            if queued.is_none() && queue(Token::Key(meta.key), &mut { Meta::NONE }).is_err() {
                return Err(task);
            }
            let meta = meta.take();
            let older = queued.replace(Entry { task, meta });
            Ok(older.map_or(Placed::Ready, Placed::Replacing))
        })
    }

    /// The task that a popped token stands for.
    #[inline(always)]
    fn redeem(&self, Entry { task, meta }: Entry<Token<T>>) -> Entry<T> {
        match task {
            Token::Keyless(task) => Entry { task, meta },
            Token::Key(key) => (self.cells[key as usize].lock().with(Option::take))
                .expect("a queued key has a task"),
        }
    }
}

impl<T, Q: Queue<Token<T>>> Queue<T> for Conflating<T, Q> {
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
                keyed = cell.with(|queued| queued.take_if(|e| is_dead(&e.task, &e.meta)));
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
