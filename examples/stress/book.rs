//! How each task of the present lifetime ended, kept apart from the pool's own ledger.
//!
//! A task records its ending when it is dropped. So a leak shows as no ending, a double drop as two,
//! and a silent loss as [`Ending::Vanished`].

use std::cell::Cell;
use std::fmt;
use std::ops::{AddAssign, Index, Range};
use std::panic::resume_unwind;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ringpool::Reply;

/// The most tasks that producers submit in one lifetime.
pub(crate) const PAGES: usize = 1 << 20;
/// Pages after those, for periodic tasks: more than there can be before the watchdog gives up.
const SPARE_PAGES: usize = 1 << 19;

/// For each id, the sum of [`Ending::mark`] over its endings.
static BOOK: [AtomicU32; PAGES + SPARE_PAGES] = [const { AtomicU32::new(0) }; PAGES + SPARE_PAGES];

thread_local! {
    /// How a ticket that this thread drops now has ended.
    static CAUSE: Cell<Ending> = const { Cell::new(Ending::Vanished) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Ran,
    Panicked,
    Degraded,
    Cancelled,
    Returned,
    Lost,
    Drained,
    Vanished,
}

impl Ending {
    const ALL: [Self; 8] = [
        Self::Ran,
        Self::Panicked,
        Self::Degraded,
        Self::Cancelled,
        Self::Returned,
        Self::Lost,
        Self::Drained,
        Self::Vanished,
    ];

    /// Each ending has one hexadecimal digit of a page.
    fn mark(self) -> u32 {
        1 << (4 * self as u32)
    }

    /// Runs `code`, in which any ticket that is dropped has ended this way.
    pub(crate) fn during<R>(self, code: impl FnOnce() -> R) -> R {
        struct Restore(Ending);
        impl Drop for Restore {
            fn drop(&mut self) {
                CAUSE.set(self.0);
            }
        }
        let _outer = Restore(CAUSE.replace(self));
        code()
    }

    pub(crate) fn end<T>(self, task: T) {
        self.during(|| drop(task));
    }

    /// The ending of `id`, if it has had exactly one.
    pub(crate) fn of(id: u32) -> Option<Self> {
        let page = BOOK[id as usize].load(Relaxed);
        (Self::ALL.get(page.trailing_zeros() as usize / 4).copied()).filter(|e| e.mark() == page)
    }
}

/// Panics without Rust's panic hook, which is kept for real faults.
pub(crate) fn planned_panic() -> ! {
    resume_unwind(Box::new("planned"))
}

/// Now and then uses up the thread's token, as code that waits for a channel or a lock does.
pub(crate) fn sometimes_park() {
    if fastrand::u32(..256) == 0 {
        thread::park_timeout(Duration::from_micros(fastrand::u64(..20)));
    }
}

pub(crate) struct Ticket {
    pub(crate) id: u32,
    pub(crate) panics: bool,
    /// How long it takes to run.
    pub(crate) spins: u16,
    pub(crate) not_before: Option<Instant>,
    pub(crate) reply: Option<Reply<u32>>,
    /// Whether a sink has taken it.
    delivered: Cell<bool>,
}

impl Ticket {
    pub(crate) fn new(id: u32) -> Self {
        Self {
            id,
            panics: false,
            spins: 0,
            not_before: None,
            reply: None,
            delivered: Cell::new(false),
        }
    }

    fn check_due(&self) {
        let early = self.not_before.is_some_and(|time| Instant::now() < time);
        assert!(!early, "task {} ran early", self.id);
    }

    /// A sink only borrows a task, so this has it end as run when the pool drops it.
    pub(crate) fn deliver(&self) {
        self.check_due();
        let again = self.delivered.replace(true);
        assert!(!again, "task {} was delivered twice", self.id);
        self.reply.iter().for_each(|reply| reply.send(self.id));
    }

    pub(crate) fn run(mut self) -> u32 {
        let (id, reply) = (self.id, self.reply.take());
        self.check_due();
        (0..self.spins).for_each(|_| std::hint::spin_loop());
        if self.panics {
            Ending::Panicked.end(self);
            planned_panic();
        }
        Ending::Ran.end(self);
        reply.iter().for_each(|reply| reply.send(id));
        id
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mark = match (self.delivered.get(), CAUSE.get()) {
            (true, Ending::Vanished) => Ending::Ran.mark(),
            (true, cause) => Ending::Ran.mark() + cause.mark(),
            (false, cause) => cause.mark(),
        };
        BOOK[self.id as usize].fetch_add(mark, Relaxed);
    }
}

/// How many tasks had each ending.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally([u64; Ending::ALL.len()]);

impl Tally {
    /// For events, which have no tickets.
    pub(crate) fn of_events(handled: u64, refused: u64) -> Self {
        let mut tally = Self::default();
        tally.0[Ending::Ran as usize] = handled;
        tally.0[Ending::Returned as usize] = refused;
        tally
    }

    /// Counts the endings of `ids`, and clears their pages for the next lifetime.
    pub(crate) fn collect(&mut self, ids: Range<u32>) -> Result<()> {
        for id in ids {
            let page = &BOOK[id as usize];
            match Ending::of(id) {
                Some(Ending::Vanished) => bail!("task {id} was dropped without a word"),
                Some(ending) => self.0[ending as usize] += 1,
                None => {
                    let had = |ending: &Ending| page.load(Relaxed) & (ending.mark() * 0xf) != 0;
                    let endings = Vec::from_iter(Ending::ALL.into_iter().filter(had));
                    bail!("task {id} did not end exactly once: {endings:?}");
                }
            }
            page.store(0, Relaxed);
        }
        Ok(())
    }

    pub(crate) fn tasks(&self) -> u64 {
        self.0.iter().sum()
    }
}

impl Index<Ending> for Tally {
    type Output = u64;

    fn index(&self, ending: Ending) -> &u64 {
        &self.0[ending as usize]
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(own, more)| *own += more);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (Ending::ALL.iter()).try_for_each(|&ending| writeln!(f, "{:>12} {ending:?}", self[ending]))
    }
}
