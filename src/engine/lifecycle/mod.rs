//! A pool's life: its [`ctl`] word, the [`gate`]s, what delays termination, and who is watching.

pub(crate) mod ctl;
pub(crate) mod gate;
pub(crate) mod shutdown;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_utils::CachePadded;

use self::ctl::Ctl;
use self::gate::Gate;
use super::ledger::counters::{Admissions, Counter};
use super::ledger::stats::Figure;
use super::settings::{Settings, Sizes};
use crate::sys::sync::{AtomicUsize, Mutex, MutexGuard};
use crate::sys::wake::Wake;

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
    /// What running tasks are told by `cancelled`.
    stopped: AtomicBool,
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
            ctl: Ctl::new(sizes, settings.eager_growth, settings.seeks_idle_worker()),
            gate: Gate::new(),
            deferrals: Gate::new(),
            // Being open is the first.
            guards: AtomicUsize::new(1).into(),
            control: Mutex::new(()),
            watchers: Mutex::default(),
            stopped: AtomicBool::new(false),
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

    /// Fails once the last guard has gone.
    fn add_guard(&self) -> bool {
        let one_more = |guards| (guards > 0).then_some(guards + 1);
        self.guards.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    /// Says whether that was the last.
    #[must_use]
    fn remove_guard(&self) -> bool {
        // AcqRel: the last to leave sees all that the others did, and passes it on through ctl.
        self.guards.fetch_sub(1, AcqRel) == 1
    }

    /// Asks for `wake` at the next change of state, of the pause or of the sizes. Read ctl next.
    pub(crate) fn watch(&self, key: &mut WatchKey, wake: Wake) {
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

    pub(super) fn stopped_flag(&self) -> &AtomicBool {
        &self.stopped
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
