//! Whether a feed's producer may take its fast path.

use std::sync::atomic::Ordering::Relaxed;

use crate::sys::fork::Orphan;
use crate::sys::sync::AtomicU32;

/// A send must fence its claim, read ctl, and look for a sleeping worker.
const FENCED: u32 = 0;
/// A send need do none of that. In return, whoever ends this state runs a heavy barrier.
const UNFENCED: u32 = 1;
/// Fenced, and the worker may not change that: the pool or the feed's level is closed.
const BARRED: u32 = 2;

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Door(AtomicU32);

impl Door {
    #[inline(always)]
    pub(crate) fn is_unfenced(&self) -> bool {
        self.0.load(Relaxed) == UNFENCED
    }

    /// For the pool's only worker, while it polls this feed.
    pub(super) fn unfence(&self) {
        self.shift(FENCED, UNFENCED);
    }

    /// Says whether it was unfenced.
    pub(super) fn fence(&self) -> bool {
        self.is_unfenced() && self.shift(UNFENCED, FENCED)
    }

    pub(super) fn bar(&self) {
        self.0.swap(BARRED, Relaxed);
    }

    pub(super) fn unbar(&self) {
        self.shift(BARRED, FENCED);
    }

    fn shift(&self, from: u32, to: u32) -> bool {
        self.0.compare_exchange(from, to, Relaxed, Relaxed).is_ok()
    }
}

impl Orphan for Door {
    fn orphan(&self) {
        self.bar();
    }
}
