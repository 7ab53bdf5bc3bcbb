//! What the engine needs from the system: atomics, time, threads, CPUs, and catching panics.

pub(crate) mod affinity;
pub(crate) mod aligned;
pub(crate) mod fork;
pub(crate) mod panic;
pub(crate) mod runtime;
pub(crate) mod sync;
mod thread_name;
pub(crate) mod time;
pub(crate) mod wake;

/// Hints that `value` will soon be read. It reads nothing itself, so it races with no writer.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    // SAFETY: the target has SSE, and a prefetch cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    _ = value;
}

/// Hints that `value` will soon be overwritten. Any address will do.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn prefetch_for_write<T>(value: *const T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    for offset in (0..size_of::<T>().min(512)).step_by(64) {
        let line = value.addr().wrapping_add(offset);
        // SAFETY: it cannot fault or change memory, and a CPU that lacks it treats it as a no-op.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, nomem, preserves_flags))
        };
    }
    _ = value;
}
