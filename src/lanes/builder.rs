//! Describing lanes. Only the settings that keep order are here.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Lane, Lanes, Worker};
use crate::policy::{Abort, KeepsOrder, Policy};
use crate::{BuildError, Builder, Handler, Job, Loss, Panic, Pool, Wait, WorkerInfo};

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
        wait(wait: Wait);
        stack_size(bytes: usize);
        max_batch(tasks: usize);
        tick_every(period: Duration);
        record_latency(record: bool);
        deadlines(allow: bool);
        max_wait(wait: Duration);
        shed(target: Duration, interval: Duration);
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
    /// after pinning, and again after a handler panics: the state of the old one is gone.
    pub fn build_with<F, H>(self, factory: F) -> Result<Lanes<T, P>, BuildError>
    where
        F: Fn(&WorkerInfo) -> H + Send + Sync + 'static,
        H: Handler<T>,
    {
        if !(1..=MAX_LANES).contains(&self.count) {
            let problem = format!("use 1 to {MAX_LANES} lanes");
            return Err(BuildError::new("lanes", self.count, problem));
        }
        let factory = Arc::new(factory);
        let start = |index| {
            let worker = Arc::new(Worker::default());
            let (factory, own) = (Arc::clone(&factory), Arc::clone(&worker));
            let pool = self.lane(index).policy(self.policy.clone());
            let pool = pool.build_with(move |info| {
                own.set_current();
                factory(info)
            })?;
            Ok(Lane {
                submitter: pool.submitter(),
                pool,
                worker,
            })
        };
        Ok(Lanes {
            lanes: (0..self.count).map(start).collect::<Result<_, _>>()?,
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
