//! What a trial measures. Each measure is compiled for each contender, so that no timed loop makes
//! an indirect call of the harness's own.

use std::hint::black_box;
use std::marker::PhantomData;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::time::{ClockId, clock_gettime};

use crate::contenders::{CAPACITY, Sender};
use crate::floods::Flood;
use crate::tasks::{self, Hold, Holdable, MAX_SAMPLES, Sent, Stamp, Task, Words};
use crate::threads::{Threads, alone};
use crate::{clock, machine, stats};

pub trait Measure: Copy + 'static {
    type Task: Task;
    type Output;

    fn threads(self) -> Threads {
        Threads::PAIR
    }

    /// Measures a contender that has just started, for about `span`. Each producer has a sender.
    fn run(self, senders: Vec<impl Sender<Self::Task>>, span: Duration) -> Result<Self::Output>;

    /// The same, with a clone of `sender` for each producer.
    fn run_shared(
        self,
        sender: impl Sender<Self::Task> + Clone,
        span: Duration,
    ) -> Result<Self::Output> {
        self.run(vec![sender; self.threads().producers], span)
    }
}

/// Millions of tasks a second, from the first submit until the last task has run.
#[derive(Clone, Copy)]
pub struct Throughput<T, F> {
    threads: Threads,
    types: PhantomData<(T, F)>,
}

impl<T: Task, F: Flood> Throughput<T, F> {
    pub fn new(threads: Threads) -> Self {
        let types = PhantomData;
        Self { threads, types }
    }

    /// Sends for `span`, or until the workers have that much to do.
    fn flood(self, sender: &mut impl Sender<T>, span: Duration) -> Sent {
        const BETWEEN_CLOCK_READS: u64 = 1024;
        let Threads { producers, workers } = self.threads;
        let work = clock::nanos(span) * workers.min(machine::cpus().len()) as u64;
        let enough = (work / producers as u64).checked_div(T::WORK);
        let end = clock::now() + clock::nanos(span);
        let mut sent = Sent::default();
        loop {
            let values = sent.count..sent.count + BETWEEN_CLOCK_READS;
            F::send(sender, values.clone());
            values.for_each(|value| sent.note(value));
            if clock::now() >= end || enough.is_some_and(|count| sent.count >= count) {
                return sent;
            }
        }
    }
}

impl<T: Task, F: Flood> Measure for Throughput<T, F> {
    type Task = T;
    type Output = f64;

    fn threads(self) -> Threads {
        self.threads
    }

    fn run(self, senders: Vec<impl Sender<T>>, span: Duration) -> Result<f64> {
        let all_here = Barrier::new(self.threads.producers);
        let total = Mutex::new(Sent::default());
        let total = || total.lock().expect("a producer panicked");
        let trials = self.threads.produce(senders, |mut sender| {
            let mut phase = |span| {
                all_here.wait();
                let start = clock::now();
                let sent = self.flood(&mut sender, span);
                total().absorb(sent);
                all_here.wait();
                let all = *total();
                all.settle().map(|()| (sent.count, start, clock::now()))
            };
            phase(span / 10)?;
            phase(span)
        })?;
        // The first producer to start and the first to see the end bound the trial.
        let (count, start, end) = trials
            .into_iter()
            .fold((0, u64::MAX, u64::MAX), |all, (count, start, end)| {
                (all.0 + count, all.1.min(start), all.2.min(end))
            });
        Ok(count as f64 * 1e3 / (end - start) as f64)
    }
}

/// Sends one `N`-word task every `period`, and returns how long each took to start. `stamp` picks
/// the time to count from, given when the task was due and when the producer got to it.
fn paced<const N: usize>(
    senders: Vec<impl Sender<Stamp<N>>>,
    period: Duration,
    count: usize,
    stamp: impl Fn(u64, u64) -> u64 + Sync,
) -> Result<Vec<u64>> {
    alone(senders, |mut sender| {
        let mut sent = Sent::default();
        let mut phase = |count| {
            let mut due = clock::now();
            for _ in 0..count {
                let next = due + clock::nanos(period);
                due = stamp(next, clock::spin_until(next));
                sender.put(Stamp::new(due));
                sent.note(due);
            }
            sent.settle()
        };
        let warm_up = count.div_ceil(10);
        phase(warm_up)?;
        phase(count)?;
        Ok(tasks::ages().skip(warm_up).collect())
    })
}

/// How many tasks, one every `period`, fill `span`.
pub fn tasks_in(span: Duration, period: Duration) -> usize {
    (span.div_duration_f64(period) as usize).clamp(1, MAX_SAMPLES / 2)
}

/// Median nanoseconds from just before a submit to the start of the task, less the clock's cost.
/// Tasks have `N` words and are never closer together than the period.
#[derive(Clone, Copy)]
pub struct HandOff<const N: usize>(pub Duration);

impl<const N: usize> Measure for HandOff<N> {
    type Task = Stamp<N>;
    type Output = f64;

    fn run(self, senders: Vec<impl Sender<Stamp<N>>>, span: Duration) -> Result<f64> {
        let ages = paced(senders, self.0, tasks_in(span, self.0), |_, now| now)?;
        Ok(stats::fine_median(ages) - clock::cost())
    }
}

/// For each task, nanoseconds from when it was due to its start. A stall, even the producer's,
/// counts against every task that it delays.
#[derive(Clone, Copy)]
pub struct OpenLoop<const N: usize>(pub Duration);

impl<const N: usize> Measure for OpenLoop<N> {
    type Task = Stamp<N>;
    type Output = Vec<u64>;

    fn run(self, senders: Vec<impl Sender<Stamp<N>>>, span: Duration) -> Result<Vec<u64>> {
        paced(senders, self.0, tasks_in(span, self.0), |due, _| due)
    }
}

/// Median nanoseconds to submit a task and see that it has run, less the clock's cost.
#[derive(Clone, Copy)]
pub struct RoundTrip;

impl Measure for RoundTrip {
    type Task = Words<1>;
    type Output = f64;

    fn run(self, senders: Vec<impl Sender<Words<1>>>, span: Duration) -> Result<f64> {
        alone(senders, |mut sender| {
            let mut sent = Sent::default();
            let mut phase = |span| {
                let mut trips = Vec::with_capacity(MAX_SAMPLES);
                let mut last = clock::now();
                let end = last + clock::nanos(span);
                while last <= end {
                    sender.put(Words::new(sent.count));
                    sent.note(sent.count);
                    tasks::spin_until_run(sent.count);
                    let now = clock::now();
                    trips.push(now - last);
                    last = now;
                }
                sent.settle().map(|()| trips)
            };
            phase(span / 10)?;
            Ok(stats::fine_median(phase(span)?) - clock::cost())
        })
    }
}

/// The submits timed together: nearly a ring's worth.
pub const BURST: u64 = CAPACITY as u64 - 96;

/// Offers [`BURST`] tasks and returns how many were taken. Callgrind finds it by name.
#[inline(never)]
fn offer_burst(sender: &mut impl Sender<Holdable>) -> u64 {
    let mut taken = 0;
    for value in 0..black_box(BURST) {
        taken += u64::from(sender.offer(Holdable::new(value)));
    }
    taken
}

/// Repeats `burst`, which returns its duration, for `span` and at least once. Returns the median
/// nanoseconds for one submit.
pub fn per_submit(span: Duration, mut burst: impl FnMut() -> Result<u64>) -> Result<f64> {
    let end = clock::now() + clock::nanos(span);
    let mut times = vec![burst()?];
    while clock::now() < end {
        times.push(burst()?);
    }
    Ok(stats::fine_median(times) / BURST as f64)
}

fn timed_burst(sender: &mut impl Sender<Holdable>, expected: u64) -> Result<u64> {
    let start = clock::now();
    let taken = offer_burst(sender);
    let time = clock::now() - start;
    ensure!(
        taken == expected,
        "{taken} tasks were accepted, not {expected}"
    );
    Ok(time)
}

/// Nanoseconds for an accepted submit while the worker is inside a task. The worker empties the
/// queue between bursts, so the slots were last touched by the other CPU.
#[derive(Clone, Copy)]
pub struct Accepted;

impl Measure for Accepted {
    type Task = Holdable;
    type Output = f64;

    fn run(self, senders: Vec<impl Sender<Holdable>>, span: Duration) -> Result<f64> {
        alone(senders, |mut sender| {
            let mut sent = Sent::default();
            per_submit(span, || {
                let hold = Hold::begin(&mut sent, |task| sender.put(task))?;
                let time = timed_burst(&mut sender, BURST)?;
                (0..BURST).for_each(|value| sent.note(value));
                drop(hold);
                sent.settle().map(|()| time)
            })
        })
    }
}

/// Nanoseconds for a submit that a full queue refuses.
#[derive(Clone, Copy)]
pub struct Refused;

impl Measure for Refused {
    type Task = Holdable;
    type Output = f64;

    fn run(self, senders: Vec<impl Sender<Holdable>>, span: Duration) -> Result<f64> {
        alone(senders, |mut sender| {
            let mut sent = Sent::default();
            let hold = Hold::begin(&mut sent, |task| sender.put(task))?;
            while sender.offer(Holdable::new(sent.count)) {
                sent.note(sent.count);
            }
            let cost = per_submit(span, || timed_burst(&mut sender, 0))?;
            drop(hold);
            sent.settle().map(|()| cost)
        })
    }
}

/// The percentage of a core that all other threads use, from a tenth of the span after a task.
#[derive(Clone, Copy)]
pub struct Idle;

impl Measure for Idle {
    type Task = Words<3>;
    type Output = f64;

    fn run(self, senders: Vec<impl Sender<Words<3>>>, span: Duration) -> Result<f64> {
        let read = |id| clock_gettime(id).map(|time| clock::nanos(time.into()) as f64);
        let others = || -> Result<f64> {
            let own = read(ClockId::CLOCK_THREAD_CPUTIME_ID)?;
            Ok(read(ClockId::CLOCK_PROCESS_CPUTIME_ID)? - own)
        };
        alone(senders, |mut sender| {
            let mut sent = Sent::default();
            sender.put(Words::new(1));
            sent.note(1);
            sent.settle()?;
            thread::sleep(span / 10);
            let (start, before) = (clock::now(), others()?);
            thread::sleep(span);
            let used = (others()? - before).max(0.0);
            Ok(100.0 * used / (clock::now() - start) as f64)
        })
    }
}
