//! Which CPUs a worker may run on.

use std::thread;

pub(crate) use self::os::Mask;
use crate::error::BuildError;

/// Pins the calling thread. An id outside its present mask is tried too, since isolated CPUs are
/// outside it.
pub(crate) fn pin(id: usize) -> Result<(), BuildError> {
    if os::pin(id) {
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

#[cfg(target_os = "linux")]
mod os {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    pub(super) fn pin(id: usize) -> bool {
        id < CpuSet::MAX_CPU && sched_setaffinity(None, &set_of([id])).is_ok()
    }

    /// The CPUs of the thread that built the pool.
    ///
    /// A new thread inherits the mask of whoever starts it. Without this, a worker started by a
    /// pinned submitter would share that submitter's one CPU.
    pub(crate) struct Mask(Option<CpuSet>);

    impl Mask {
        pub(crate) fn current() -> Self {
            Self(sched_getaffinity(None).ok())
        }

        /// Frees the calling thread from a pin that it inherited.
        ///
        /// Since 6.2, Linux remembers a mask that was set, and keeps the thread off any CPU that its
        /// container gains later. So this sets none unless it must, and then one of every CPU if that
        /// comes to the same today.
        pub(crate) fn apply(&self) {
            let (Some(wanted), Ok(inherited)) = (&self.0, sched_getaffinity(None)) else {
                return;
            };
            if covers(&inherited, wanted) {
                return;
            }
            _ = sched_setaffinity(None, &set_of(0..CpuSet::MAX_CPU));
            if !sched_getaffinity(None)
                .is_ok_and(|allowed| allowed == *wanted || allowed == inherited)
            {
                // The builder was kept off some CPUs, such as isolated ones. If all of its own have
                // since been taken away, the thread keeps what it had.
                _ = sched_setaffinity(None, wanted)
                    .or_else(|_| sched_setaffinity(None, &inherited));
            }
        }
    }

    fn set_of(ids: impl IntoIterator<Item = usize>) -> CpuSet {
        let mut set = CpuSet::new();
        ids.into_iter().for_each(|id| set.set(id));
        set
    }

    fn covers(whole: &CpuSet, part: &CpuSet) -> bool {
        (0..CpuSet::MAX_CPU).all(|id| whole.is_set(id) || !part.is_set(id))
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use core_affinity::{CoreId, set_for_current};

    pub(super) fn pin(id: usize) -> bool {
        // `core_affinity` overflows on an id past the end of a word.
        let pinned = id < usize::BITS as usize && set_for_current(CoreId { id });
        // On macOS a pin is only a hint, and Apple silicon declines it.
        pinned || cfg!(target_os = "macos")
    }

    /// Nothing: the mask that a worker inherits is reset only on Linux.
    pub(crate) struct Mask;

    impl Mask {
        pub(crate) fn current() -> Self {
            Self
        }

        pub(crate) fn apply(&self) {}
    }
}
