//! An asymmetric memory barrier: free on the side that runs for every task, a system call on the
//! side that runs rarely.
//!
//! A [`light`] and a [`heavy`] barrier order two threads as a pair of `SeqCst` fences would. Linux's
//! `membarrier` makes every running thread of the process execute a fence, so the light side has
//! only to stop the compiler. Unless [`is_available`], both sides must use `SeqCst` instead.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};
use std::time::Duration;

static IS_REGISTERED: OnceLock<bool> = OnceLock::new();
/// Whether the call has been refused since the registration, as by a new seccomp filter.
static WAS_REFUSED: AtomicBool = AtomicBool::new(false);

/// Finds out what the system offers.
pub(crate) fn prepare() {
    IS_REGISTERED.get_or_init(os::register);
}

/// Whether a thread may begin to rely on light barriers. It may then go on doing so.
#[inline]
pub(crate) fn is_available() -> bool {
    IS_REGISTERED.get() == Some(&true) && !WAS_REFUSED.load(Relaxed)
}

#[inline(always)]
pub(crate) fn light() {
    compiler_fence(SeqCst);
}

pub(crate) fn heavy() {
    fence(SeqCst);
    if *IS_REGISTERED.get_or_init(os::register) && !os::fence_every_thread() {
        // Nothing can make the other threads fence now, so wait far longer than any CPU keeps a
        // store to itself.
        WAS_REFUSED.store(true, Relaxed);
        std::thread::sleep(Duration::from_millis(20));
    }
    fence(SeqCst);
}

#[cfg(all(target_os = "linux", not(miri)))]
mod os {
    // Linux has these since 4.14.
    use rustix::thread::MembarrierCommand::{PrivateExpedited, RegisterPrivateExpedited};
    use rustix::thread::membarrier;

    pub(super) fn register() -> bool {
        membarrier(RegisterPrivateExpedited).is_ok()
    }

    pub(super) fn fence_every_thread() -> bool {
        membarrier(PrivateExpedited).is_ok()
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
