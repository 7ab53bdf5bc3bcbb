//! How several publishers commit, in any order and without waiting for each other.
//!
//! Each slot has a mark. A publisher commits its claim by writing the claim's end to the mark of the
//! first slot, and stages follow the marks from claim to claim. A mark from an earlier lap is never
//! past the slot's present sequence, so none needs clearing.
//!
//! A claim whose closure panicked cannot be given back, as later ones may exist. Its slots become
//! *holes*, which every stage steps over.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use super::ring::{Place, no_memory, try_table};
use crate::error::BuildError;
use crate::sys::sync::AtomicU64;

/// A mark's lowest bit. The others have the end.
const HOLE: u64 = 1;

pub(super) struct Marks {
    marks: Box<[AtomicU64]>,
    holes: CachePadded<Holes>,
}

/// Both are written before a hole's mark, which orders them for the stages.
#[derive(Default)]
struct Holes {
    count: AtomicU64,
    /// The sequence after the last one.
    end: AtomicU64,
}

impl Marks {
    pub(super) fn new(capacity: usize) -> Result<Self, BuildError> {
        Ok(Self {
            marks: try_table(capacity).ok_or_else(|| no_memory("capacity", capacity))?,
            holes: CachePadded::default(),
        })
    }

    /// Commits the claim that begins at slot `index` and ends before `to`.
    #[inline(always)]
    pub(super) fn commit(&self, index: usize, to: u64) {
        // SeqCst: with `Inlet::has_sleepers`, it pairs with `begin_sleep` and the load in `follow`.
        self.marks[index].store(to << 1, SeqCst);
    }

    /// Commits a claim of `count` slots as holes.
    pub(super) fn abandon(&self, mut at: Place, count: usize) {
        self.holes.count.fetch_add(count as u64, Relaxed);
        (self.holes.end).fetch_max(at.position + count as u64, Relaxed);
        for _ in 0..count {
            self.marks[at.index].store((at.position + 1) << 1 | HOLE, SeqCst);
            at.advance(1, self.marks.len());
        }
    }

    /// Moves `frontier` over committed claims, until it reaches `enough`.
    #[inline]
    pub(super) fn follow(&self, frontier: &mut Place, enough: u64) {
        while frontier.position < enough {
            let end = self.marks[frontier.index].load(SeqCst) >> 1;
            if end <= frontier.position {
                return;
            }
            frontier.advance((end - frontier.position) as usize, self.marks.len());
        }
    }

    pub(super) fn holes(&self) -> u64 {
        self.holes.count.load(Relaxed)
    }

    /// Whether any committed slot from `sequence` on may be a hole.
    #[inline(always)]
    pub(super) fn has_holes_from(&self, sequence: u64) -> bool {
        self.holes.end.load(Relaxed) > sequence
    }

    /// The first hole among the committed slots from `at` to `to`, or else `to`.
    pub(super) fn first_hole(&self, mut at: Place, to: u64) -> u64 {
        if !self.has_holes_from(at.position) {
            return to;
        }
        let is_hole =
            |at: Place| self.marks[at.index].load(Relaxed) == (at.position + 1) << 1 | HOLE;
        while at.position < to && !is_hole(at) {
            at.advance(1, self.marks.len());
        }
        at.position
    }
}
