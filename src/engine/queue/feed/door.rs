//! Whether a feed's producer may take its fast path.

use std::sync::atomic::Ordering::Relaxed;

use crate::sys::fork::Orphan;
use crate::sys::sync::AtomicU32;

/// A send must fence its claim, read ctl, and look for a sleeping worker.
const FENCED: u32 = 0;
/// A send need do none of that. In return, whoever ends this state runs a heavy barrier.
const UNFENCED: u32 = 1;
/// A flag that fences every send: the pool or the feed's level is closed. It leaves `UNFENCED` set,
/// since a send may be under way, and the worker still owes that one its barrier.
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
        _ = self.0.compare_exchange(FENCED, UNFENCED, Relaxed, Relaxed);
    }

    /// Says whether it was unfenced.
    pub(super) fn fence(&self) -> bool {
        self.0.load(Relaxed) & UNFENCED != 0 && self.0.fetch_and(!UNFENCED, Relaxed) & UNFENCED != 0
    }

    pub(super) fn bar(&self) {
        self.0.fetch_or(BARRED, Relaxed);
    }

    pub(super) fn unbar(&self) {
        self.0.fetch_and(!BARRED, Relaxed);
    }
}

impl Orphan for Door {
    fn orphan(&self) {
        self.bar();
    }
}
