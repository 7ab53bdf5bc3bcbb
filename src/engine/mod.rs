//! The engine: everything between a submit and a handler.
//!
//! A task goes through [`admit`], into a [`queue`] or a [mailbox](sleep), and out to a [`worker`].
//! Each part keeps its fields private and never sees the [`Engine`]; admission, shutdown, the
//! worker's loop and the readers of figures combine them. `docs/architecture.md` argues the
//! protocols. Nothing here imports a layer above it.

pub(crate) mod admit;
pub(crate) mod flush;
pub(crate) mod holder;
pub(crate) mod hooks;
pub(crate) mod ledger;
pub(crate) mod lifecycle;
pub(crate) mod queue;
pub(crate) mod settings;
mod sleep;
mod throttle;
mod tune;
mod waiters;
pub(crate) mod worker;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use self::hooks::Hooks;
use self::ledger::Ledger;
use self::lifecycle::Lifecycle;
use self::queue::feed::Feeds;
use self::queue::{AnyQueue, Staleness};
use self::settings::{Settings, Sizes};
use self::sleep::Sleepers;
use self::throttle::Throttle;
use self::waiters::Waiters;
use self::worker::Workers;
use crate::error::BuildError;
use crate::sys::sync::cancellations;

pub(crate) struct Engine<T> {
    pub(crate) settings: Settings,
    pub(crate) lifecycle: Lifecycle,
    queue: AnyQueue<T>,
    feeds: Feeds<T>,
    staleness: Staleness,
    throttle: Option<Throttle>,
    /// The count of cancellations at the last purge.
    purged_at: AtomicU64,
    workers: Workers<T>,
    sleepers: Sleepers,
    waiters: Waiters,
    pub(crate) ledger: Ledger,
    pub(crate) hooks: Hooks<T>,
}

impl<T> Engine<T> {
    /// An engine with no workers, which can start none until [`Engine::open`].
    pub(crate) fn new(
        settings: Settings,
        sizes: Sizes,
        hooks: Hooks<T>,
    ) -> Result<Self, BuildError> {
        let settings = settings.finish();
        Ok(Self {
            lifecycle: Lifecycle::new(&settings, sizes),
            queue: AnyQueue::new(&settings)?,
            feeds: Feeds::new(),
            staleness: Staleness::new(&settings),
            purged_at: cancellations().load(Relaxed).into(),
            throttle: Throttle::new(&settings),
            workers: Workers::new(settings.sampler().is_some(), sizes.keep_alive),
            sleepers: Sleepers::new(&settings),
            waiters: Waiters::new(&settings),
            ledger: Ledger::new(),
            hooks,
            settings,
        })
    }
}
