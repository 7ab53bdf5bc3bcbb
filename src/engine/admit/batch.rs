//! Admitting many tasks with one pass through the gate.

use std::collections::VecDeque;

use super::blank;
use crate::engine::Engine;
use crate::engine::queue::{Aside, Queue, dispatch};
use crate::sys::sync::spin_for;

/// The most tasks to a pass, which a shutdown, a flush and a sleeping worker all wait for.
pub(crate) const LONGEST_PASS: usize = 1024;

impl<T> Engine<T> {
    /// Queues up to `most` tasks from the front, for as long as a plain push admits them, and says
    /// how many. The next task needs [`Engine::offer`].
    pub(crate) fn offer_many(&self, tasks: &mut VecDeque<T>, most: usize) -> usize {
        let Self {
            settings, hooks, ..
        } = self;
        // These need a look at each task, and may run user code, which the gate cannot allow.
        let inspects = hooks.weigh.is_some() || hooks.key.is_some() || settings.spans;
        if inspects || settings.feeds_only || self.is_own_job() {
            return 0;
        }
        dispatch!(&self.queue, queue => self.push_many(queue, tasks, most))
    }

    #[inline(always)]
    fn push_many<Q: Queue<T>>(&self, queue: &Q, tasks: &mut VecDeque<T>, most: usize) -> usize {
        let stamps = !Q::BARE && self.settings.stamps_all();
        let now = stamps.then(|| self.settings.runtime.rough_now());
        let permit = self.lifecycle.gate().enter();
        let ctl = self.lifecycle.ctl().load();
        if !ctl.is_ready() {
            return 0;
        }
        let mut pushed = 0;
        while pushed < most
            && let Some(task) = tasks.pop_front()
        {
            let mut meta = blank();
            if !Q::BARE {
                meta.ready = now.unwrap_or(meta.ready);
                self.sample(&permit, &mut meta);
            }
            if let Err(task) = queue.push(task, &mut meta, Aside::NONE) {
                tasks.push_front(task);
                break;
            }
            permit.accepted.bump();
            pushed += 1;
            if Q::RING && permit.may_be_near_full() {
                break;
            }
        }
        // Pace here. Left to `offer`, the next task would find a slot that a worker has freed
        // meanwhile, so the submitter would never see a full queue there and spin.
        let has_caught_up =
            pushed < most && !(Q::RING && pushed > 0) && permit.ends_long_run() && !ctl.can_grow();
        let spin = has_caught_up.then(|| self.end_run(&permit));
        drop(permit);
        self.wake_workers(pushed);
        spin_for(spin.unwrap_or_default());
        pushed
    }
}
