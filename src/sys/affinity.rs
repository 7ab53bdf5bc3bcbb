//! Which CPUs a worker may run on.

use std::thread;

use crate::error::BuildError;

/// `core_affinity` aborts the process on an id past the end of a `cpu_set_t` (Linux), or of a word.
const CPU_IDS: usize = if cfg!(target_os = "linux") {
    1024
} else {
    usize::BITS as usize
};

/// Pins the calling thread. An id outside its present mask is tried too, since isolated CPUs are
/// outside it.
pub(crate) fn pin(id: usize) -> Result<(), BuildError> {
    let pinned = id < CPU_IDS && core_affinity::set_for_current(core_affinity::CoreId { id });
    // On macOS a pin is only a hint, and Apple silicon declines it.
    if pinned || cfg!(target_os = "macos") {
        return Ok(());
    }
    let problem = "that CPU does not exist, is offline, or is outside this process's cpuset";
    Err(BuildError::new("pin", id, problem))
}

/// Tries each id on a spare thread, so that a bad one fails the build and not a later worker.
pub(crate) fn check_pins(ids: &[usize]) -> Result<(), BuildError> {
    if ids.is_empty() {
        let problem = "the list is empty; name at least one CPU, or leave `pin` out";
        return Err(BuildError::new("pin", "[]", problem));
    }
    let untried = |cause: &dyn std::fmt::Display| {
        let problem = format!("the thread that tries the CPUs failed: {cause}");
        BuildError::new("pin", format!("{ids:?}"), problem)
    };
    thread::scope(|scope| {
        let probe =
            thread::Builder::new().spawn_scoped(scope, || ids.iter().copied().try_for_each(pin));
        let outcome = probe.map_err(|error| untried(&error))?.join();
        outcome.map_err(|_| untried(&"it panicked"))?
    })
}

/// The CPUs of the thread that built the pool.
///
/// A new thread inherits the mask of whoever starts it. Without this, a worker started by a pinned
/// submitter would share that submitter's one CPU.
pub(crate) struct Mask {
    #[cfg(target_os = "linux")]
    set: Option<libc::cpu_set_t>,
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
impl Mask {
    pub(crate) fn current() -> Self {
        // SAFETY: all zeroes is the empty set, and the kernel writes no more than the size given.
        let set = unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            (libc::sched_getaffinity(0, size_of_val(&set), &raw mut set) == 0).then_some(set)
        };
        Self { set }
    }

    /// If those CPUs have since been taken away, the thread keeps the ones that it has.
    pub(crate) fn apply(&self) {
        if let Some(set) = &self.set {
            // SAFETY: the kernel reads no more than the size given.
            unsafe { libc::sched_setaffinity(0, size_of_val(set), set) };
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl Mask {
    pub(crate) fn current() -> Self {
        Self {}
    }

    pub(crate) fn apply(&self) {}
}
