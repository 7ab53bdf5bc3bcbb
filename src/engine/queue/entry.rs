//! A task together with what its pool needs to know about it.

use std::sync::Arc;

use crate::sys::time::NEVER;
use crate::task::Receipt;

const DELAYED: u64 = 1 << 8;
const SAMPLED: u64 = 1 << 9;
const KEY_SHIFT: u32 = 32;

/// A task on its way to a worker.
pub(crate) struct Entry<T> {
    pub(crate) task: T,
    pub(crate) meta: Meta,
}

impl<T> Entry<T> {
    #[inline]
    pub(crate) fn bare(task: T) -> Self {
        Self {
            task,
            meta: Meta::NONE,
        }
    }
}

/// All that can travel with a task. A queue stores only the fields that its pool uses.
pub(crate) struct Meta {
    /// When the task could first run: its submit, or the end of its delay. `NEVER` if nobody asks.
    pub(crate) ready: u64,
    pub(crate) deadline: u64,
    pub(crate) bytes: u64,
    /// The priority, the two flags and the key. As separate fields they would be copied with a wider
    /// load than stored them, which stalls the CPU.
    bits: u64,
    pub(crate) extra: Option<Box<Extra>>,
}

/// What is too large for every slot, and has cost an allocation already.
#[derive(Default)]
pub(crate) struct Extra {
    pub(crate) receipt: Option<Receipt>,
    /// Held for as long as a periodic task waits.
    pub(crate) waiting: Option<Arc<()>>,
    #[cfg(feature = "tracing")]
    pub(crate) span: Option<tracing::Span>,
}

impl Meta {
    pub(crate) const NO_KEY: u32 = u32::MAX;
    /// The latest `ready` that fits in a [stamp](Self::stamp).
    pub(crate) const LATEST: u64 = u64::MAX >> 2;

    pub(crate) const NONE: Self = Self {
        ready: NEVER,
        deadline: NEVER,
        bytes: 0,
        bits: (Self::NO_KEY as u64) << KEY_SHIFT,
        extra: None,
    };

    /// Moves out all that must not be duplicated, and copies the rest.
    #[inline]
    pub(crate) fn take(&mut self) -> Self {
        Self {
            extra: self.extra.take(),
            ..*self
        }
    }

    pub(crate) fn without_extra(&self) -> Self {
        Self {
            extra: None,
            ..*self
        }
    }

    #[inline]
    pub(crate) fn level(&self) -> usize {
        self.priority().into()
    }

    #[inline]
    pub(crate) fn priority(&self) -> u8 {
        self.bits as u8
    }

    #[inline]
    pub(crate) fn set_priority(&mut self, priority: u8) {
        self.bits = self.bits & !0xff | u64::from(priority);
    }

    #[inline]
    pub(crate) fn key(&self) -> u32 {
        (self.bits >> KEY_SHIFT) as u32
    }

    #[inline]
    pub(crate) fn set_key(&mut self, key: u32) {
        self.bits = u64::from(self.bits as u32) | u64::from(key) << KEY_SHIFT;
    }

    /// Whether it belongs with the timers, and not yet in a ring.
    #[inline]
    pub(crate) fn is_delayed(&self) -> bool {
        self.bits & DELAYED != 0
    }

    #[inline]
    pub(crate) fn set_delayed(&mut self, delayed: bool) {
        self.bits = self.bits & !DELAYED | (u64::from(delayed) * DELAYED);
    }

    /// Whether its latency is recorded.
    #[inline]
    pub(crate) fn is_sampled(&self) -> bool {
        self.bits & SAMPLED != 0
    }

    #[inline]
    pub(crate) fn set_sampled(&mut self, sampled: bool) {
        self.bits = self.bits & !SAMPLED | (u64::from(sampled) * SAMPLED);
    }

    /// Whether a worker has more to do than call the handler.
    #[inline]
    pub(crate) fn needs_attention(&self) -> bool {
        self.ready & self.deadline != NEVER || self.extra.is_some()
    }

    /// Whether a worker that is handed the task can do without this.
    #[inline]
    pub(crate) fn is_blank(&self) -> bool {
        !self.needs_attention() && self.bytes == 0 && self.priority() == 0
    }

    /// Whether the task's policy has a copy, and will replay it.
    pub(crate) fn is_retained(&self) -> bool {
        self.receipt().is_some_and(Receipt::is_retained)
    }

    #[inline]
    pub(crate) fn receipt(&self) -> Option<&Receipt> {
        self.extra.as_ref()?.receipt.as_ref()
    }

    pub(crate) fn receipt_mut(&mut self) -> Option<&mut Receipt> {
        self.extra.as_mut()?.receipt.as_mut()
    }

    pub(crate) fn is_periodic(&self) -> bool {
        (self.extra.as_ref()).is_some_and(|extra| extra.waiting.is_some())
    }

    #[inline]
    pub(crate) fn is_stored(&self) -> bool {
        self.receipt().is_some_and(Receipt::is_stored)
    }

    /// Whether its store has taken it back.
    #[inline]
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.receipt().is_some_and(Receipt::is_withdrawn)
    }

    /// `ready`, and whether it is sampled, in one word.
    #[inline]
    pub(crate) fn stamp(&self) -> u64 {
        self.ready.wrapping_add(1) << 1 | u64::from(self.is_sampled())
    }

    #[inline]
    pub(crate) fn from_stamp(stamp: u64) -> Self {
        Self {
            ready: (stamp >> 1).wrapping_sub(1),
            bits: Self::NONE.bits | ((stamp & 1) * SAMPLED),
            ..Self::NONE
        }
    }
}

/// How a queue stores a task: with none, one word, or all of its [`Meta`].
pub(crate) trait Slot<T> {
    const BARE: bool;
    fn pack(task: T, meta: &mut Meta) -> Self;
    fn unpack(self) -> Entry<T>;
}

impl<T> Slot<T> for T {
    const BARE: bool = true;

    #[inline(always)]
    fn pack(task: T, _: &mut Meta) -> Self {
        task
    }

    #[inline(always)]
    fn unpack(self) -> Entry<T> {
        Entry::bare(self)
    }
}

/// A task and its [stamp](Meta::stamp).
pub(crate) struct Stamped<T>(T, u64);

impl<T> Slot<T> for Stamped<T> {
    const BARE: bool = false;

    #[inline(always)]
    fn pack(task: T, meta: &mut Meta) -> Self {
        Self(task, meta.stamp())
    }

    #[inline(always)]
    fn unpack(self) -> Entry<T> {
        Entry {
            task: self.0,
            meta: Meta::from_stamp(self.1),
        }
    }
}

impl<T> Slot<T> for Entry<T> {
    const BARE: bool = false;

    #[inline(always)]
    fn pack(task: T, meta: &mut Meta) -> Self {
        let meta = meta.take();
        Self { task, meta }
    }

    #[inline(always)]
    fn unpack(self) -> Self {
        self
    }
}
