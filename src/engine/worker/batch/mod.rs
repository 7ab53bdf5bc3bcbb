//! A worker of a batched pool.
//!
//! It takes tasks as any worker does, but keeps them in [`held`], where they go on waiting, and it
//! idles as usual while a batch lingers. They begin when it calls the sink, and pass the rules then.
//! It backs off during an [`outage`], and has [`settle`] act on each answer.
//!
//! The mailbox is closed from when a batch is due, so that tasks go to other workers. A flush is
//! acknowledged only while nothing is held, and a worker that holds tasks never retires.

mod conflate;
mod held;
mod outage;
mod rules;
mod scales;
mod settle;

pub(super) use self::held::Held;
use self::held::Note;
use self::outage::Outage;
pub(crate) use self::rules::{BatchRules, OnFailure};
pub(crate) use self::scales::Scales;
use super::sources::Place;
use super::{Consumer, Interrupt, Worker};
use crate::engine::Engine;
use crate::engine::lifecycle::ctl::{Snapshot, State};
use crate::engine::queue::{Entry, Meta};
use crate::sys::runtime::Step;
use crate::sys::time::NEVER;
use crate::task::{Ending, Failure, Job, Loss, Receipt};

/// How many tasks that are set aside leave room for later ones, at first and at most.
const SET_ASIDE: usize = 16;
const MOST_SET_ASIDE: usize = 1024;

/// What only the worker knows of its batches.
pub(super) struct Sender<T> {
    /// The batch that the sink has been lent, and what it said; a panic is the outer error.
    lent: Held<T>,
    answer: Option<Result<Result<(), Failure>, String>>,
    /// Tasks that were found dead as that batch began. Reporting them first would age the others.
    dead: Vec<(Entry<T>, Ending)>,
    /// The most tasks in each of the next calls, the first last. While there are any, the batch is
    /// closed.
    cuts: Vec<usize>,
    linger_ends: Option<u64>,
    outage: Outage,
    /// The sink's last error, for tasks that are given up without a call.
    last_error: String,
    /// Whether a `retry` splits the batch, and how many calls have succeeded.
    is_isolating: bool,
    successes: u64,
    /// [`SET_ASIDE`], and one more for each `isolate_after` that no call has succeeded. A small
    /// number could fill with bad tasks, and no later one would be tried.
    set_aside: usize,
}

impl<T> Sender<T> {
    pub(super) fn new() -> Self {
        Self {
            lent: Held::new(),
            answer: None,
            dead: Vec::new(),
            cuts: Vec::new(),
            linger_ends: None,
            outage: Outage::default(),
            last_error: String::new(),
            is_isolating: false,
            successes: 0,
            set_aside: SET_ASIDE,
        }
    }

    #[inline]
    pub(super) fn linger_ends(&self) -> u64 {
        self.linger_ends.unwrap_or(NEVER)
    }

    /// Has the next `len` tasks go in two calls.
    fn halve(&mut self, len: usize) {
        self.cuts.pop();
        self.cuts.extend([len - len / 2, len / 2]);
    }

    pub(super) fn hurry(&mut self) {
        self.linger_ends = Some(0);
    }
}

impl<'e, T: 'static, H: Consumer<T>> Worker<'e, T, H> {
    fn rules(&self) -> &'e BatchRules<T> {
        self.engine
            .hooks
            .batch
            .as_ref()
            .expect("a pool with sinks has rules")
    }

    #[inline(always)]
    pub(super) fn holds_tasks(&self) -> bool {
        H::BATCHES && self.slot.work().held() > 0
    }

    /// How many more tasks the worker may gather. The rest wait in the queue.
    pub(super) fn room_in_batch(&self) -> Result<usize, Interrupt> {
        let budget = self
            .engine
            .throttle
            .as_ref()
            .map_or(Ok(usize::MAX), |throttle| throttle.budget())?;
        let (rules, held) = (self.rules(), self.slot.lock_held());
        // Tasks that fail alone are judged by later ones, so they may not keep those out.
        let set_aside = held.set_aside().min(self.sender.set_aside);
        let most = rules.most.min(budget).saturating_add(set_aside);
        Ok(held.room(most, rules.max_bytes))
    }

    /// [`Worker::cycle`] for a sink. From before it takes a task until that task is held, it has the
    /// lock or the [`scales`], so that a drain finds it. All other user code is left for afterwards.
    #[inline(always)]
    pub(super) fn gather(
        &mut self,
        place: Place,
        most: usize,
        mut pop: impl FnMut(&mut Self, Snapshot) -> Option<Entry<T>>,
    ) -> Result<usize, Interrupt> {
        let (engine, rules, slot) = (self.engine, self.rules(), self.slot);
        let weighing = rules.scales.as_ref().map(Scales::enter);
        let mut held = slot.lock_held();
        let (mut gathered, mut counted) = (0, 0);
        let (mut dead, mut panic, mut interrupt) = (None, None, None);
        while gathered < most && panic.is_none() {
            let taken = self
                .take(place, &mut pop)
                .map_err(|why| interrupt = Some(why));
            let Ok(Some(Entry { task, mut meta })) = taken else {
                break;
            };
            let is_cancelled = Job::within(&task).is_some_and(Job::is_cancelled);
            let began = match if is_cancelled {
                Err(Ending::Cancelled)
            } else {
                self.judge(&meta)
            } {
                Ok(began) => began,
                Err(ending) => {
                    dead = Some((Entry { task, meta }, ending));
                    break;
                }
            };
            let mut weighed = Ok(0);
            if let Some(scales) = &rules.scales {
                slot.work().hold(gathered - counted);
                counted = gathered;
                drop(held);
                weighed = scales.weigh(&task);
                held = slot.lock_held();
            }
            meta.bytes = weighed
                .map_err(|payload| panic = Some(payload))
                .unwrap_or(rules.max_bytes) as u64;
            if meta.receipt().is_some_and(Receipt::is_awaited) {
                self.sender.linger_ends = Some(self.sender.outage.earliest_call());
            }
            held.push(
                task,
                Note {
                    meta,
                    began,
                    set_aside: None,
                },
            );
            gathered += 1;
            if held.room(usize::MAX, rules.max_bytes) == 0 {
                break;
            }
        }
        slot.work().hold(gathered - counted);
        drop((held, weighing));
        let taken = gathered + usize::from(dead.is_some());
        (0..taken).for_each(|_| self.pass_on_wake_ups(place));
        panic.map(|payload| engine.hooks.report_panic(payload, false));
        if let Some((entry, ending)) = dead {
            let ended = self.skip(entry, &ending);
            self.count(ended);
        }
        interrupt.map_or(Ok(taken), Err)
    }

    /// Whether tasks with no options need no look as they are gathered.
    pub(super) fn gathers_in_bulk(&self) -> bool {
        self.rules().scales.is_none() && self.engine.settings.levels == 1
    }

    /// Has `pop` add a run of a feed's tasks to the batch.
    #[inline(always)]
    pub(super) fn gather_in_bulk(
        &mut self,
        pop: impl FnOnce(&mut Vec<T>) -> usize,
    ) -> Result<usize, Interrupt> {
        let mut held = self.slot.lock_held();
        let (taking, _) = self.begin_taking(Place::Feed)?;
        let gathered = pop(held.tasks_mut());
        taking.took(gathered);
        self.slot.work().hold(gathered);
        Ok(gathered)
    }

    /// The next step of a worker with a sink, or `None` if it should look for more tasks.
    pub(super) fn step_batch(&mut self) -> Result<Option<Step>, Interrupt> {
        let (rules, runtime) = (self.rules(), &self.engine.settings.runtime);
        if let Some(answer) = self.sender.answer.take() {
            self.settle(answer);
            return Ok(Some(Step::Again));
        }
        let ctl = self.engine.lifecycle.ctl().load();
        self.sender.outage.watch(ctl, runtime);
        if !self.holds_tasks() {
            (self.sender.linger_ends, self.sender.is_isolating) = (None, false);
            self.sender.cuts.clear();
            self.sender.outage.forget_batch();
            return Ok(None);
        } else if ctl.state() >= State::Stop {
            // Whoever stopped the pool holds this until it has taken the batch for its caller.
            drop(self.engine.lifecycle.lock_control());
            self.give_up_held(&Ending::Lost(Loss::Closing));
            return Ok(Some(Step::Again));
        } else if ctl.is_held() {
            return Err(Interrupt::Ctl(ctl));
        } else if self.sender.cuts.is_empty() && !self.close_batch_if_due(ctl)? {
            return Ok(None);
        } else if !self.mailbox.close() {
            // A task is already on its way to this worker.
            let is_gathered = self.run_best(1, None)? > 0;
            return Ok(Some(if is_gathered {
                Step::Again
            } else {
                self.give_way()
            }));
        }
        self.leave_idle();
        if !ctl.is_running() && self.sender.outage.is_on() && self.leave_to_store() {
            return Ok(Some(Step::Again));
        }
        match self.sender.outage.next_call(rules) {
            Some(time) if time > 0 && !runtime.has_come(time) => {
                return Ok(Some(
                    self.watch(ctl, |this| if this.holds_tasks() { time } else { 0 }),
                ));
            }
            Some(_) => self.send()?,
            None => self.give_up_held(&Ending::SinkDown(self.sender.last_error.clone())),
        }
        Ok(Some(Step::Again))
    }

    fn close_batch_if_due(&mut self, ctl: Snapshot) -> Result<bool, Interrupt> {
        let (engine, linger) = (self.engine, self.rules().linger);
        let is_flushing = engine.workers.flush_request() != self.flushed;
        // Tasks that were set aside end only once a later one has been sent.
        let is_wanted = ctl.dismisses() || is_flushing && !self.slot.lock_held().is_all_set_aside();
        if !is_wanted && self.runner.is_ready() && self.room_in_batch()? > 0 {
            let Sender {
                linger_ends,
                outage,
                ..
            } = &mut self.sender;
            // A batch that could not be sent yet may as well go on filling.
            let first = || {
                if linger.is_zero() {
                    0
                } else {
                    engine.settings.runtime.after(linger)
                }
            };
            let ends = *linger_ends.get_or_insert_with(|| first().max(outage.earliest_call()));
            let mut ready = self.ready_len();
            if !(is_flushing
                || ends == 0
                || engine.settings.runtime.has_come(ends)
                || !ctl.is_running() && ready == 0)
            {
                return Ok(false);
            }
            // It takes in the tasks that are queued by now.
            while let most @ 1.. = ready.min(self.room_in_batch()?)
                && let taken @ 1.. = self.run_sources(most)?
            {
                ready -= taken;
            }
        }
        self.sender.linger_ends = None;
        self.sender.cuts.push(usize::MAX);
        Ok(true)
    }

    /// Calls the sink with the first batch, once that has passed the rules. The answer is left for
    /// the next step, before which a driver may let time pass.
    fn send(&mut self) -> Result<(), Interrupt> {
        let (engine, rules, slot) = (self.engine, self.rules(), self.slot);
        if (engine.hooks.key.as_ref()).is_some_and(|key| self.supersede_held(key)) {
            return Ok(());
        }
        self.runner.set_up_if_missing();
        let budget = engine
            .throttle
            .as_ref()
            .map_or(Ok(usize::MAX), |throttle| throttle.budget())?;
        if engine.throttle.is_some() {
            engine.keep_worker_free(0);
        }
        let most = self
            .sender
            .cuts
            .last()
            .map_or(0, |cut| rules.most.min(*cut).min(budget));
        let mut held = slot.lock_held();
        held.sort(self.sender.successes);
        let (taking, ctl) = self.begin_taking(Place::Any)?;
        let count = held.first_batch(most, rules.max_bytes);
        if count > 0
            && engine.settings.levels > 1
            && !ctl.dismisses()
            && let Some((top, _)) = self.top()
            && let (lowest, ahead) = held.ranks(count, top)
            && top > lowest
        {
            drop((taking, held));
            return self
                .run_best(most.saturating_sub(ahead).max(1), Some(lowest))
                .map(drop);
        }
        let Sender { lent, dead, .. } = &mut self.sender;
        held.move_to(lent, count);
        if lent.has_notes() || engine.settings.purges || engine.lifecycle.closed_levels() != 0 {
            let now = engine.settings.runtime.now();
            *dead = lent.extract_map(|task, meta| engine.verdict(task, meta, now));
        }
        let throttle = engine.throttle.as_ref().filter(|_| lent.len() > 0);
        let lease = throttle.and_then(|throttle| throttle.begin(lent.len()).ok());
        if throttle.is_some() {
            lent.give_back(&mut held, lease.as_ref().map_or(0, |lease| lease.tasks));
        }
        drop(held);
        if lent.len() > 0 {
            self.sender.answer = Some(self.runner.call_sink(taking, lent.tasks()));
            if let Some((throttle, lease)) = throttle.zip(lease) {
                throttle.settle(lease, self.sender.lent.len());
            }
        } else {
            drop(taking);
            self.count_batch(0, 0);
        }
        Ok(())
    }
}

impl<T: 'static> Engine<T> {
    /// Why a held task may not begin at `now`, if it may not.
    fn verdict(&self, task: &T, meta: &Meta, now: u64) -> Option<Ending> {
        if self.lifecycle.is_level_closed(meta.priority()) || meta.is_withdrawn() {
            Some(Ending::Lost(Loss::Drained))
        } else if self.staleness.has_expired(meta, now)
            && !Job::within(task).is_some_and(Job::is_cancelled)
        {
            Some(Ending::Lost(Loss::Expired))
        } else {
            Job::within(task)
                .is_some_and(|job| !job.begin())
                .then_some(Ending::Cancelled)
        }
    }
}
