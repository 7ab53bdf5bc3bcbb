//! Gathering a pool's figures from its parts.

use std::sync::atomic::Ordering::Relaxed;

use super::Event;
use super::counters::Work;
use super::latency::Latency;
use super::stats::{Figure, Losses, Rejections, Saturation, Stats, WorkerStats};
use crate::engine::Engine;
use crate::engine::queue::{Limits, Queue};
use crate::engine::throttle::Throttle;
use crate::task::{Loss, Reason};

impl<T> Engine<T> {
    pub(crate) fn stats(&self) -> Stats {
        let Self {
            settings,
            ledger,
            workers,
            ..
        } = self;
        let (ctl, gate) = (self.lifecycle.ctl().load(), self.lifecycle.gate());
        let limits = self.queue.limits();
        let throttle = self.throttle.as_ref().map(Throttle::figures);
        let discards = Loss::ALL.map(|loss| ledger.sum(|stripe| &stripe.discards[loss as usize]));
        let evicted = gate.sum(|counts| counts.evicted.get());
        // Counts are read from a task's end back to its start, so that a reader seldom sees one
        // ended and not yet accepted.
        let mut stats = Stats {
            completed: workers.sum(Work::completed),
            panicked: ledger.events(Event::Panicked),
            failed: ledger.events(Event::Failed),
            cancelled: ledger.events(Event::Cancelled),
            expired: ledger.events(Event::Expired),
            shed: ledger.events(Event::Shed),
            abandoned: ledger.events(Event::Abandoned),
            drained: ledger.events(Event::Drained),
            evicted: ledger.events(Event::Evicted),
            superseded: gate.sum(|counts| counts.superseded.get()),
            losses: Losses(std::array::from_fn(|loss| {
                discards[loss] + ledger.sum(|stripe| &stripe.losses[loss])
            })),
            ..Stats::default()
        };
        for slot in workers.slots() {
            let held = slot.work().held();
            stats.running += held;
            stats.sinks_down += usize::from(held > 0 && slot.work().is_sink_down.load(Relaxed));
            match (slot.work().is_busy(), slot.mailbox().is_full()) {
                (false, false) => {}
                (false, true) if ctl.is_paused() || throttle.is_some() => stats.queued += 1,
                _ => stats.running += 1,
            }
        }
        let feeds = self.feeds.totals();
        stats = Stats {
            queued: stats.queued + self.queue.len() + feeds.queued,
            queued_bytes: limits.map_or(0, |limits| limits.used().bytes as usize),
            feed_queued: feeds.queued,
            deferred_lost: ledger.events(Event::DeferredLost),
            replayed: gate.sum(|counts| counts.replayed.get())
                + ledger.events(Event::Recalled)
                + ledger.events(Event::Retried),
            accepted: gate.sum(|counts| counts.accepted.get()) + feeds.accepted,
            rejections: Rejections(Reason::ALL.map(|reason| ledger.rejections(reason))),
            ran_in_caller: ledger.events(Event::RanInCaller),
            discarded: discards.iter().sum(),
            forwarded: ledger.events(Event::Forwarded),
            deferred: self.lifecycle.deferrals().sum(|deferred| deferred.get()),
            saturated: gate.sum(|c| c.saturated.get()) + ledger.events(Event::SaturatedElsewhere),
            hook_panics: self.hooks.panics(),
            last_saturation: ledger.last_saturation().map(|(at, queued)| Saturation {
                at: settings.runtime.instant_of(at),
                queued,
            }),
            workers: ctl.workers(),
            largest_workers: workers.largest(),
            core: ctl.core(),
            max: ctl.max(),
            capacity: match settings.feeds_only {
                true => Some(0),
                false => (settings.capacity).map(|first| limits.map_or(first, Limits::capacity)),
            },
            max_capacity: settings.max_capacity,
            feed_capacity: feeds.capacity,
            max_bytes: settings.max_bytes,
            max_wait: settings.max_wait.map(|_| self.staleness.max_wait()),
            rate_limit: throttle.map(|(limit, _)| limit),
            throttled: throttle.map(|(_, time)| time).unwrap_or_default(),
            closed_levels: self.lifecycle.closed_levels(),
            paused: ctl.is_paused() && ctl.is_running(),
            ..stats
        };
        stats.losses.0[Loss::Evicted as usize] += evicted;
        stats.losses.0[Loss::Superseded as usize] += stats.superseded;
        stats.evicted += evicted + stats.superseded;
        stats.superseded += ledger.sum(|stripe| &stripe.losses[Loss::Superseded as usize]);
        stats.rejected = stats.rejections.0.iter().sum();
        stats.submitted = stats.accepted
            + stats.rejected
            + stats.ran_in_caller
            + stats.discarded
            + stats.forwarded
            + stats.deferred;
        stats
    }

    pub(crate) fn latency(&self) -> Latency {
        Latency::merge(self.workers.slots().filter_map(|slot| slot.latency()))
    }

    pub(crate) fn workers(&self) -> Vec<WorkerStats> {
        let is_paused = self.lifecycle.ctl().load().is_paused();
        let slots = self.workers.slots();
        let live = slots.filter(|slot| !slot.mailbox().is_vacant());
        live.map(|slot| {
            let (busy, started) = (slot.work().is_busy(), slot.work().begun());
            let (other_calls, in_other_call) = slot.work().other_calls();
            let mailbox = slot.mailbox();
            let is_sending = || slot.work().held() > 0 && !mailbox.looks_idle();
            let occupied = busy || !is_paused && (mailbox.is_full() || is_sending());
            WorkerStats {
                index: slot.index(),
                started,
                busy,
                occupied,
                calls: started + other_calls,
                in_call: busy || in_other_call,
            }
        })
        .collect()
    }

    pub(crate) fn figures(&self) -> Vec<Figure> {
        let mut figures = Vec::new();
        if let Some(policy) = self.lifecycle.policy() {
            policy.report(&mut figures);
        }
        figures
    }
}
