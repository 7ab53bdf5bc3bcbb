//! A pool's life: its [`ctl`] word, the [`gate`]s, what delays termination, and who is watching.

pub(crate) mod ctl;
mod drain;
pub(crate) mod gate;
pub(crate) mod shutdown;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_utils::CachePadded;

use self::ctl::Ctl;
use self::gate::Gate;
use super::ledger::counters::{Admissions, Counter};
use super::ledger::stats::Figure;
use super::settings::{Settings, Sizes};
use crate::sys::sync::{AtomicUsize, Backoff, Mutex, MutexGuard};
use crate::sys::wake::Wake;
use crate::task::context::Host;

/// The part of a policy that the engine itself calls.
pub(crate) trait Attached: Send + Sync {
    fn on_close(&self);
    fn report(&self, figures: &mut Vec<Figure>);
}

/// Those who wait for ctl to change. Each registers and then reads ctl; whoever changes ctl then
/// takes the list. The lock orders the two.
#[derive(Default)]
struct Watchers {
    issued: u64,
    waiting: BTreeMap<u64, Wake>,
}

/// A watcher's place in the list, once it has one.
#[derive(Debug, Default)]
pub(crate) struct WatchKey(Option<u64>);

pub(crate) struct Lifecycle {
    ctl: Ctl,
    gate: Gate<Admissions>,
    deferrals: Gate<Counter>,
    /// How many reasons there are not to terminate.
    guards: CachePadded<AtomicUsize>,
    control: Mutex<()>,
    watchers: Mutex<Watchers>,
    /// A bit for each closed priority. It changes under `control`.
    closed_levels: AtomicUsize,
    /// How many policies may still replay tasks into a pool that is shutting down.
    replayers: AtomicUsize,
    pub(crate) host: Host,
    stop_cause: OnceLock<String>,
    /// Until when a panicking owner waits.
    grace_ends: OnceLock<u64>,
    policy: Mutex<PolicyLink>,
}

#[derive(Default)]
struct PolicyLink {
    /// Weak, since a policy's link owns the engine. `None` until the build has attached it.
    policy: Option<Weak<dyn Attached>>,
    is_closed: bool,
}

impl Lifecycle {
    pub(super) fn new(settings: &Settings, sizes: Sizes) -> Self {
        Self {
            ctl: Ctl::new(settings, sizes),
            gate: Gate::new(),
            deferrals: Gate::new(),
            // Being open is the first.
            guards: AtomicUsize::new(1).into(),
            control: Mutex::new(()),
            watchers: Mutex::default(),
            closed_levels: AtomicUsize::new(0),
            replayers: AtomicUsize::new(0),
            host: Host::new(settings.runtime.clone()),
            stop_cause: OnceLock::new(),
            grace_ends: OnceLock::new(),
            policy: Mutex::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn ctl(&self) -> &Ctl {
        &self.ctl
    }

    /// Entered while a task is admitted. No user code runs inside.
    #[inline(always)]
    pub(super) fn gate(&self) -> &Gate<Admissions> {
        &self.gate
    }

    /// Entered while a policy takes a task for later. It counts the deferred.
    #[inline]
    pub(super) fn deferrals(&self) -> &Gate<Counter> {
        &self.deferrals
    }

    /// Held by a thread that is closing, pausing, resuming or draining the pool. No user code runs
    /// under it.
    pub(super) fn lock_control(&self) -> MutexGuard<'_, ()> {
        self.control.lock()
    }

    /// [`Lifecycle::lock_control`] for a submitter, which never sleeps on a lock.
    pub(super) fn spin_for_control(&self) -> MutexGuard<'_, ()> {
        let backoff = Backoff::new();
        loop {
            match self.control.try_lock() {
                Some(control) => return control,
                None => backoff.snooze(),
            }
        }
    }

    /// Fails once the last guard has gone.
    fn add_guard(&self) -> bool {
        let one_more = |guards| (guards > 0).then_some(guards + 1);
        !self.ctl.load().is_orphaned()
            && self.guards.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    /// Says whether that was the last.
    #[must_use]
    fn remove_guard(&self) -> bool {
        // AcqRel: the last to leave sees all that the others did, and passes it on through ctl.
        self.guards.fetch_sub(1, AcqRel) == 1
    }

    /// Asks for `wake` at the next change of state, of the pause or of the sizes. Read ctl next.
    pub(crate) fn watch(&self, key: &mut WatchKey, wake: Wake) {
        if self.ctl.load().is_orphaned() {
            return;
        }
        let mut watchers = self.watchers.lock();
        let key = *key.0.get_or_insert_with(|| {
            watchers.issued += 1;
            watchers.issued
        });
        let earlier = watchers.waiting.insert(key, wake);
        drop(watchers);
        drop(earlier);
    }

    pub(crate) fn unwatch(&self, key: &mut WatchKey) {
        let remove = |key| self.watchers.lock().waiting.remove(&key);
        drop(key.0.take().and_then(remove));
    }

    fn take_watchers(&self) -> impl Iterator<Item = Wake> + use<> {
        std::mem::take(&mut self.watchers.lock().waiting).into_values()
    }

    pub(crate) fn closed_levels(&self) -> u16 {
        // SeqCst: pairs with the store in `set_level_closed`.
        self.closed_levels.load(SeqCst) as u16
    }

    pub(crate) fn is_level_closed(&self, level: u8) -> bool {
        self.closed_levels().unbounded_shr(level.into()) & 1 == 1
    }

    /// The caller holds the control lock.
    fn set_level_closed(&self, level: u8, is_closed: bool) {
        let levels =
            usize::from(self.closed_levels()) & !(1 << level) | usize::from(is_closed) << level;
        self.closed_levels.store(levels, SeqCst);
        _ = self.ctl.update(|ctl| ctl.barring(levels != 0));
    }

    pub(crate) fn add_replayer(&self) {
        self.replayers.fetch_add(1, Relaxed);
    }

    pub(super) fn has_replayers(&self) -> bool {
        // SeqCst: pairs with `remove_replayer`, for a worker that is about to park.
        self.replayers.load(SeqCst) > 0
    }

    pub(crate) fn stop_cause(&self) -> Option<&str> {
        self.stop_cause.get().map(String::as_str)
    }

    /// Says whether the pool has closed already, in which case the caller must close the policy.
    #[must_use]
    fn set_policy(&self, policy: Weak<dyn Attached>) -> bool {
        let mut link = self.policy.lock();
        link.policy = Some(policy);
        link.is_closed
    }

    fn close_policy(&self) -> Option<Arc<dyn Attached>> {
        let mut link = self.policy.lock();
        link.is_closed = true;
        link.policy.as_ref()?.upgrade()
    }

    pub(super) fn policy(&self) -> Option<Arc<dyn Attached>> {
        self.policy.lock().policy.as_ref()?.upgrade()
    }
}
