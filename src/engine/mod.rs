//! The engine: everything between a submit and a handler.
//!
//! A task goes through [`admit`], into the [`queue`] or a [`mailbox`], and out to a [`worker`].
//! `docs/architecture.md` argues the protocols. Nothing here imports a layer above it.

pub(crate) mod admit;
pub(crate) mod affinity;
pub(crate) mod clock;
pub(crate) mod close;
pub(crate) mod counters;
mod crew;
pub(crate) mod ctl;
pub(crate) mod error;
mod flush;
mod gate;
pub(crate) mod hooks;
pub(crate) mod latency;
mod mailbox;
mod pacing;
pub(crate) mod queue;
pub(crate) mod room;
mod seat;
pub(crate) mod settings;
pub(crate) mod stats;
pub(crate) mod sync;
pub(crate) mod task;
pub(crate) mod waiters;
pub(crate) mod worker;

use std::time::Duration;

use crossbeam_utils::CachePadded;

use self::affinity::Mask;
use self::clock::Clock;
use self::close::Life;
use self::counters::{Admissions, Counter, Tally};
use self::crew::Launcher;
use self::ctl::Ctl;
use self::error::BuildError;
use self::gate::Gate;
use self::hooks::Hooks;
use self::pacing::Pacing;
use self::queue::{Codel, Queue};
use self::seat::Seats;
use self::settings::Settings;
use self::stats::SaturationProbe;
use self::sync::{AtomicU64, AtomicUsize, Mutex};
use self::waiters::Waiters;

/// The sizes that can change while a pool runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) core: usize,
    pub(crate) max: usize,
    pub(crate) keep_alive: Duration,
}

pub(crate) struct Engine<T> {
    pub(crate) ctl: Ctl,
    /// Held while a task is admitted. No user code runs inside.
    gate: Gate<Admissions>,
    /// Held while a policy takes a task for later. Counts the deferred.
    deferrals: Gate<Counter>,
    queue: Queue<T>,
    seats: Seats<T>,
    /// How many workers are parked or about to be, and have not been woken.
    sleepers: CachePadded<AtomicUsize>,
    waiters: Waiters,
    /// How many of the pool's own workers are waiting for room in it.
    blocked_workers: CachePadded<AtomicUsize>,
    /// How many times a flush has asked the workers to answer.
    flushes: CachePadded<AtomicU64>,
    /// In nanoseconds.
    keep_alive: AtomicU64,
    /// One for each priority, if the pool sheds.
    codels: Box<[CachePadded<Codel>]>,
    largest_workers: std::sync::atomic::AtomicUsize,
    pub(crate) tally: Tally,
    saturation: CachePadded<SaturationProbe>,
    life: CachePadded<Life>,
    /// Dropped at termination, and the user's factory with it.
    launcher: Mutex<Option<Launcher>>,
    hooks: Hooks<T>,
    pub(crate) settings: Settings,
    pacing: Pacing,
    clock: Clock,
    mask: Mask,
}

impl<T> Engine<T> {
    /// An engine with no workers, which can start none until [`Engine::open`].
    pub(crate) fn new(
        settings: Settings,
        sizes: Sizes,
        hooks: Hooks<T>,
    ) -> Result<Self, BuildError> {
        let clock = Clock::start();
        let codel = |_| {
            settings
                .shed
                .map(|(target, interval)| Codel::new(target, interval).into())
        };
        Ok(Self {
            ctl: Ctl::new(sizes.core, sizes.max, settings.eager_growth),
            gate: Gate::new(),
            deferrals: Gate::new(),
            queue: Queue::new(&settings, clock)?,
            seats: Seats::new(settings.record_latency),
            sleepers: CachePadded::default(),
            waiters: Waiters::default(),
            blocked_workers: CachePadded::default(),
            flushes: CachePadded::default(),
            keep_alive: AtomicU64::new(clock::nanos(sizes.keep_alive)),
            codels: (0..settings.levels).filter_map(codel).collect(),
            largest_workers: 0.into(),
            tally: Tally::new(),
            saturation: CachePadded::default(),
            life: CachePadded::new(Life::new()),
            launcher: Mutex::new(None),
            hooks,
            pacing: Pacing::new(settings.capacity),
            settings,
            clock,
            mask: Mask::current(),
        })
    }
}
