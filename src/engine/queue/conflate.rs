//! At most one queued task to a key: the newest.
//!
//! Each key has a cell for its task, and the line holds a token in the task's stead. A new task
//! takes over the old one's token, unless that would take it past a keyless task. Then the key gets
//! a new token at the back, and the old one is stale.
//!
//! Submitters add to `back`, and consumers take from `front` and swap the two when that is empty,
//! so each side has a lock of its own. Locks are taken in the order `front`, a cell, `back`.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::entry::Slot;
use super::spin_lock::SpinLock;
use super::{Aside, Entry, IsDead, Limits, Meta, Placed, Queue, Size, Victims, check_memory};
use crate::engine::settings::Settings;
use crate::error::BuildError;
use crate::sys::prefetch_for_write;

/// How many tokens ahead a submitter prefetches.
const AHEAD: usize = 24;

enum Token<S> {
    Keyless(S),
    /// The key, and how often it had moved.
    Key(u32, u64),
}

/// A key's task, and how many keyless tasks there had been when it got its place.
type Cell<S> = SpinLock<Option<(S, u64)>>;
type Line<S> = CachePadded<SpinLock<VecDeque<Token<S>>>>;

pub(crate) struct Conflating<S> {
    front: Line<S>,
    back: Line<S>,
    cells: Box<[Cell<S>]>,
    /// How often each key has moved. It changes under both the key's lock and that of `back`.
    moves: Box<[AtomicU64]>,
    /// How many keyless tasks there have been. It changes under the lock of `back`.
    keyless: CachePadded<AtomicU64>,
    limits: Limits,
}

impl<S> Conflating<S> {
    pub(super) fn new(settings: &Settings, keys: usize) -> Result<Self, BuildError> {
        check_memory::<(Cell<S>, u64)>("conflate", keys, 1)?;
        let (setting, slots) = settings.ceiling().unwrap_or(("conflate", keys));
        // Each line has as much room again for stale tokens.
        check_memory::<Token<S>>(setting, slots, 4)?;
        let line = || SpinLock::new(VecDeque::with_capacity(2 * slots)).into();
        Ok(Self {
            front: line(),
            back: line(),
            cells: (0..keys).map(|_| SpinLock::new(None)).collect(),
            moves: (0..keys).map(|_| 0.into()).collect(),
            keyless: CachePadded::default(),
            limits: Limits::new(settings),
        })
    }

    fn is_stale(&self, token: &Token<S>) -> bool {
        matches!(*token, Token::Key(key, moves) if moves != self.moves[key as usize].load(Relaxed))
    }

    /// Adds a token to `back`, which the caller has locked.
    #[inline(always)]
    fn append(&self, back: &mut VecDeque<Token<S>>, token: Token<S>) {
        if back.len() == back.capacity() {
            self.compact(back);
        }
        back.push_back(token);
        // The next locked instruction waits for this store, so its line must be here already.
        (back.back()).inspect(|&last| prefetch_for_write(ptr::from_ref(last).wrapping_add(AHEAD)));
    }

    #[cold]
    fn compact(&self, back: &mut VecDeque<Token<S>>) {
        back.retain(|token| !self.is_stale(token));
        // Only an unbounded line can be more than half full now.
        back.reserve(back.len());
    }

    /// Places a task. If it needs room, it gives up `held` for it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn place<T>(&self, task: T, meta: &mut Meta, held: Size, aside: Aside) -> Result<Placed<T>, T>
    where
        S: Slot<T>,
    {
        let key = meta.key();
        let Some(cell) = self.cells.get(key as usize) else {
            return self.back.with(
                #[inline(always)]
                |back| {
                    let Some(placed) = self.limits.take_under_lock(held, aside.size()) else {
                        return Err(task);
                    };
                    self.keyless.store(self.keyless.load(Relaxed) + 1, Relaxed);
                    self.append(back, Token::Keyless(S::pack(task, meta)));
                    Ok(placed)
                },
            );
        };
        cell.with(
            #[inline(always)]
            |cell| {
                let (moves, keyless) = (&self.moves[key as usize], self.keyless.load(Relaxed));
                let placed = match cell.take() {
                    None => self.back.with(
                        #[inline(always)]
                        |back| {
                            let placed = self.limits.take_under_lock(held, aside.size())?;
                            self.append(back, Token::Key(key, moves.load(Relaxed)));
                            Some(placed)
                        },
                    ),
                    Some((older, placed_at)) => {
                        if placed_at != keyless {
                            self.back.with(|back| {
                                self.append(back, Token::Key(key, moves.fetch_add(1, Relaxed) + 1));
                            });
                        }
                        Some(Placed::Replacing(older.unpack()))
                    }
                };
                let Some(placed) = placed else {
                    return Err(task);
                };
                *cell = Some((S::pack(task, meta), keyless));
                Ok(placed)
            },
        )
    }

    /// Takes out the first task if it is `wanted`. It frees the room under the key's lock, or the
    /// key's next task could find neither a task to replace nor a slot.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn remove_if<T>(&self, mut wanted: impl FnMut(&Entry<T>) -> bool) -> Option<Entry<T>>
    where
        S: Slot<T>,
    {
        let free = || self.limits.give_back(Size::of_task(0));
        self.take_first(|entry| wanted(entry).then(free).is_some())
    }

    /// Takes out the first task if it is `wanted`, and leaves its room taken.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_first<T>(&self, mut wanted: impl FnMut(&Entry<T>) -> bool) -> Option<Entry<T>>
    where
        S: Slot<T>,
    {
        let mut judge = |slot: S| match slot.unpack() {
            entry if wanted(&entry) => Ok(entry),
            Entry { task, mut meta } => Err(S::pack(task, &mut meta)),
        };
        self.front.with(
            #[inline(always)]
            |front| {
                loop {
                    if front.is_empty() {
                        self.back.with(|back| std::mem::swap(front, back));
                    }
                    let judged = match front.pop_front()? {
                        Token::Keyless(slot) => Some(judge(slot).map_err(Token::Keyless)),
                        token @ Token::Key(key, _) => self.cells[key as usize].with(
                            #[inline(always)]
                            |cell| {
                                let (slot, placed_at) = cell.take_if(|_| !self.is_stale(&token))?;
                                let kept =
                                    judge(slot).map_err(|slot| *cell = Some((slot, placed_at)));
                                Some(kept.map_err(|()| token))
                            },
                        ),
                    };
                    if let Some(judged) = judged {
                        return judged.map_err(|token| front.push_front(token)).ok();
                    }
                }
            },
        )
    }
}

impl<T, S: Slot<T>> Queue<T> for Conflating<S> {
    const BARE: bool = S::BARE;
    const KEYED: bool = true;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn push(&self, task: T, meta: &mut Meta, aside: Aside) -> Result<Placed<T>, T> {
        self.place(task, meta, Size::ZERO, aside)
    }

    fn push_evicting(
        &self,
        task: T,
        meta: &mut Meta,
        aside: Aside,
        levels: usize,
        victims: &mut Victims<T>,
    ) -> Result<Placed<T>, T> {
        let task = match self.push(task, meta, aside) {
            Err(task) if levels > 0 => task,
            outcome => return outcome,
        };
        let Some(victim) = self.take_first(|_| true) else {
            return self.push(task, meta, aside);
        };
        victims.push(victim);
        let placed = self.place(task, meta, Size::of_task(0), aside);
        if matches!(placed, Ok(Placed::Replacing(_))) {
            self.limits.give_back(Size::of_task(0));
        }
        placed
    }

    #[inline(always)]
    fn pop(&self) -> Option<Entry<T>> {
        self.remove_if(|_| true)
    }

    fn remove_dead(&self, is_dead: IsDead<'_, T>, _: &dyn Fn()) -> Option<Entry<T>> {
        self.remove_if(is_dead)
    }

    /// It reads `back` first: tokens move from there to `front`.
    #[inline]
    fn has_ready(&self) -> bool {
        self.back.len() > 0 || self.front.len() > 0
    }

    #[inline]
    fn ready_len(&self) -> usize {
        match self.limits.used().tasks {
            // A worker must wait for a submitter that has locked `back`, and yield if it has to.
            0 => Queue::<T>::has_ready(self).into(),
            tasks => tasks as usize,
        }
    }

    fn limits(&self) -> Option<&Limits> {
        Some(&self.limits)
    }
}
