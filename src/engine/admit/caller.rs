//! A task that its submitter runs. It passes the rules that a worker's tasks do.

use std::cell::Cell;

use crate::engine::Engine;
use crate::engine::ledger::Event;
use crate::engine::queue::Meta;
use crate::sys::sync::thread_local;
use crate::task::{Admission, Loss, Options};

/// How many such tasks may be nested on one thread.
const DEEPEST: usize = 64;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

struct Nested(usize);

impl Drop for Nested {
    #[inline]
    fn drop(&mut self) {
        DEPTH.with(|depth| depth.set(self.0));
    }
}

impl<T> Engine<T> {
    /// Has `answer` end the task with a stand-in. No work begins, so a pause or the rate limit
    /// does not keep it back.
    pub(crate) fn answer_in_caller(&self, task: T, answer: impl FnOnce(T)) {
        self.ledger.count(Event::RanInCaller);
        answer(task);
    }

    /// Runs the task or finds it expired. It comes back if it may not begin now.
    #[inline]
    pub(crate) fn run_in_caller(
        &self,
        task: T,
        options: &Options,
        run: impl FnOnce(T),
    ) -> Result<Admission, T> {
        let outer = Nested(DEPTH.with(|depth| depth.replace(depth.get() + 1)));
        let is_held =
            self.lifecycle.ctl().load().is_paused() || self.check_level(options.priority).is_err();
        // A worker may have an older task of its key, which would then end after this one.
        let has_key = || self.key_of(&task) != Ok(Meta::NO_KEY);
        if is_held || outer.0 >= DEEPEST || has_key() {
            return Err(task);
        }
        if options
            .at
            .is_some_and(|at| at > self.settings.runtime.instant())
        {
            return Err(task);
        } else if self.has_expired(options) {
            self.discard(task, Loss::Expired);
            return Ok(Admission::Discarded);
        }
        let throttle = self.throttle.as_ref();
        let Ok(lease) = throttle.map(|throttle| throttle.begin(1)).transpose() else {
            return Err(task);
        };
        self.ledger.count(Event::RanInCaller);
        self.lifecycle.host.enter(false, || run(task));
        if let Some((throttle, lease)) = throttle.zip(lease) {
            throttle.settle(lease, 1);
        }
        Ok(Admission::RanInCaller)
    }
}
