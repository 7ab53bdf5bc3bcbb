//! Telling a forked child which things have lost their threads.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// Something that stops working in a forked child.
pub(crate) trait Orphan: Send + Sync {
    /// Runs in the child, before `fork` returns. It must take no lock: the holder may be gone.
    #[cfg_attr(any(not(unix), miri), allow(dead_code))]
    fn orphan(&self);
}

type Registry = BTreeMap<usize, Weak<dyn Orphan>>;

static REGISTRY: Mutex<Registry> = Mutex::new(BTreeMap::new());

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this lives, a fork calls [`Orphan::orphan`].
pub(crate) struct Registration(usize);

impl Registration {
    pub(crate) fn new(orphan: &Arc<impl Orphan + 'static>) -> Self {
        #[cfg(all(unix, not(miri)))]
        handlers::install();
        let key = Arc::as_ptr(orphan).addr();
        registry().insert(key, Arc::downgrade(orphan) as _);
        Self(key)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        registry().remove(&self.0);
    }
}

#[cfg(all(unix, not(miri)))]
#[allow(unsafe_code)]
mod handlers {
    use std::cell::Cell;
    use std::ffi::c_int;
    use std::mem::ManuallyDrop;
    use std::sync::{MutexGuard, Once, Weak};

    use super::{Registry, registry};

    type Handler = extern "C" fn();

    // SAFETY: this is the signature in POSIX, and the call only stores the pointers.
    unsafe extern "C" {
        safe fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> c_int;
    }

    thread_local! {
        /// Held across the fork, so that the child has a whole registry, and can lock it.
        static LOCKED: Cell<Option<ManuallyDrop<MutexGuard<'static, Registry>>>> =
            const { Cell::new(None) };
    }

    pub(super) fn install() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| _ = pthread_atfork(prepare, parent, child));
    }

    extern "C" fn prepare() {
        LOCKED.set(Some(ManuallyDrop::new(registry())));
    }

    extern "C" fn parent() {
        drop(LOCKED.take().map(ManuallyDrop::into_inner));
    }

    extern "C" fn child() {
        if let Some(registry) = LOCKED.take().map(ManuallyDrop::into_inner) {
            // Each is leaked: what it holds is the parent's to drop.
            let orphans = registry.values().filter_map(Weak::upgrade);
            orphans.for_each(|orphan| ManuallyDrop::new(orphan).orphan());
        }
    }
}
