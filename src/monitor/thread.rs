//! The monitor's thread.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::judge::Judge;
use super::sample::Sampler;
use super::{Event, Watch};
use crate::{BuildError, Remote, State};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

/// A thread that samples pools and calls back with each [`Event`].
///
/// Dropping it stops the thread, and waits for a round of callbacks that has begun. Pools keep the
/// size that they have then.
///
/// ```
/// use std::time::Duration;
/// use ringpool::monitor::{Event, Monitor, Trouble, Watch};
///
/// let pool = ringpool::Pool::builder("io").workers(1).capacity(8).build()?;
/// let (events, heard) = std::sync::mpsc::channel();
/// let monitor = Monitor::start(Duration::from_millis(5), move |_pool, event| {
///     let _ = events.send(event);
/// })?;
/// monitor.watch(pool.remote(), Watch::new().stuck(Duration::from_millis(20)))?;
///
/// let (release, hang) = std::sync::mpsc::channel::<()>();
/// pool.execute(move || drop(hang.recv()))?;
/// assert!(matches!(heard.recv()?, Event::Trouble(Trouble::Stuck { worker: 0, .. })));
/// drop(release);
/// assert!(matches!(heard.recv()?, Event::Recovered(_)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a monitor stops it"]
pub struct Monitor {
    orders: Sender<Order>,
    panics: Panics,
    thread: Option<JoinHandle<()>>,
}

enum Order {
    Watch(Box<Watched>),
    Stop,
}

struct Watched {
    sampler: Sampler,
    judge: Judge,
}

impl Monitor {
    /// Starts a thread that samples its pools, waits for `interval` (at least 1 ms), and repeats.
    ///
    /// `on_event` runs on that thread, so a slow one delays the next sample.
    ///
    /// # Errors
    ///
    /// If the thread cannot be started.
    pub fn start(
        interval: Duration,
        mut on_event: impl FnMut(&Remote, Event) + Send + 'static,
    ) -> io::Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let panics = Panics::default();
        let counted = panics.clone();
        let thread = thread::Builder::new()
            .name("ringpool-monitor".to_owned())
            .spawn(move || {
                let interval = interval.max(SHORTEST_INTERVAL);
                run(interval, &inbox, &counted, &mut on_event);
                counted.contain(|| drop(on_event));
            })?;
        Ok(Self {
            orders,
            panics,
            thread: Some(thread),
        })
    }

    /// Watches a pool from now until it terminates.
    ///
    /// # Errors
    ///
    /// If a setting of `watch` is out of range, it has a [`wait`](Watch::wait) limit and the pool
    /// does not record latency, or it would [`scale`](Watch::scale) a pool that can never be
    /// resized, such as one of a set of [`Lanes`](crate::Lanes).
    pub fn watch(&self, pool: Remote, watch: Watch) -> Result<(), BuildError> {
        watch.check(&pool)?;
        let mut sampler = Sampler::new(pool, watch.wait.map(|(quantile, _)| quantile));
        let judge = Judge::new(watch, sampler.take());
        self.orders
            .send(Order::Watch(Box::new(Watched { sampler, judge })))
            .expect("the thread runs until the monitor is dropped");
        Ok(())
    }

    /// How many times the callback has panicked. The monitor carries on after each.
    pub fn callback_panics(&self) -> u64 {
        self.panics.0.load(Relaxed)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        drop(self.orders.send(Order::Stop));
        // The callback itself may drop the monitor.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
        {
            drop(thread.join());
        }
    }
}

fn run(
    interval: Duration,
    inbox: &Receiver<Order>,
    panics: &Panics,
    on_event: &mut dyn FnMut(&Remote, Event),
) {
    let mut pools = Vec::new();
    let mut rested_since = Instant::now();
    loop {
        match inbox.recv_timeout(interval.saturating_sub(rested_since.elapsed())) {
            Ok(Order::Watch(watched)) => pools.push(*watched),
            Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                for mut watched in std::mem::take(&mut pools) {
                    let terminated = watched.sampler.pool.state() == State::Terminated;
                    for event in watched.step(terminated) {
                        panics.contain(|| on_event(&watched.sampler.pool, event));
                    }
                    if terminated {
                        // The last `Remote` drops the pool's hooks.
                        panics.contain(|| drop(watched));
                    } else {
                        pools.push(watched);
                    }
                }
                rested_since = Instant::now();
            }
        }
    }
    for watched in pools {
        panics.contain(|| drop(watched));
    }
}

impl Watched {
    fn step(&mut self, terminated: bool) -> Vec<Event> {
        let (sample, pool) = (self.sampler.take(), &self.sampler.pool);
        let mut events = self
            .judge
            .step(sample, |size| pool.resize(size, size).is_ok());
        if terminated {
            events.extend(self.judge.finish());
        }
        events
    }
}

/// Counts the panics of user code on the monitor's thread.
#[derive(Clone, Debug, Default)]
struct Panics(Arc<AtomicU64>);

impl Panics {
    fn contain(&self, code: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(code)) {
            self.0.fetch_add(1, Relaxed);
            // A payload's destructor can panic too, and so could that panic's.
            catch_unwind(AssertUnwindSafe(|| drop(payload))).unwrap_or_else(std::mem::forget);
        }
    }
}
