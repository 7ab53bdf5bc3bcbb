//! What becomes of a batch's tasks once the sink has answered.

use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::held::{Held, Note};
use super::outage::Outage;
use super::{MOST_SET_ASIDE, SET_ASIDE};
use crate::engine::Engine;
use crate::engine::ledger::{Event, Fate};
use crate::engine::lifecycle::ctl::State;
use crate::engine::queue::{Entry, Meta};
use crate::engine::settings::AfterPanic;
use crate::engine::worker::{Consumer, Worker};
use crate::sys::time::NEVER;
use crate::task::{Blame, Ending, Failure, Loss, Options, Receipt};

/// What the answer means for one task.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Written,
    Retry,
    Bad,
}

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    pub(super) fn settle(&mut self, answer: Result<Result<(), Failure>, String>) {
        let (engine, len) = (self.engine, self.sender.lent.len());
        let stops = engine.settings.after_panic == AfterPanic::Stop;
        if !matches!(
            answer,
            Ok(Err(Failure {
                blame: Blame::Sink(_) | Blame::Each(..),
                ..
            }))
        ) {
            self.note_sink_up();
        }
        let failure = match answer {
            Ok(Ok(())) => return self.end_batch(|_| Mark::Written, &Ending::Completed, None),
            Err(message) if stops && len > 1 => {
                return self.end_batch(|_| Mark::Bad, &Ending::BatchPanicked(message), None);
            }
            Err(_)
            | Ok(Err(Failure {
                blame: Blame::Data, ..
            })) if len > 1 => return self.split(),
            Err(message) => return self.end_batch(|_| Mark::Bad, &Ending::Panicked(message), None),
            Ok(Err(failure)) => failure,
        };
        if let Some(hook) = &engine.hooks.on_sink_failure {
            engine.hooks.call(|| hook(&failure));
        }
        let bad = Ending::Undeliverable(failure.text.clone());
        self.sender.last_error = failure.text;
        let (marks, wait) = match failure.blame {
            Blame::Data => return self.end_batch(|_| Mark::Bad, &bad, None),
            Blame::Sink(wait) => return self.end_batch(|_| Mark::Retry, &bad, Some(wait)),
            Blame::Each(retry, permanent) => (engine.mark(len, &retry, &permanent), Duration::ZERO),
        };
        if marks.iter().any(|&mark| mark != Mark::Retry) {
            self.note_sink_up();
        }
        self.end_batch(
            |index| marks[index],
            &bad,
            marks.contains(&Mark::Retry).then_some(wait),
        );
    }

    fn note_sink_up(&mut self) {
        self.sender.outage = Outage::default();
        self.slot.work().is_sink_down.store(false, Relaxed);
    }

    /// Puts the batch back, as two.
    fn split(&mut self) {
        self.sender.halve(self.sender.lent.len());
        self.sender.lent.give_back(&mut self.slot.lock_held(), 0);
        self.count_batch(0, 0);
    }

    /// Ends each task of the batch as it is marked, a bad one as `bad`, or has it wait again. `wait`
    /// is there if the sink is at fault for any.
    fn end_batch(&mut self, mark: impl Fn(usize) -> Mark, bad: &Ending, wait: Option<Duration>) {
        let (engine, rules, len) = (self.engine, self.rules(), self.sender.lent.len());
        let (clock, ctl) = (&engine.settings.runtime, engine.lifecycle.ctl().load());
        let sender = &mut self.sender;
        if *bad == Ending::Completed && !sender.lent.has_notes() && !std::mem::needs_drop::<T>() {
            sender.lent.tasks_mut().clear();
            sender.successes += 1;
            sender.cuts.pop();
            return self.count_batch(len, len);
        }
        if let Some(wait) = wait {
            sender.outage.is_stored = sender.lent.is_all_stored();
            sender.outage.note_failure(rules, clock, wait);
            sender.outage.watch(ctl, clock);
            self.slot.work().is_sink_down.store(true, Relaxed);
        }
        // A sink that names a time is busy, and has nothing against the data.
        let may_isolate = wait == Some(Duration::ZERO) && mark(0) == Mark::Retry;
        if let Some(span) = rules.isolate_after.filter(|_| may_isolate) {
            let spans = sender.outage.spans(span, clock);
            sender.is_isolating |= spans > 0;
            sender.set_aside = SET_ASIDE + spans.min(MOST_SET_ASIDE - SET_ASIDE);
        }
        let isolates = may_isolate && sender.is_isolating;
        let may_retry = sender.outage.may_retry(rules, clock) && ctl.state() < State::Stop;
        let (down, now) = (Ending::SinkDown(sender.last_error.clone()), clock.now());
        let (mut again, mut written) = (Held::new(), 0);
        for (index, (task, mut note)) in sender.lent.drain().enumerate() {
            // It failed alone, a later call succeeded, and now it has failed again.
            let is_convicted = isolates
                && note
                    .set_aside
                    .is_some_and(|successes| successes < sender.successes);
            let (ending, may_retry) = match mark(index) {
                Mark::Retry if !is_convicted => (&down, may_retry),
                Mark::Retry | Mark::Bad => (bad, false),
                Mark::Written => {
                    if let Some(latency) = self.slot.latency().filter(|_| note.began != NEVER) {
                        latency.record_run(now.saturating_sub(note.began));
                    }
                    _ = engine.hooks.end(
                        Entry {
                            task,
                            meta: note.meta,
                        },
                        &Ending::Completed,
                    );
                    written += 1;
                    continue;
                }
            };
            if let Some(Entry { task, mut meta }) = engine.fail(
                Entry {
                    task,
                    meta: note.meta,
                },
                ending,
                may_retry,
            ) {
                if isolates && len == 1 && note.set_aside.replace(sender.successes).is_none() {
                    meta.receipt_mut()
                        .into_iter()
                        .for_each(Receipt::note_set_aside);
                }
                again.push(task, Note { meta, ..note });
            }
        }
        sender.successes += u64::from(written > 0);
        sender.outage.is_stored = again.is_all_stored();
        let ended = len - again.len();
        match again.len() {
            0 => {
                sender.cuts.pop();
                sender.outage.forget_batch();
            }
            1 if isolates && len == 1 => {
                sender.cuts.pop();
                self.slot.lock_held().extend(again.drain());
            }
            left => {
                if isolates && left > 1 {
                    sender.halve(left);
                }
                again.give_back(&mut self.slot.lock_held(), 0);
            }
        }
        self.count_batch(written, ended);
    }

    /// Ends every held task without calling the sink, but for stored ones that it may take later.
    pub(super) fn give_up_held(&mut self, ending: &Ending) {
        let is_down = matches!(ending, Ending::SinkDown(_));
        let held = (self.slot.lock_held()).extract(|meta| !(is_down && meta.is_stored()));
        let ended = held.len();
        for entry in held {
            match ending {
                Ending::Lost(why) => self.engine.lose(entry, *why),
                _ => _ = self.engine.fail(entry, ending, false),
            }
        }
        self.sender.outage.is_stored = true;
        self.count_batch(0, ended);
    }

    /// For a pool that is closing while its sink is down. The tasks that a store has, or takes now,
    /// wait there for the next start. It says whether there were any.
    pub(super) fn leave_to_store(&mut self) -> bool {
        let engine = self.engine;
        if !engine.hooks.has_store() {
            return false;
        }
        let mut held = std::mem::replace(&mut *self.slot.lock_held(), Held::new());
        let (down, len) = (Ending::SinkDown(self.sender.last_error.clone()), held.len());
        let mut left = Held::new();
        for (task, note) in held.drain() {
            let entry = Entry {
                task,
                meta: note.meta,
            };
            if entry.meta.is_stored() {
                engine.lose(entry, Loss::Closing);
            } else if let Some(Entry { task, meta }) = engine.offer_to_policy(entry, &down) {
                left.push(task, Note { meta, ..note });
            }
        }
        let ended = len - left.len();
        left.give_back(&mut self.slot.lock_held(), 0);
        self.count_batch(0, ended);
        ended > 0
    }

    /// Reports the dead, and counts `ended` tasks out of the batch as its last step. Whoever sees
    /// the counts then finds the tasks reported.
    pub(super) fn count_batch(&mut self, written: usize, mut ended: usize) {
        let engine = self.engine;
        for (entry, ending) in std::mem::take(&mut self.sender.dead) {
            engine.ledger.count_fate(engine.hooks.end(entry, &ending));
            ended += 1;
        }
        let request = engine.workers.flush_request();
        self.count_late(self.slot.work().held() == ended, |this| {
            this.slot.work().delivered.add(written as u64);
            this.slot.work().release(ended);
        });
        self.acknowledge(request);
    }
}

impl<T> Engine<T> {
    /// What a partial failure says of each task.
    fn mark(&self, len: usize, retry: &[usize], permanent: &[usize]) -> Vec<Mark> {
        if let Some(index) = retry.iter().chain(permanent).find(|&&index| index >= len) {
            let problem = format!(
                "`Failure::partial` has the index {index}, out of range for a batch of {len}"
            );
            self.hooks.report_panic(Box::new(problem), false);
            return vec![Mark::Retry; len];
        }
        let mut marks = vec![Mark::Written; len];
        permanent.iter().for_each(|&index| marks[index] = Mark::Bad);
        retry.iter().for_each(|&index| marks[index] = Mark::Retry);
        marks
    }

    /// Counts a task's failure. The task is returned if it is to be tried again, which a stored one
    /// is whenever the sink was down. Else the policy keeps it, or it ends.
    fn fail(&self, mut entry: Entry<T>, ending: &Ending, may_retry: bool) -> Option<Entry<T>> {
        let retries = match entry.meta.is_stored() {
            true => matches!(ending, Ending::SinkDown(_)),
            false => may_retry && !entry.meta.is_retained(),
        };
        // In a store it would go behind later tasks.
        if !(retries && self.hooks.has_store()) {
            entry = self.offer_to_policy(entry, ending)?;
        }
        if !retries {
            self.ledger.count_fate(self.hooks.end(entry, ending));
            return None;
        }
        entry
            .meta
            .receipt_mut()
            .into_iter()
            .for_each(Receipt::note_retry);
        self.ledger.count(Event::Retried);
        self.ledger.count_fate(Fate::of(ending, None));
        Some(entry)
    }

    /// Returns a task that has failed, unless the policy keeps it or it ends here. That is counted.
    fn offer_to_policy(&self, mut entry: Entry<T>, ending: &Ending) -> Option<Entry<T>> {
        // In a store a periodic task would go stale, and those of later periods would join it.
        if entry.meta.is_periodic() && self.hooks.has_store() {
            self.ledger.count_fate(self.hooks.end(entry, ending));
            return None;
        }
        // One with a receipt has come from the policy, which expects to hear of it only once.
        let rules = (self.hooks.batch.as_ref()).filter(|_| entry.meta.receipt().is_none());
        let Some(policy) = (rules.and_then(|rules| rules.policy.get())).and_then(Weak::upgrade)
        else {
            return Some(entry);
        };
        let (task, options) = (entry.task, self.options_of(&entry.meta));
        // The pool's handles may have gone meanwhile, which leaves this thread to drop the policy.
        match (self.hooks).contain(move || policy.on_failure(task, options, ending)) {
            Ok(Err(task)) => {
                entry.task = task;
                return Some(entry);
            }
            Ok(Ok(())) => self.workers.note_return(),
            // The panic has dropped the task, so only `on_panic` and the ledger can tell.
            Err(_) => _ = self.ledger.count(Event::DeferredLost),
        }
        self.ledger.count_fate(Fate::of(ending, None));
        None
    }

    fn options_of(&self, meta: &Meta) -> Options {
        let instant = |time| (time != NEVER).then(|| self.settings.runtime.instant_of(time));
        Options {
            priority: meta.priority(),
            deadline: instant(meta.deadline),
            submitted: instant(meta.ready).filter(|_| self.settings.stamps_all()),
            at: None,
        }
    }
}
