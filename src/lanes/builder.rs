//! Describing lanes. Only the settings that keep order are here.

use std::convert::Infallible;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{KeyHasher, Lane, Lanes};
use crate::policy::{Abort, KeepsOrder, Policy};
use crate::pool::batch::Weigh;
use crate::{
    AfterPanic, Batch, BuildError, Builder, Driver, Failure, Handler, Job, Loss, Panic, Pool, Wait,
    WorkerInfo,
};

const MAX_LANES: usize = 4096;

type Setting<T> = Box<dyn Fn(Builder<T>) -> Builder<T> + Send + Sync>;

/// The settings of [`Lanes`], from [`Lanes::builder`]. Each applies to every lane, and only the
/// [`capacity`](Self::capacity) is required.
///
/// ```
/// use ringpool::{Lanes, policy::DiscardOldest};
///
/// let quotes = Lanes::builder("quotes", 2)
///     .capacity(4096)
///     .policy(DiscardOldest)
///     .on_loss(|price: f64, why| eprintln!("{price} was {why}"))
///     .build_with(|worker| {
///         let lane = worker.index();
///         move |price: f64| println!("lane {lane} got {price}")
///     })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct LanesBuilder<T, P = Abort> {
    name: String,
    count: usize,
    seed: u64,
    pins: Option<Vec<usize>>,
    settings: Vec<Setting<T>>,
    policy: P,
}

impl<T> Lanes<T> {
    /// Begins `count` lanes, from 1 to 4,096. Lane `i` is a pool named `name-i`.
    pub fn builder(name: impl Into<String>, count: usize) -> LanesBuilder<T> {
        LanesBuilder {
            name: name.into(),
            count,
            seed: 0,
            pins: None,
            settings: Vec::new(),
            policy: Abort,
        }
    }
}

macro_rules! for_each_lane {
    ($($name:ident($($arg:ident: $ty:ty),*);)*) => {$(
        #[doc = concat!("Sets [`Builder::", stringify!($name), "`] for each lane.")]
        pub fn $name(self, $($arg: $ty),*) -> Self {
            self.set(move |lane| lane.$name($($arg),*))
        }
    )*};
}

impl<T: 'static, P> LanesBuilder<T, P> {
    for_each_lane! {
        capacity(tasks: usize);
        unbounded();
        max_capacity(tasks: usize);
        wait(wait: Wait);
        stack_size(bytes: usize);
        max_batch(tasks: usize);
        tick_every(period: Duration);
        record_latency(record: bool);
        sample_latency(one_in: u32);
        deadlines(allow: bool);
        max_wait(wait: Duration);
        shed(target: Duration, interval: Duration);
    }

    /// Changes which keys share a lane. Where one set of lanes passes tasks to another by the same
    /// keys, give them different seeds, or each lane's keys all land in one lane again.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Sets [`Builder::max_bytes`] for each lane.
    pub fn max_bytes(
        self,
        limit: usize,
        weigh: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Self {
        let weigh = Arc::new(weigh);
        self.set(move |lane| {
            let weigh = Arc::clone(&weigh);
            lane.max_bytes(limit, move |task| weigh(task))
        })
    }

    /// Sets [`Builder::conflate`] for each lane, which has a slot for every one of the `keys`.
    pub fn conflate(
        self,
        keys: usize,
        key: impl Fn(&T) -> Option<usize> + Send + Sync + 'static,
    ) -> Self {
        let key = Arc::new(key);
        self.set(move |lane| {
            let key = Arc::clone(&key);
            lane.conflate(keys, move |task| key(task))
        })
    }

    /// Sets [`Builder::after_panic`] for each lane. A panic stops only its own lane, whose keys are
    /// then refused; the others go on.
    pub fn after_panic(self, action: AfterPanic) -> Self {
        self.set(move |lane| lane.after_panic(action))
    }

    /// Sets [`Builder::propagate_spans`] for each lane.
    #[cfg(feature = "tracing")]
    pub fn propagate_spans(self, propagate: bool) -> Self {
        self.set(move |lane| lane.propagate_spans(propagate))
    }

    /// Sets [`Builder::driver`] for each lane.
    pub fn driver(self, driver: &Driver) -> Self {
        let driver = driver.clone();
        self.set(move |lane| lane.driver(&driver))
    }

    /// Pins lane `i` to entry `i`, modulo the length, of these operating-system CPU ids.
    pub fn pin(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.pins = Some(cpus.into_iter().take(self.count.min(MAX_LANES)).collect());
        self
    }

    /// What happens to a task that finds its lane full. The default is [`Abort`]. Each lane gets a
    /// clone.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use ringpool::{Job, Lanes, policy::*};
    /// # let lanes = || Lanes::<Job>::builder("accounts", 4);
    /// lanes().policy(Block::up_to(Duration::from_millis(5)).or(Discard));
    /// lanes().policy(Route::when(|_: &Job| true, Abort).otherwise(Discard));
    /// lanes().policy(Sample::one_in(10).keep_by(Abort));
    /// ```
    ///
    /// A policy that could reorder a lane does not compile, alone:
    ///
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// Lanes::<Job>::builder("accounts", 4).policy(CallerRuns);
    /// ```
    /// ```compile_fail,E0277
    /// # use ringpool::{Lanes, policy::*};
    /// Lanes::<u32>::builder("accounts", 4).policy(Inline(drop::<u32>));
    /// ```
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// # let backup = ringpool::Pool::single("backup", 1).build().unwrap();
    /// Lanes::<Job>::builder("accounts", 4).policy(Forward::to(&backup));
    /// ```
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// # let backoff = Backoff::fixed(std::time::Duration::ZERO);
    /// Lanes::<Job>::builder("accounts", 4).policy(RetryLater::<Job>::new(3, backoff, 64));
    /// ```
    ///
    /// Or as a part of another:
    ///
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// Lanes::<Job>::builder("accounts", 4).policy(Abort.or(CallerRuns));
    /// ```
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// Lanes::<Job>::builder("accounts", 4).policy(CallerRuns.or(Abort));
    /// ```
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// Lanes::<Job>::builder("accounts", 4).policy(Route::when(|_: &Job| true, CallerRuns));
    /// ```
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// let route = Route::when(|_: &Job| true, Abort).otherwise(CallerRuns);
    /// Lanes::<Job>::builder("accounts", 4).policy(route);
    /// ```
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// Lanes::<Job>::builder("accounts", 4).policy(Sample::one_in(10).keep_by(CallerRuns));
    /// ```
    ///
    /// Nor does a boxed one, or your own without [`KeepsOrder`]:
    ///
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// let boxed: Box<dyn Policy<Job>> = Box::new(Abort);
    /// Lanes::<Job>::builder("accounts", 4).policy(boxed);
    /// ```
    /// ```compile_fail,E0277
    /// # use ringpool::{Job, Lanes, policy::*};
    /// # #[derive(Clone)]
    /// # struct Mine;
    /// # impl Policy<Job> for Mine {
    /// #     fn on_full<'a>(&self, job: Pending<'a, Job>) -> Verdict<'a, Job> { Err(job) }
    /// # }
    /// Lanes::<Job>::builder("accounts", 4).policy(Mine);
    /// ```
    pub fn policy<Q: KeepsOrder>(self, policy: Q) -> LanesBuilder<T, Q> {
        LanesBuilder {
            name: self.name,
            count: self.count,
            seed: self.seed,
            pins: self.pins,
            settings: self.settings,
            policy,
        }
    }

    /// One [`Builder::on_loss`] hook for all the lanes.
    pub fn on_loss(self, hook: impl Fn(T, Loss) + Send + Sync + 'static) -> Self {
        let hook = Arc::new(hook);
        self.set(move |lane| {
            let hook = Arc::clone(&hook);
            lane.on_loss(move |task, why| hook(task, why))
        })
    }

    /// One [`Builder::on_panic`] hook for all the lanes.
    pub fn on_panic(self, hook: impl Fn(&Panic) + Send + Sync + 'static) -> Self {
        let hook = Arc::new(hook);
        self.set(move |lane| {
            let hook = Arc::clone(&hook);
            lane.on_panic(move |panic| hook(panic))
        })
    }

    fn set(mut self, setting: impl Fn(Builder<T>) -> Builder<T> + Send + Sync + 'static) -> Self {
        self.settings.push(Box::new(setting));
        self
    }

    fn lane(&self, index: usize) -> Builder<T> {
        let lane = Pool::builder(format!("{}-{index}", self.name)).lane(index);
        let lane = self.settings.iter().fold(lane, |lane, set| set(lane));
        match &self.pins {
            // An empty list stays empty, and the pool's build says so.
            Some(cpus) => lane.pin(index.checked_rem(cpus.len()).map(|entry| cpus[entry])),
            None => lane,
        }
    }
}

impl<T: Send + 'static, P: Policy<T> + Clone> LanesBuilder<T, P> {
    /// Starts lanes that each have their own [`Handler`].
    ///
    /// `factory` gets a [`WorkerInfo`] with the lane's index and CPU. It runs on the lane's thread,
    /// after pinning, and again after a handler panics: the state of the old one is gone, unless
    /// [`after_panic`](Self::after_panic) stops the lane instead.
    pub fn build_with<F, H>(self, factory: F) -> Result<Lanes<T, P>, BuildError>
    where
        F: Fn(&WorkerInfo) -> H + Send + Sync + 'static,
        H: Handler<T>,
    {
        self.try_build_with(move |lane| Ok::<_, Infallible>(factory(lane)))
    }

    /// Like [`build_with`](Self::build_with), for a factory that can fail. See
    /// [`Builder::try_build_with`].
    pub fn try_build_with<F, H, E>(self, factory: F) -> Result<Lanes<T, P>, BuildError>
    where
        F: Fn(&WorkerInfo) -> Result<H, E> + Send + Sync + 'static,
        H: Handler<T>,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let factory = Arc::new(factory);
        self.build_each(|lane| {
            let factory = Arc::clone(&factory);
            lane.try_build_with(move |info| factory(info))
        })
    }

    /// Starts lanes that each gather batches for a sink of their own. See
    /// [`Builder::build_batched`]. A lane keeps its order through retries and splits.
    pub fn build_batched<F, S>(
        self,
        batch: Batch<impl Weigh<T> + Clone>,
        factory: F,
    ) -> Result<Lanes<T, P>, BuildError>
    where
        F: Fn(&WorkerInfo) -> S + Send + Sync + 'static,
        S: FnMut(&[T]) -> Result<(), Failure>,
    {
        let factory = Arc::new(factory);
        self.build_each(|lane| {
            let factory = Arc::clone(&factory);
            lane.build_batched(batch.clone(), move |info| factory(info))
        })
    }

    fn build_each(
        self,
        build: impl Fn(Builder<T, P>) -> Result<Pool<T, P>, BuildError>,
    ) -> Result<Lanes<T, P>, BuildError> {
        if !(1..=MAX_LANES).contains(&self.count) {
            let problem = format!("use 1 to {MAX_LANES} lanes");
            return Err(BuildError::new("lanes", self.count, problem));
        }
        let start = |index| {
            let pool = build(self.lane(index).policy(self.policy.clone()))?;
            let submitter = pool.submitter();
            Ok(Lane { pool, submitter })
        };
        Ok(Lanes {
            lanes: (0..self.count).map(start).collect::<Result<_, _>>()?,
            hasher: KeyHasher::new(self.seed),
            name: self.name,
        })
    }
}

impl<P: Policy<Job> + Clone> LanesBuilder<Job, P> {
    /// Starts lanes of closures.
    pub fn build(self) -> Result<Lanes<Job, P>, BuildError> {
        self.build_with(|_| Job::run)
    }
}

impl<T, P> fmt::Debug for LanesBuilder<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LanesBuilder")
            .field("name", &self.name)
            .field("count", &self.count)
            .finish_non_exhaustive()
    }
}
