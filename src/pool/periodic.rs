//! Tasks that are made anew each period. One timer serves all of a pool's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use crate::engine::Engine;
use crate::engine::admit::Attempt;
use crate::engine::admit::wait::{Offered, Waiter};
use crate::engine::lifecycle::WatchKey;
use crate::engine::lifecycle::shutdown::{OwnedGuard, TerminationGuard};
use crate::engine::queue::{Entry, Extra};
use crate::sys::runtime::{Step, Stepper};
use crate::sys::sync::Mutex;
use crate::sys::time::{NEVER, nanos};
use crate::sys::wake::Wake;
use crate::{BuildError, Loss, Options, Reason};

/// A task that recurs, from [`every`](crate::Submitter::every). Dropping this ends it; a task that
/// is already queued still runs.
#[must_use = "dropping it ends the periodic task"]
pub struct Periodic(Box<dyn Fn() + Send + Sync>);

impl Drop for Periodic {
    fn drop(&mut self) {
        (self.0)();
    }
}

// It only posts a message.
impl UnwindSafe for Periodic {}
impl RefUnwindSafe for Periodic {}

impl fmt::Debug for Periodic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Periodic").finish_non_exhaustive()
    }
}

type Id = u64;
/// A place among the tasks that wait for room: by priority, and then by when each was due.
type Rank = (Reverse<u8>, u64, Id);

struct Recurring<T> {
    due: u64,
    period: u64,
    options: Options,
    make: Box<dyn FnMut() -> T + Send>,
    /// A clone travels with each task for as long as it waits.
    waiting: Arc<()>,
    /// That of its last task.
    rank: Option<Rank>,
}

/// What the timer is told.
pub(super) struct Inbox<T> {
    /// Each begins a periodic task, or with `None` ends it.
    changes: Vec<(Id, Option<Recurring<T>>)>,
    issued: Id,
    /// `None` until the timer has started, and again once it has ended.
    timer: Option<Wake>,
}

pub(super) type Schedule<T> = Arc<Mutex<Inbox<T>>>;

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self {
            changes: Vec::new(),
            issued: 0,
            timer: None,
        }
    }
}

impl<T> Inbox<T> {
    fn post(&mut self, id: Id, change: Option<Recurring<T>>) {
        if let Some(timer) = &self.timer {
            self.changes.push((id, change));
            timer.wake();
        }
    }
}

pub(super) fn every<T: Send + 'static>(
    engine: &Arc<Engine<T>>,
    schedule: &Schedule<T>,
    (period, options): (Duration, Options),
    make: Box<dyn FnMut() -> T + Send>,
) -> Result<Periodic, BuildError> {
    let settings = &engine.settings;
    let refuse = |problem: &str| BuildError::new("every", format!("{period:?}"), problem);
    let is_open = || engine.lifecycle.ctl().load().is_running();
    let closed = || refuse("the pool has been shut down");
    if period.is_zero() {
        return Err(refuse("the period must be longer than zero"));
    } else if !settings.delays {
        return Err(refuse("it needs a pool with `delays`"));
    } else if options != Options::new().priority(options.priority) {
        return Err(refuse(
            "a fixed `deadline` or `at` cannot apply to every period; use `max_wait_for`",
        ));
    } else if !settings.supports(&options) {
        let (level, levels) = (options.priority, settings.levels);
        return Err(refuse(&format!(
            "level {level} does not exist, since `priorities` is {levels}"
        )));
    }
    let guard = TerminationGuard::new(Arc::clone(engine)).ok_or_else(closed)?;
    let mut inbox = schedule.lock();
    if !is_open() {
        return Err(closed());
    } else if inbox.timer.is_none() {
        let (guard, schedule) = (guard.clone(), Arc::clone(schedule));
        let launch = Box::new(move |stepper| Box::pin(run(guard, schedule, stepper)) as _);
        let timer = settings
            .runtime
            .spawn(format!("{}-every", settings.name), None, launch);
        inbox.timer = Some(
            timer
                .map_err(|error| refuse(&format!("the system refused its timer thread: {error}")))?
                .wake(),
        );
    }
    inbox.issued += 1;
    let (id, due, period) = (inbox.issued, settings.runtime.after(period), nanos(period));
    inbox.post(
        id,
        Some(Recurring {
            due,
            period,
            options,
            make,
            waiting: Arc::default(),
            rank: None,
        }),
    );
    let schedule = Arc::clone(schedule);
    Ok(Periodic(Box::new(move || schedule.lock().post(id, None))))
}

async fn run<T>(engine: OwnedGuard<T>, schedule: Schedule<T>, stepper: Stepper) {
    let mut timer = Timer {
        engine: &engine,
        all: BTreeMap::new(),
        alarms: BTreeSet::new(),
        blocked: BTreeMap::new(),
    };
    let mut watching = WatchKey::default();
    loop {
        engine.lifecycle.watch(&mut watching, stepper.wake());
        if !engine.lifecycle.ctl().load().is_running() {
            break;
        }
        let changes = std::mem::take(&mut schedule.lock().changes);
        changes
            .into_iter()
            .for_each(|(id, change)| timer.change(id, change));
        let step = timer.step();
        timer.offer_blocked(&stepper);
        stepper.suspend(step).await;
    }
    engine.lifecycle.unwatch(&mut watching);
    // The pool refuses these, and so they are reported.
    timer.offer_blocked(&stepper);
    let unread = std::mem::take(&mut *schedule.lock());
    engine.hooks.call(|| drop((timer, unread)));
}

struct Timer<'e, T> {
    engine: &'e Engine<T>,
    all: BTreeMap<Id, Recurring<T>>,
    alarms: BTreeSet<(u64, Id)>,
    /// The tasks that wait for room. Only the first of each priority is in the pool's line.
    blocked: BTreeMap<Rank, (Entry<T>, Waiter<'e, T>)>,
}

impl<'e, T> Timer<'e, T> {
    fn change(&mut self, id: Id, change: Option<Recurring<T>>) {
        if let Some(recurring) = change {
            self.alarms.insert((recurring.due, id));
            self.all.insert(id, recurring);
        } else if let Some(ended) = self.all.remove(&id) {
            self.alarms.remove(&(ended.due, id));
            let blocked = ended.rank.and_then(|rank| self.blocked.remove(&rank));
            self.engine.hooks.call(|| drop(ended));
            if let Some((entry, _)) = blocked {
                self.engine.discard(entry.task, Loss::Discarded);
            }
        }
    }

    /// Makes the next task that is due, if one is.
    fn step(&mut self) -> Step {
        let (engine, now) = (self.engine, self.engine.settings.runtime.now());
        let (due, id) = self.alarms.first().copied().unwrap_or((NEVER, 0));
        let Some(recurring) = self.all.get_mut(&id).filter(|_| due <= now) else {
            return Step::Park(due);
        };
        // The periods keep to their schedule, but missed ones are not made up.
        recurring.due = (now - (now - due) % recurring.period).saturating_add(recurring.period);
        self.alarms.pop_first();
        self.alarms.insert((recurring.due, id));
        let is_wanted = Arc::strong_count(&recurring.waiting) == 1
            && !engine.lifecycle.is_level_closed(recurring.options.priority);
        let make = || engine.lifecycle.host.enter(false, &mut recurring.make);
        if let Some(Ok(task)) = is_wanted.then(|| engine.hooks.contain(make)) {
            let extra = Extra {
                waiting: Some(Arc::clone(&recurring.waiting)),
                ..Extra::default()
            };
            match engine.entry_of(task, &recurring.options, Some(extra)) {
                Ok(entry) => {
                    let rank = (Reverse(recurring.options.priority), due, id);
                    recurring.rank = Some(rank);
                    self.blocked.insert(rank, (entry, Waiter::new(engine)));
                }
                Err(refused) => engine.discard(refused.into_inner(), Loss::Discarded),
            }
        }
        Step::Again
    }

    /// Offers each priority's tasks in turn, until one has to wait.
    fn offer_blocked(&mut self, stepper: &Stepper) {
        let mut from = (Reverse(u8::MAX), 0, 0);
        while let Some((&rank, _)) = self.blocked.range(from..).next()
            && let Some((entry, waiter)) = self.blocked.remove(&rank)
        {
            self.offer(rank, entry, waiter, stepper);
            if self.blocked.contains_key(&rank) {
                from = (rank.0, NEVER, Id::MAX);
            }
        }
    }

    fn offer(&mut self, rank: Rank, entry: Entry<T>, mut waiter: Waiter<'e, T>, stepper: &Stepper) {
        match waiter.offer(entry, Attempt::Again, stepper.wake()) {
            Offered::Waiting(entry) => _ = self.blocked.insert(rank, (entry, waiter)),
            Offered::Done(Ok(())) => {}
            Offered::Done(Err(refused)) => {
                let why = match refused.reason() {
                    Reason::Closing => Loss::Closing,
                    Reason::LevelClosed => Loss::Drained,
                    Reason::SpawnFailed => Loss::NoWorker,
                    _ => Loss::Discarded,
                };
                self.engine.discard(refused.into_inner(), why);
            }
        }
    }
}
