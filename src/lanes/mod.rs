//! Order by key: single-worker pools side by side.

mod builder;
mod feed;
mod hash;

use std::fmt;
use std::hash::Hash;
use std::ops::Deref;
use std::time::Duration;

pub use self::builder::LanesBuilder;
pub use self::feed::LanesFeed;
use self::hash::KeyHasher;
use crate::policy::{Abort, Policy};
use crate::{Admission, BuildError, Job, Latency, Pool, Rejected, Remote, State, Stats, Submitter};

/// Routes tasks by key to single-worker pools, each with its own ring and, if you like, its own CPU.
///
/// Tasks of one key never run at once, and those from one producer run in the order in which they
/// were accepted. So a lane's handler can own the state of its keys without a lock. Keys that share
/// a lane wait for each other, and an idle lane does not help a full one: [`depths`](Self::depths)
/// shows a hot key.
///
/// Share it between producers by reference or in an [`Arc`](std::sync::Arc). Dropping it shuts
/// every lane down and waits for the queued work, as dropping a [`Pool`] does. On a lane's worker,
/// it waits only for the other lanes.
///
/// ```
/// use std::collections::HashMap;
/// use std::time::Duration;
/// use ringpool::{Lanes, policy::Block};
///
/// let accounts = Lanes::builder("accounts", 4)
///     .capacity(1024)
///     .policy(Block::up_to(Duration::from_secs(1)))
///     .build_with(|_lane| {
///         let mut balances = HashMap::<u32, i64>::new();
///         move |(account, cents): (u32, i64)| *balances.entry(account).or_default() += cents
///     })?;
/// for (account, cents) in [(7, 500), (9, 100), (7, -200)] {
///     accounts.submit(account, (account, cents))?;
/// }
/// assert!(accounts.flush(Duration::MAX));
/// assert_eq!(accounts.stats().completed, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Lanes<T, P = Abort> {
    name: String,
    /// Never empty.
    lanes: Box<[Pool<T, P>]>,
    hasher: KeyHasher,
}

impl<T, P> Lanes<T, P> {
    /// The index of `key`'s lane.
    ///
    /// Every method takes a key by value, and a reference to it is the same key. Keys that hash
    /// alike, such as a `String` and its `&str`, share a lane; so do equal integers of any width.
    /// The hash has no secret, and may change between releases: do not store indices.
    #[inline]
    pub fn index_of(&self, key: impl Hash) -> usize {
        self.hasher.lane_of(key, self.lanes.len())
    }

    /// `key`'s lane, for every other way to submit, or a key that is borrowed from its task. Clone
    /// it to keep it.
    ///
    /// ```
    /// # let lanes = ringpool::Lanes::builder("books", 2).capacity(8).build_with(|_| drop)?;
    /// let quote = (String::from("AAPL"), 101.25);
    /// lanes.lane(&quote.0).try_submit(quote)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn lane(&self, key: impl Hash) -> &Submitter<T, P> {
        self.lane_at(self.index_of(key))
    }

    /// Lane `index`, for routing of your own: lane `i` of one stage to lane `i` of the next, say.
    ///
    /// # Panics
    ///
    /// If there is no such lane.
    #[inline]
    pub fn lane_at(&self, index: usize) -> &Submitter<T, P> {
        &self.lanes[index]
    }

    /// The sum of the lanes' gauges and ledgers, with the latest saturation of any.
    pub fn stats(&self) -> Stats {
        let total = self.pools().map(Remote::stats).reduce(|mut total, lane| {
            total += &lane;
            total
        });
        total.expect("there is at least one lane")
    }

    /// How many tasks are queued in each lane, by index.
    ///
    /// ```
    /// # let lanes = ringpool::Lanes::builder("books", 2).capacity(8).build()?;
    /// if lanes.depths()[lanes.index_of("AAPL")] > 6 {
    ///     eprintln!("AAPL's lane is nearly full");
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn depths(&self) -> Vec<usize> {
        self.pools().map(|pool| pool.stats().queued).collect()
    }

    /// Queue wait and run time so far, over all the lanes.
    pub fn latency(&self) -> Latency {
        let mut total = Latency::default();
        self.pools().for_each(|pool| total += &pool.latency());
        total
    }

    /// A [`Remote`] for each lane, by index: for metrics, a monitor or one lane's figures. They
    /// refuse to [`resize`](Remote::resize).
    ///
    /// ```
    /// # let lanes = ringpool::Lanes::builder("books", 2).capacity(8).build()?;
    /// for lane in lanes.remotes() {
    ///     println!("{} was full {} times", lane.name(), lane.stats().saturated);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn remotes(&self) -> Vec<Remote> {
        self.pools().cloned().collect()
    }

    /// [`Remote::flush`] for every lane, within one `timeout`. On any lane's worker it returns `false`
    /// at once.
    pub fn flush(&self, timeout: Duration) -> bool {
        if self.is_own_worker() {
            return false;
        }
        // So that no batch lingers while an earlier lane works off its queue.
        self.pools().for_each(|lane| _ = lane.flush(Duration::ZERO));
        Remote::flush_all(self.pools(), timeout)
    }

    /// Refuses new tasks on every lane and lets the queued ones finish, without waiting for them.
    ///
    /// ```
    /// # let lanes = ringpool::Lanes::builder("books", 2).capacity(8).build()?;
    /// lanes.shutdown();
    /// assert!(lanes.await_termination(std::time::Duration::MAX));
    /// assert_eq!(lanes.state(), ringpool::State::Terminated);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn shutdown(&self) {
        self.pools().for_each(Remote::shutdown);
    }

    /// Refuses new tasks and returns the queued ones, lane by lane and each lane's in order.
    /// Running tasks finish.
    #[must_use = "these tasks have not run; `shutdown` lets them finish"]
    pub fn shutdown_now(&self) -> Vec<T> {
        self.submitters()
            .flat_map(Submitter::shutdown_now)
            .collect()
    }

    /// Waits until every lane has terminated, and says whether they have. On any lane's worker it
    /// returns `false` at once.
    pub fn await_termination(&self, timeout: Duration) -> bool {
        let now = || self.lanes[0].now();
        let start = now();
        let left = || timeout.saturating_sub(now() - start);
        !self.is_own_worker() && self.pools().all(|pool| pool.await_termination(left()))
    }

    /// Completes when every lane has terminated. It does not borrow the lanes.
    pub fn terminated(&self) -> impl Future<Output = ()> + Send + use<T, P> {
        let lanes = Vec::from_iter(self.pools().map(Remote::terminated));
        async {
            for lane in lanes {
                lane.await;
            }
        }
    }

    /// [`Remote::pause`] for every lane.
    pub fn pause(&self) {
        self.pools().for_each(Remote::pause);
    }

    /// [`Remote::resume`] for every lane.
    pub fn resume(&self) {
        self.pools().for_each(Remote::resume);
    }

    /// [`Submitter::drain`] for every lane: lane by lane, and each lane's tasks in order.
    #[must_use = "these tasks have not run"]
    pub fn drain(&self) -> Vec<T> {
        self.submitters().flat_map(Submitter::drain).collect()
    }

    /// [`Remote::set_capacity`] for every lane.
    pub fn set_capacity(&self, tasks: usize) -> Result<(), BuildError> {
        self.pools().try_for_each(|pool| pool.set_capacity(tasks))
    }

    /// [`Remote::set_max_wait`] for every lane.
    pub fn set_max_wait(&self, wait: Duration) -> Result<(), BuildError> {
        self.pools().try_for_each(|pool| pool.set_max_wait(wait))
    }

    /// [`Remote::set_rate_limit`] for every lane, each of which has that limit to itself.
    pub fn set_rate_limit(&self, tasks: u32, per: Duration) -> Result<(), BuildError> {
        self.pools()
            .try_for_each(|pool| pool.set_rate_limit(tasks, per))
    }

    /// The [`stop_cause`](Remote::stop_cause) of the first lane that has one. A panic stops only its
    /// own lane.
    pub fn stop_cause(&self) -> Option<&str> {
        self.pools().find_map(Remote::stop_cause)
    }

    /// The state of the lane that is least far along.
    pub fn state(&self) -> State {
        self.pools()
            .map(Remote::state)
            .fold(State::Terminated, State::min)
    }

    fn submitters(&self) -> impl Iterator<Item = &Submitter<T, P>> {
        self.lanes.iter().map(Deref::deref)
    }

    fn pools(&self) -> impl Iterator<Item = &Remote> {
        self.submitters().map(Deref::deref)
    }

    /// Such a thread must not wait for the other lanes: one of them could be waiting for it.
    fn is_own_worker(&self) -> bool {
        self.pools().any(Remote::is_own_worker)
    }
}

impl<T, P: Policy<T>> Lanes<T, P> {
    /// Submits a task to `key`'s lane, and asks the policy if that lane is full.
    ///
    /// A key cannot be borrowed from the task in the call that moves it. For a key inside the task,
    /// use [`lane`](Self::lane):
    ///
    /// ```
    /// struct Trade { symbol: String, size: u64 }
    ///
    /// # let lanes = ringpool::Lanes::builder("books", 2).capacity(8).build_with(|_| drop)?;
    /// let t = Trade { symbol: "AAPL".to_owned(), size: 100 };
    /// lanes.lane(&t.symbol).submit(t)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn submit(&self, key: impl Hash, task: T) -> Result<Admission, Rejected<T>> {
        self.lane(key).submit(task)
    }
}

impl<T: 'static, P: Policy<T>> Lanes<T, P> {
    /// Opens a [feed](Submitter::feed) of `capacity` tasks to each lane, for one producer.
    pub fn feed(&self, capacity: usize) -> Result<LanesFeed<T>, BuildError> {
        let feeds = self.submitters().map(|lane| lane.feed(capacity));
        Ok(LanesFeed {
            feeds: feeds.collect::<Result<_, _>>()?,
            hasher: self.hasher,
        })
    }
}

impl<P: Policy<Job>> Lanes<Job, P> {
    /// Submits a closure to `key`'s lane.
    ///
    /// ```
    /// # let lanes = ringpool::Lanes::builder("books", 2).capacity(8).build()?;
    /// lanes.execute("AAPL", || println!("first"))?;
    /// lanes.execute("AAPL", || println!("second"))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn execute(
        &self,
        key: impl Hash,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<Admission, Rejected<Job>> {
        self.lane(key).execute(work)
    }
}

impl<T, P> Drop for Lanes<T, P> {
    /// Closes them all before waiting for any.
    fn drop(&mut self) {
        self.shutdown();
    }
}

impl<T, P> fmt::Debug for Lanes<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lanes")
            .field("name", &self.name)
            .field("count", &self.lanes.len())
            .field("state", &self.state())
            .finish()
    }
}
