//! An asymmetric memory barrier: free on the side that runs for every task, a system call on the
//! side that runs rarely.
//!
//! A [`light`] and a [`heavy`] barrier order two threads as a pair of `SeqCst` fences would. Linux's
//! `membarrier` makes every running thread of the process execute a fence, so the light side has
//! only to stop the compiler. Without that call, both sides are real fences.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, compiler_fence, fence};
use std::time::Duration;

const UNKNOWN: u8 = 0;
const ASYMMETRIC: u8 = 1;
/// The call has just been refused, and other threads may not have noticed.
const SWITCHING: u8 = 2;
/// They have noticed, but a [`Light`] from before may still be in use.
const SWITCHED: u8 = 3;
const FENCES: u8 = 4;

/// It only ever moves down the list above, and reaches `FENCES` only from `UNKNOWN`.
static MODE: AtomicU8 = AtomicU8::new(UNKNOWN);

/// Finds out what the system offers. Call it before a pair of barriers is first relied on.
pub(crate) fn prepare() {
    if MODE.load(SeqCst) == UNKNOWN {
        let mode = if os::register() { ASYMMETRIC } else { FENCES };
        _ = MODE.compare_exchange(UNKNOWN, mode, SeqCst, SeqCst);
    }
}

#[inline(always)]
pub(crate) fn light() {
    if MODE.load(Relaxed) == ASYMMETRIC {
        compiler_fence(SeqCst);
    } else {
        fence(SeqCst);
    }
}

/// The light barrier of a hot loop, which asks for the mode only once. It pairs with [`heavy_for_loops`].
#[derive(Clone, Copy)]
pub(crate) struct Light(());

impl Light {
    /// `None` if it would have to be a real fence.
    #[inline]
    pub(crate) fn new() -> Option<Self> {
        (MODE.load(Relaxed) == ASYMMETRIC).then_some(Self(()))
    }

    #[inline(always)]
    pub(crate) fn pass(self) {
        compiler_fence(SeqCst);
    }
}

pub(crate) fn heavy() {
    heavy_unless(|mode| mode == SWITCHED);
}

pub(crate) fn heavy_for_loops() {
    heavy_unless(|_| false);
}

fn heavy_unless(all_have_noticed: impl FnOnce(u8) -> bool) {
    fence(SeqCst);
    match MODE.load(SeqCst) {
        UNKNOWN | FENCES => {}
        ASYMMETRIC if os::fence_every_thread() => {}
        mode if all_have_noticed(mode) => {}
        _ => {
            // A seccomp filter has come since the registration. Nothing can make the other threads
            // fence now, so wait far longer than any CPU keeps a store to itself.
            MODE.fetch_max(SWITCHING, SeqCst);
            std::thread::sleep(Duration::from_millis(20));
            MODE.store(SWITCHED, SeqCst);
        }
    }
    fence(SeqCst);
}

#[cfg(all(target_os = "linux", not(miri)))]
#[allow(unsafe_code)]
mod os {
    // From `linux/membarrier.h`; Linux 4.14 and later.
    const PRIVATE_EXPEDITED: libc::c_int = 1 << 3;
    const REGISTER_PRIVATE_EXPEDITED: libc::c_int = 1 << 4;

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointer and changes no memory.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    pub(super) fn register() -> bool {
        membarrier(REGISTER_PRIVATE_EXPEDITED)
    }

    pub(super) fn fence_every_thread() -> bool {
        membarrier(PRIVATE_EXPEDITED)
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod os {
    pub(super) fn register() -> bool {
        false
    }

    pub(super) fn fence_every_thread() -> bool {
        false
    }
}
