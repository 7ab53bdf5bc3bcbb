//! The arithmetic. Each step records the sentence that explains it.

use std::{num::NonZero, thread, time::Duration};

use super::{Advice, Limit, Load, Plan, PlanError, RuleOfThumb, WhenFull, queueing::Workers};

/// The longest queue that a plan recommends: a ring of this many closures is within the 4 GiB
/// that a pool allows.
const MAX_CAPACITY: u64 = 1 << 25;
/// The margin aims at this part of the allowed loss. Losses come in runs, so a pool that is
/// expected to lose exactly the limit would be over it in every other measurement.
const AIM: f64 = 0.5;

/// Sizes a pool for `load`. The [module](super) has an example.
///
/// # Errors
///
/// An input is out of range, or the load needs more workers than it allows.
pub fn plan(load: &Load) -> Result<Plan, PlanError> {
    load.validate()?;
    let mut sheet = Worksheet {
        load,
        steps: Vec::new(),
    };
    let core = sheet.core()?;
    let needed = sheet.backlog(core);
    let capacity = sheet.capacity(core, needed);
    let max = sheet.max(core, capacity);
    let (max, capacity) = sheet.margin(core, max, capacity);
    let advice = if capacity < needed {
        Advice::Reject
    } else {
        Advice::Queue
    };
    Ok(Plan {
        core: core as usize,
        max: max as usize,
        capacity: capacity as usize,
        needed,
        advice,
        loss: sheet.loss(max, capacity),
        drain: sheet.drain(core, capacity),
        memory: sheet.memory(max, capacity),
        recovery: sheet.recovery(max, capacity),
        cpus: sheet.cpus(core),
        policy: sheet.policy(advice),
        rule_of_thumb: sheet.rule_of_thumb(),
        steps: sheet.steps,
    })
}

struct Worksheet<'a> {
    load: &'a Load,
    steps: Vec<String>,
}

impl Worksheet<'_> {
    fn note(&mut self, topic: &str, text: String) {
        self.steps.push(format!("{topic}: {text}"));
    }

    /// The tasks that arrive in `time`.
    fn arrivals(&self, time: Duration) -> f64 {
        self.load.rate * time.as_secs_f64()
    }

    fn slowest(&self) -> Duration {
        self.load.slowdown.unwrap_or(self.load.service)
    }

    fn time_to_recover(&self) -> Duration {
        let longest = self.slowest().max(self.load.wait.unwrap_or_default());
        self.load.recover.unwrap_or(longest.saturating_mul(10))
    }

    fn core(&mut self) -> Result<u64, PlanError> {
        let Load {
            rate,
            service,
            max_workers,
            ..
        } = *self.load;
        let core = ceil(self.arrivals(service)).max(1);
        let sum = format!("{rate}/s × {service:?} needs {core} workers");
        if core > max_workers as u64 {
            return Err(PlanError(format!(
                "{sum}, and at most {max_workers} are allowed: \
                 split the load over several pools or shorten the task"
            )));
        }
        self.note("Core", sum);
        Ok(core)
    }

    /// The slots that the worse of the two disturbances fills.
    fn backlog(&mut self, core: u64) -> u64 {
        let Load {
            rate,
            service,
            wait,
            slowdown,
            ..
        } = *self.load;
        let mut needed = 0;
        if let Some(wait) = wait.or(slowdown.is_none().then_some(service)) {
            needed = ceil(self.arrivals(wait));
            self.note("Hiccup", format!("{rate}/s × {wait:?} = {needed} slots"));
        }
        if let Some(slow) = slowdown {
            let slots = ceil(self.arrivals(slow)).saturating_sub(core);
            self.note(
                "Slowdown",
                format!("{rate}/s × {slow:?} − {core} workers = {slots} slots"),
            );
            needed = needed.max(slots);
        }
        needed
    }

    fn capacity(&mut self, core: u64, needed: u64) -> u64 {
        let wanted = match needed {
            0 => 0,
            _ => needed.checked_next_power_of_two().unwrap_or(u64::MAX),
        };
        let (room, bound) = self.room(core);
        let (capacity, how) = if wanted <= room {
            (wanted, format!("{needed} rounded up to a power of two is"))
        } else if needed <= room {
            (
                needed,
                format!("{bound} allows {room} slots, too few to round up, so"),
            )
        } else {
            let power = room.checked_ilog2().map_or(0, |log| 1 << log);
            (
                power,
                format!("{bound} allows only {room} of the {needed} slots; rounded down,"),
            )
        };
        self.note("Capacity", format!("{how} {capacity}"));
        capacity
    }

    /// The most slots that the limits allow, and the limit that decides it.
    fn room(&self, core: u64) -> (u64, &'static str) {
        let by_time = self.load.timeout.map(|timeout| {
            let slots = timeout.as_nanos() * u128::from(core) / self.slowest().as_nanos();
            (slots.try_into().unwrap_or(u64::MAX), "the timeout")
        });
        // One task's worth is kept for a worker above core, without which nothing recovers.
        let by_memory = self
            .tasks_in_memory()
            .map(|n| (n.saturating_sub(core + 1), "the memory limit"));
        [by_time, by_memory]
            .into_iter()
            .flatten()
            .fold((MAX_CAPACITY, "the size of a ring"), Ord::min)
    }

    fn tasks_in_memory(&self) -> Option<u64> {
        self.load.memory_limit.checked_div(self.load.task_memory?)
    }

    /// The most workers that the limits allow beside `capacity` slots.
    fn most_workers(&self, capacity: u64) -> u64 {
        let in_memory = self.tasks_in_memory().unwrap_or(u64::MAX);
        (self.load.max_workers as u64).min(in_memory.saturating_sub(capacity))
    }

    fn max(&mut self, core: u64, capacity: u64) -> u64 {
        let (service, within) = (self.load.service, self.time_to_recover());
        let busy = self.arrivals(service);
        let spare = capacity as f64 * service.div_duration_f64(within);
        // However long it may take, a backlog clears only with more workers than the load uses.
        let fewest = if capacity > 0 { floor(busy) + 1 } else { core };
        let wanted = ceil(busy + spare).max(fewest);
        let max = wanted.min(self.most_workers(capacity)).max(core);
        let held = if max < wanted {
            format!(", held to {max} by the limits")
        } else {
            String::new()
        };
        self.note(
            "Max",
            format!(
                "{} busy + {capacity} slots × {service:?} ÷ {within:?} to recover \
                 needs {wanted} workers{held}",
                decimal(busy)
            ),
        );
        max
    }

    /// Raises `max` and `capacity` until random arrivals seldom find the pool full.
    ///
    /// Workers come first: one above core exists only while it is needed, and shortens the waits
    /// that more slots would lengthen. Neither is raised past a limit.
    fn margin(&mut self, core: u64, max: u64, capacity: u64) -> (u64, u64) {
        let service = self.load.service;
        let (busy, aim) = (self.arrivals(service), self.load.max_loss * AIM);
        let mut workers = Workers::new(busy, max);
        let before = workers.loss(capacity);
        while workers.loss(capacity) > aim && workers.count() < self.most_workers(capacity) {
            workers = workers.one_more();
        }
        let count = workers.count();

        let spare = count as f64 - snap(busy);
        let recoverable = floor(spare * self.time_to_recover().div_duration_f64(service));
        let in_memory = self.tasks_in_memory().unwrap_or(u64::MAX);
        let room = self.room(core).0.min(in_memory.saturating_sub(count));
        let slots = workers.slots_for(aim, capacity, room.min(recoverable));

        let remedy = match (
            workers.loss(slots) <= aim,
            (count, slots) == (max, capacity),
        ) {
            (true, true) => ", so none is needed".to_owned(),
            (false, true) => ", and the limits allow no more".to_owned(),
            (true, false) => format!(
                "; {}, half the limit, needs {count} workers and {slots} slots",
                percent(aim)
            ),
            (false, false) => format!("; the limits allow {count} workers and {slots} slots"),
        };
        self.note(
            "Margin",
            format!(
                "{} of random arrivals find {max} workers and {capacity} slots full{remedy}",
                percent(before)
            ),
        );
        (count, slots)
    }

    fn loss(&mut self, max: u64, capacity: u64) -> Limit<f64> {
        let busy = self.arrivals(self.load.service);
        let loss = Limit {
            value: Workers::new(busy, max).loss(capacity),
            limit: Some(self.load.max_loss),
        };
        self.note(
            "Loss",
            format!(
                "{} busy in an M/M/{max}/{} queue = {}, {} the {} allowed",
                decimal(busy),
                max + capacity,
                percent(loss.value),
                verdict(&loss),
                percent(self.load.max_loss)
            ),
        );
        loss
    }

    fn drain(&mut self, core: u64, capacity: u64) -> Limit<Duration> {
        let slowest = self.slowest();
        let value = slowest.saturating_mul(capacity as u32) / core as u32;
        let drain = Limit {
            value,
            limit: self.load.timeout,
        };
        let against = match drain.limit {
            Some(timeout) if slowest > timeout => format!(
                "within the {timeout:?} timeout, though a task that takes {slowest:?} misses it anyway"
            ),
            Some(timeout) => format!("{} the {timeout:?} timeout", verdict(&drain)),
            None => "and no timeout was given".to_owned(),
        };
        self.note(
            "Drain time",
            format!(
                "{capacity} slots × {slowest:?} ÷ {core} workers = {}, {against}",
                rounded(value)
            ),
        );
        drain
    }

    fn memory(&mut self, max: u64, capacity: u64) -> Option<Limit<u64>> {
        let Some(each) = self.load.task_memory else {
            self.note(
                "Memory",
                "not checked, as the memory for a task was not given".to_owned(),
            );
            return None;
        };
        let (value, limit) = (each.saturating_mul(capacity + max), self.load.memory_limit);
        let memory = Limit {
            value,
            limit: Some(limit),
        };
        self.note(
            "Memory",
            format!(
                "({capacity} slots + {max} workers) × {} = {}, {} the limit of {}",
                bytes(each),
                bytes(value),
                verdict(&memory),
                bytes(limit)
            ),
        );
        Some(memory)
    }

    fn recovery(&mut self, max: u64, capacity: u64) -> Limit<Duration> {
        let Load { rate, service, .. } = *self.load;
        let within = self.time_to_recover();
        let spare = (max as f64 - snap(self.arrivals(service))) / service.as_secs_f64();
        let value = match capacity {
            0 => Duration::ZERO,
            _ => Duration::try_from_secs_f64(capacity as f64 / spare).unwrap_or(Duration::MAX),
        };
        // `max` was chosen to meet the limit exactly, so a rounding error must not break it.
        let value = if snap(value.div_duration_f64(within)) == 1.0 {
            within
        } else {
            value
        };
        let recovery = Limit {
            value,
            limit: Some(within),
        };
        let time = if value == Duration::MAX {
            "never".to_owned()
        } else {
            rounded(value)
        };
        self.note(
            "Recovery",
            format!(
                "{capacity} slots ÷ ({max} workers ÷ {service:?} − {rate}/s) = {time}, \
                 {} the {within:?} allowed",
                verdict(&recovery)
            ),
        );
        recovery
    }

    fn cpus(&mut self, core: u64) -> Option<Limit<f64>> {
        let (rate, compute) = (self.load.rate, self.load.compute?);
        let cpus = Limit {
            value: snap(self.arrivals(compute)),
            limit: Some(self.machine_cpus() as f64),
        };
        let used = format!(
            "at {rate}/s × {compute:?} the load computes on {} CPUs",
            ceil(cpus.value * 100.0) as f64 / 100.0
        );
        if let Some(given) = self.load.cpus {
            self.note(
                "CPUs",
                format!("{used}, {} the {given} given", verdict(&cpus)),
            );
            return Some(cpus);
        }
        // The pool may be meant for another machine, so this one's CPUs are no limit.
        if !cpus.holds() {
            let here = self.machine_cpus();
            self.note(
                "Warning",
                format!("{used}; {core} workers on this machine's {here} fall behind"),
            );
        }
        None
    }

    fn machine_cpus(&self) -> usize {
        let here = || thread::available_parallelism().map_or(1, NonZero::get);
        self.load.cpus.unwrap_or_else(here)
    }

    fn policy(&mut self, advice: Advice) -> WhenFull {
        let (policy, why) = match (advice, self.load.timeout) {
            (Advice::Reject, _) => (
                WhenFull::Abort,
                "reject rather than queue, as the backlog would break a limit",
            ),
            (Advice::Queue, Some(_)) => (
                WhenFull::Abort,
                "queue; past that, fail fast, since the caller has a timeout",
            ),
            (Advice::Queue, None) if self.load.callers_may_block => (
                WhenFull::CallerRuns,
                "queue; past that, run in the caller, which slows it down",
            ),
            (Advice::Queue, None) => (
                WhenFull::Abort,
                "queue; past that, hand the task back, since its caller may not block",
            ),
        };
        self.note("Advice", why.to_owned());
        policy
    }

    fn rule_of_thumb(&mut self) -> RuleOfThumb {
        let (service, cpus) = (self.load.service, self.machine_cpus());
        let compute = self.load.compute.unwrap_or(service);
        let core = ceil(cpus as f64 * service.div_duration_f64(compute));
        let core = usize::try_from(core).unwrap_or(usize::MAX);
        let (max, capacity) = (core.saturating_mul(4), core.saturating_mul(2));
        let assumed = if self.load.compute.is_none() {
            " (no compute time was given)"
        } else {
            ""
        };
        self.note(
            "Rule of thumb",
            format!(
                "core = {cpus} CPUs × (1 + {:?} wait ÷ {compute:?} compute) = {core}, \
                 capacity {capacity}, max {max}{assumed}",
                service - compute
            ),
        );
        RuleOfThumb {
            core,
            max,
            capacity,
        }
    }
}

fn verdict<T: PartialOrd>(limit: &Limit<T>) -> &'static str {
    if limit.holds() { "within" } else { "OVER" }
}

/// Removes the error of binary fractions, by which 100 × 0.07 would round up to 8.
fn snap(x: f64) -> f64 {
    if (x - x.round()).abs() <= x * 1e-12 {
        x.round()
    } else {
        x
    }
}

fn ceil(x: f64) -> u64 {
    snap(x).ceil() as u64
}

fn floor(x: f64) -> u64 {
    snap(x).floor() as u64
}

fn decimal(x: f64) -> f64 {
    (x * 100.0).round() / 100.0
}

/// `share` as a percentage, to three significant digits.
fn percent(share: f64) -> String {
    if share < 1e-12 {
        return "about 0%".to_owned();
    }
    let scale = 10_f64.powi(2 - (share * 100.0).log10().floor() as i32);
    format!("{}%", (share * 100.0 * scale).round() / scale)
}

/// `time` to one decimal of its unit.
fn rounded(time: Duration) -> String {
    format!("{time:.1?}").replace(".0", "")
}

fn bytes(n: u64) -> String {
    let power = (n.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!(
        "{} {unit}",
        decimal(n as f64 / (1u64 << (10 * power)) as f64)
    )
}
