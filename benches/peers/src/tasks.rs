//! The tasks that every contender runs, and the tallies that prove they ran.
//!
//! A worker takes a tally, and pins itself, when it runs its first task. That treats all contenders
//! alike, whether or not they can pin their own threads. Each tally has one writer and its own cache
//! line, and only the round trip reads one while producers are being timed.

use std::cell::Cell;
use std::hint::{black_box, spin_loop};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread;

use anyhow::{Result, ensure};
use crossbeam_utils::CachePadded;

use crate::{clock, machine};

pub const MAX_WORKERS: usize = 256;
pub const MAX_SAMPLES: usize = 1 << 21;

static TALLIES: [Tally; MAX_WORKERS] = [const { Tally::new() }; MAX_WORKERS];
static TALLIES_TAKEN: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));
/// Where the workers' CPUs begin in `machine::cpus`. Zero, a producer's place, means unpinned.
static FIRST_WORKER_CPU: AtomicUsize = AtomicUsize::new(0);
static HELD: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));
/// Not zeroed, so that the pages are mapped before a worker writes to them.
static SAMPLES: CachePadded<LazyLock<Vec<AtomicU64>>> = CachePadded::new(LazyLock::new(|| {
    (0..MAX_SAMPLES).map(|_| AtomicU64::new(u64::MAX)).collect()
}));

thread_local! {
    static TALLY: Cell<Option<&'static Tally>> = const { Cell::new(None) };
}

#[repr(align(128))]
struct Tally {
    count: AtomicU64,
    sum: AtomicU64,
}

impl Tally {
    const fn new() -> Self {
        Self {
            count: AtomicU64::new(0),
            sum: AtomicU64::new(0),
        }
    }

    #[inline]
    fn mine() -> &'static Self {
        TALLY.get().unwrap_or_else(Self::take)
    }

    #[cold]
    fn take() -> &'static Self {
        let index = TALLIES_TAKEN.fetch_add(1, Relaxed);
        match FIRST_WORKER_CPU.load(Relaxed) {
            0 => {}
            first => machine::pin(first + index),
        }
        TALLY.set(Some(&TALLIES[index]));
        &TALLIES[index]
    }

    #[inline]
    fn add(&self, value: u64) {
        let sum = self.sum.load(Relaxed).wrapping_add(value);
        self.sum.store(sum, Relaxed);
        // Pairs with the loads in `count_run` and `spin_until_run`.
        self.count.store(self.count.load(Relaxed) + 1, Release);
    }
}

/// Clears the tallies for a trial with new workers.
pub fn reset(first_worker_cpu: Option<usize>) {
    for tally in &TALLIES {
        tally.count.store(0, Relaxed);
        tally.sum.store(0, Relaxed);
    }
    TALLIES_TAKEN.store(0, Relaxed);
    FIRST_WORKER_CPU.store(first_worker_cpu.unwrap_or(0), Relaxed);
}

fn taken() -> impl Iterator<Item = &'static Tally> {
    TALLIES[..TALLIES_TAKEN.load(Relaxed)].iter()
}

fn count_run() -> u64 {
    taken().map(|tally| tally.count.load(Acquire)).sum()
}

/// Spins until the only worker has run `count` tasks.
#[inline]
pub fn spin_until_run(count: u64) {
    while TALLIES[0].count.load(Acquire) < count {}
}

/// What a producer has sent, to be compared with the tallies.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    pub count: u64,
    sum: u64,
}

impl Sent {
    #[inline]
    pub fn note(&mut self, value: u64) {
        self.count += 1;
        self.sum = self.sum.wrapping_add(value);
    }

    pub fn absorb(&mut self, other: Self) {
        self.count += other.count;
        self.sum = self.sum.wrapping_add(other.sum);
    }

    /// Waits until as many tasks have run as were sent, and checks that they were the same tasks.
    pub fn settle(self) -> Result<()> {
        while count_run() < self.count {
            // Seldom enough not to take the tallies' cache lines from workers with a backlog.
            clock::spin_until(clock::now() + 5_000);
            thread::yield_now();
        }
        let count = count_run();
        let sum = taken().fold(0, |sum, tally| tally.sum.load(Relaxed).wrapping_add(sum));
        ensure!(
            (count, sum) == (self.count, self.sum),
            "sent {} tasks with checksum {}, but {count} ran with checksum {sum}",
            self.count,
            self.sum
        );
        Ok(())
    }
}

/// Plain data, which a typed queue carries as it is and a closure captures.
pub trait Task: Copy + Send + Sync + 'static {
    /// The nanoseconds for which it keeps a worker busy on purpose.
    const WORK: u64 = 0;

    fn new(value: u64) -> Self;

    fn words(&self) -> &[u64];

    /// Adds the value to this worker's tally.
    fn run(self);
}

/// `N` words that take `WORK` nanoseconds to run.
#[derive(Clone, Copy)]
pub struct Words<const N: usize, const WORK: u64 = 0>([u64; N]);

impl Words<1> {
    #[inline]
    pub fn value(self) -> u64 {
        self.0[0]
    }
}

impl<const N: usize, const WORK: u64> Task for Words<N, WORK> {
    const WORK: u64 = WORK;

    #[inline]
    fn new(value: u64) -> Self {
        Self([value; N])
    }

    #[inline]
    fn words(&self) -> &[u64] {
        &self.0
    }

    #[inline]
    fn run(self) {
        if WORK > 0 {
            clock::spin_until(clock::now() + WORK);
        }
        // Reads every word, so that no contender is spared moving them.
        let value = self.0.into_iter().fold(0, |all, word| all | word);
        Tally::mine().add(value);
    }
}

/// `N` words holding a time. The only worker records how long ago that was.
#[derive(Clone, Copy)]
pub struct Stamp<const N: usize>(Words<N>);

impl<const N: usize> Task for Stamp<N> {
    #[inline]
    fn new(time: u64) -> Self {
        Self(Words::new(time))
    }

    #[inline]
    fn words(&self) -> &[u64] {
        self.0.words()
    }

    #[inline]
    fn run(self) {
        // The words come first. A queue that lends its slot would else stop the clock before any
        // of the task had arrived.
        let sent = black_box(self.0.0.into_iter().fold(0, |all, word| all | word));
        let age = clock::now().saturating_sub(sent);
        SAMPLES[Tally::mine().count.load(Relaxed) as usize].store(age, Relaxed);
        self.0.run();
    }
}

/// The ages of the [`Stamp`]s that have run, in order.
pub fn ages() -> impl Iterator<Item = u64> {
    let samples = &SAMPLES[..count_run() as usize];
    samples.iter().map(|age| age.load(Relaxed))
}

/// A `u64` that keeps the worker busy if it is [`Hold::VALUE`].
#[derive(Clone, Copy)]
pub struct Holdable(u64);

impl Task for Holdable {
    #[inline]
    fn new(value: u64) -> Self {
        Self(value)
    }

    #[inline]
    fn words(&self) -> &[u64] {
        std::slice::from_ref(&self.0)
    }

    #[inline]
    fn run(self) {
        Tally::mine().add(self.0);
        while self.0 == Hold::VALUE && HELD.load(Relaxed) {
            spin_loop();
        }
    }
}

/// Keeps the only worker inside a task until dropped.
pub struct Hold(());

impl Hold {
    const VALUE: u64 = u64::MAX;

    /// Sends the task through `put`, and waits until the worker is in it.
    pub fn begin(sent: &mut Sent, put: impl FnOnce(Holdable)) -> Result<Self> {
        HELD.store(true, Relaxed);
        let hold = Self(());
        put(Holdable(Self::VALUE));
        sent.note(Self::VALUE);
        sent.settle().map(|()| hold)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        HELD.store(false, Relaxed);
    }
}
