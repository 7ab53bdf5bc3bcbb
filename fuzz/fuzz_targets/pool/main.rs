//! Runs a sequence of operations on a real pool. After each, the pool must come to rest with a
//! ledger that adds up and agrees with what its caller, tasks and hook saw.

#![no_main]

mod input;
mod task;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use libfuzzer_sys::fuzz_target;
use ringpool::policy::Policy;
use ringpool::{Admission, Executor, Job, Loss, Options, Periodic, Reason, State, Stats};
use ringpool_fuzz::Script;

use crate::input::{HOUR, KEY, Op, Setup, Way};
use crate::task::Task;

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_OPS: usize = 64;

struct Session {
    pool: Executor<Box<dyn Policy<Job>>>,
    tasks: Vec<Task>,
    answers: Vec<Result<Admission, Reason>>,
    losses: Arc<Mutex<Vec<Loss>>>,
    drained: usize,
    closed: bool,
    is_level_closed: bool,
    periodic: Option<Periodic>,
    stops: bool,
    reserved: usize,
    /// The largest capacity that it has had.
    ceiling: Option<usize>,
    /// If it is paused, how many tasks workers had begun by then.
    paused_at: Option<usize>,
}

impl Session {
    fn new(setup: &Setup) -> Self {
        let losses = Arc::<Mutex<Vec<_>>>::default();
        let heard = Arc::clone(&losses);
        let on_loss = move |_, why| heard.lock().unwrap().push(why);
        let pool = setup.builder().on_loss(on_loss).build().unwrap();
        KEY.set(None);
        Self {
            stops: setup.stops,
            reserved: setup.reserved(),
            ceiling: pool.stats().capacity,
            paused_at: setup.starts_paused.then_some(0),
            pool,
            tasks: Vec::new(),
            answers: Vec::new(),
            losses,
            drained: 0,
            closed: false,
            is_level_closed: false,
            periodic: None,
        }
    }

    fn is_closed(&self) -> bool {
        let has_panicked = |task: &Task| task.has_left_a_worker() && task.panics;
        self.closed || self.stops && self.tasks.iter().any(has_panicked)
    }

    fn begun(&self) -> usize {
        let on_workers = self.tasks.iter().filter(|task| !task.in_caller);
        on_workers.filter(|task| task.has_begun()).count()
    }

    fn apply(&mut self, op: &Op, before: &Stats) {
        match *op {
            Op::Submit { ref way, panics } => self.submit(way, panics, before),
            Op::Burst(tasks) => {
                for _ in 0..tasks % 8 {
                    self.submit(&Way::Plain, false, &self.settle());
                }
            }
            Op::Finish(choice) => {
                if let Some(task) = self.choose(choice, Task::is_running) {
                    task.release();
                }
            }
            // A cancelled task's handle no longer shows whether it is still among the timers.
            Op::Cancel(choice) => {
                if let Some(task) = self.choose(choice, |task| !task.delayed) {
                    task.barred |= task.handle.cancel();
                }
            }
            Op::Resize(ref sizes) => {
                let (core, max) = sizes.get();
                self.pool.resize(core, max).unwrap();
            }
            Op::KeepAlive { zero } => {
                let keep_alive = if zero { Duration::ZERO } else { Duration::MAX };
                self.pool.set_keep_alive(keep_alive);
            }
            Op::SetCapacity(slots) => {
                let slots = usize::from(slots % 8);
                if self.pool.set_capacity(slots).is_ok() {
                    self.ceiling = self.ceiling.max(Some(slots));
                }
            }
            Op::Key(key) => KEY.set(key.map(usize::from)),
            Op::Pause => {
                self.pool.pause();
                self.paused_at = Some(self.begun());
            }
            Op::Resume => {
                self.pool.resume();
                self.paused_at = None;
            }
            Op::Drain { as_lost: true } => self.check_emptied(self.pool.remote().drain(), before),
            Op::Drain { as_lost: false } => self.take_back(self.pool.drain(), before),
            Op::Level { closes } => {
                match closes {
                    true => self.drained += self.pool.close_level(0).len(),
                    false => self.pool.open_level(0),
                }
                self.is_level_closed = closes;
            }
            Op::Every if self.periodic.take().is_some() => {}
            Op::Every => {
                let make = || unreachable!("its period has not passed");
                self.periodic = self.pool.every(HOUR, Options::new(), make).ok();
            }
            Op::Flush => {
                let is_done = before.running + before.queued == 0;
                let timeout = if is_done { PATIENCE } else { Duration::ZERO };
                assert_eq!(self.pool.flush(timeout), is_done, "{before:?}");
            }
            Op::Shutdown => {
                self.pool.shutdown();
                self.closed = true;
            }
            Op::ShutdownNow => {
                self.take_back(self.pool.shutdown_now(), before);
                self.closed = true;
            }
        }
    }

    /// Each task that was queued has been drained, or had been cancelled.
    fn check_emptied(&self, drained: usize, before: &Stats) {
        let cancelled = self.pool.stats().cancelled - before.cancelled;
        assert_eq!(drained + cancelled as usize, before.queued);
    }

    fn take_back(&mut self, jobs: Vec<Job>, before: &Stats) {
        self.check_emptied(jobs.len(), before);
        self.drained += jobs.len();
    }

    fn choose(&mut self, choice: u8, among: impl Fn(&Task) -> bool) -> Option<&mut Task> {
        let count = self.tasks.iter().filter(|task| among(task)).count();
        let mut candidates = self.tasks.iter_mut().filter(|task| among(task));
        candidates.nth(usize::from(choice).checked_rem(count)?)
    }

    fn submit(&mut self, way: &Way, panics: bool, before: &Stats) {
        let (pool, (mut task, job)) = (&self.pool, Task::new(panics));
        let accepted = |()| Admission::Accepted;
        let submit = || -> Result<_, Reason> {
            match way {
                Way::From => return pool.submit_from(&mut vec![job]).map(accepted),
                Way::Plain => pool.submit(job),
                Way::With(terms) => pool.submit_with(job, terms.options()),
                Way::Try => pool.try_submit(job).map(accepted),
                Way::Timeout => pool.submit_timeout(job, Duration::ZERO).map(accepted),
                Way::Batch => {
                    let (_, refused) = pool.submit_batch(&mut [job].into_iter());
                    refused.map_or(Ok(Admission::Accepted), Err)
                }
            }
            .map_err(|refused| refused.reason())
        };
        let answer = catch_unwind(AssertUnwindSafe(submit)).unwrap_or(Ok(Admission::RanInCaller));

        assert_eq!(
            answer == Err(Reason::Closing),
            self.is_closed(),
            "{answer:?}"
        );
        let is_urgent = matches!(way, Way::With(terms) if terms.is_urgent());
        if !matches!(answer, Err(Reason::Closing | Reason::Unsupported)) {
            let is_barred = self.is_level_closed && !is_urgent;
            assert_eq!(answer == Err(Reason::LevelClosed), is_barred, "{answer:?}");
        }
        if matches!(
            answer,
            Err(Reason::Saturated) | Ok(Admission::RanInCaller) | Ok(Admission::Discarded)
        ) {
            let taken = before.queued + if is_urgent { 0 } else { self.reserved };
            let is_full = before.capacity.is_some_and(|slots| taken >= slots);
            assert!(is_full || before.queued_bytes == 30, "there was room");
        }
        task.in_caller = answer == Ok(Admission::RanInCaller);
        task.barred = !matches!(answer, Ok(Admission::Accepted | Admission::RanInCaller));
        if let Way::With(terms) = way {
            task.delayed = terms.delayed;
            task.barred |= terms.delayed || terms.dead;
        }
        self.tasks.push(task);
        self.answers.push(answer);
    }

    fn settle(&self) -> Stats {
        let start = Instant::now();
        loop {
            let stats = self.pool.stats();
            match self.check(&stats) {
                // The fields are not all from one instant, so one reading may agree by chance.
                Ok(()) if self.pool.stats() == stats => return stats,
                Ok(()) => {}
                Err(fault) => assert!(start.elapsed() < PATIENCE, "{fault}: {stats:?}"),
            }
            thread::yield_now();
        }
    }

    /// Names the first thing that is not true of a pool at rest.
    fn check(&self, s: &Stats) -> Result<(), &'static str> {
        let tasks = |test: fn(&Task) -> bool| self.tasks.iter().filter(|t| test(t)).count();
        let answered = |how| self.answers.iter().filter(|&&a| a == Ok(how)).count();
        let refused = self.answers.iter().filter(|a| a.is_err()).count();
        let losses = self.losses.lock().unwrap().clone();
        let lost = |why| losses.iter().filter(|&&loss| loss == why).count();
        let sums = [
            ("submitted", self.tasks.len(), s.submitted),
            ("accepted", answered(Admission::Accepted), s.accepted),
            ("rejected", refused, s.rejected),
            (
                "ran_in_caller",
                answered(Admission::RanInCaller),
                s.ran_in_caller,
            ),
            ("discarded", answered(Admission::Discarded), s.discarded),
            ("running", tasks(Task::is_running), s.running as u64),
            (
                "completed",
                tasks(|t| t.has_left_a_worker() && !t.panics),
                s.completed,
            ),
            (
                "panicked",
                tasks(|t| t.has_left_a_worker() && t.panics),
                s.panicked,
            ),
            ("evicted", lost(Loss::Evicted), s.evicted - s.superseded),
            ("superseded", lost(Loss::Superseded), s.superseded),
            ("abandoned", lost(Loss::Closing), s.abandoned),
            ("drained", self.drained + lost(Loss::Drained), s.drained),
            (
                "on_loss",
                losses.len() - lost(Loss::Drained),
                s.discarded + s.evicted + s.expired + s.abandoned,
            ),
            ("hook_panics", 0, s.hook_panics),
        ];
        let taken = s.completed + s.panicked + s.failed + s.cancelled;
        let gone = s.evicted + s.expired + s.shed + s.abandoned + s.drained;
        let held = (s.queued + s.running) as u64;
        let not_due = tasks(|task| task.delayed && !task.handle.is_finished());
        let terminated = self.pool.state() == State::Terminated;
        let rules = [
            (
                "the losses",
                s.losses().all(|(why, count)| lost(why) as u64 == count),
            ),
            ("the ledger", s.accepted == taken + gone + held),
            (
                "the capacity",
                self.ceiling.is_none_or(|most| s.queued <= most),
            ),
            (
                "the bytes",
                s.queued_bytes == s.max_bytes.map_or(0, |_| 10 * s.queued) && s.queued_bytes <= 30,
            ),
            (
                "the pause",
                self.paused_at.is_none_or(|begun| begun == self.begun()),
            ),
            ("max", s.workers <= s.max.max(s.running)),
            ("a task with no worker", s.queued == 0 || s.workers > 0),
            (
                "a task beside an idle worker",
                s.paused || s.queued == not_due || s.running == s.workers,
            ),
            ("termination", terminated == (self.is_closed() && held == 0)),
        ];
        let sums = sums.map(|(name, seen, counted)| (name, seen as u64 == counted));
        let broken = sums.into_iter().chain(rules).find(|(_, holds)| !holds);
        broken.map_or(Ok(()), |(name, _)| Err(name))
    }

    fn finish(mut self) {
        self.tasks.iter_mut().for_each(Task::release);
        self.pool.shutdown();
        self.closed = true;
        assert!(self.pool.await_termination(PATIENCE), "no termination");
        self.settle();
        drop(self.pool);
        self.tasks.into_iter().for_each(Task::audit);
    }
}

fuzz_target!(|script: Script<Setup, Op>| {
    let mut session = Session::new(&script.setup);
    for (index, op) in script.ops.iter().take(MOST_OPS).enumerate() {
        // Most scripts would otherwise spend their length on a closed pool.
        if matches!(op, Op::Shutdown | Op::ShutdownNow)
            && index < usize::from(script.setup.open_for) % MOST_OPS
        {
            continue;
        }
        let before = session.settle();
        session.apply(op, &before);
    }
    session.settle();
    session.finish();
});
