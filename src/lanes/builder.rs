//! Describing lanes: what their builder has beyond a pool's.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;

use super::{KeyHasher, Lanes};
use crate::policy::{Abort, KeepsOrder, Policy};
use crate::pool::batch::Weigh;
use crate::{Batch, BuildError, Builder, Failure, Handler, Job, Pool, WorkerInfo};

const MAX_LANES: usize = 4096;

/// The settings of [`Lanes`], from [`Lanes::builder`]. Each applies to every lane, and only the
/// [`capacity`](Builder::capacity) is required.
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
pub type LanesBuilder<T, P = Abort> = Builder<T, P, PerLane>;

/// Marks the builder of lanes. Users cannot name it.
#[derive(Debug)]
pub struct PerLane {
    name: String,
    count: usize,
    seed: u64,
}

impl<T: 'static> Lanes<T> {
    /// Begins `count` lanes, from 1 to 4,096. Lane `i` is a pool named `name-i`.
    pub fn builder(name: impl Into<String>, count: usize) -> LanesBuilder<T> {
        let (name, seed) = (name.into(), 0);
        Builder::new(name.clone(), PerLane { name, count, seed })
    }
}

/// The settings that only lanes have.
impl<T, P> LanesBuilder<T, P> {
    /// Changes which keys share a lane. Where one set of lanes passes tasks to another by the same
    /// keys, give them different seeds, or each lane's keys all land in one lane again.
    pub fn seed(mut self, seed: u64) -> Self {
        self.kind.seed = seed;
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
        self.with_policy(policy)
    }
}

impl<T: Send + 'static, P: Policy<T> + Clone> LanesBuilder<T, P> {
    /// Starts lanes that each have their own [`Handler`].
    ///
    /// `factory` gets a [`WorkerInfo`] with the lane's index and CPU. It runs on the lane's thread,
    /// after pinning, and again if a handler that panicked is [replaced](Builder::after_panic).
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
        let PerLane { name, count, seed } = &self.kind;
        if !(1..=MAX_LANES).contains(count) {
            let problem = format!("use 1 to {MAX_LANES} lanes");
            return Err(BuildError::new("lanes", count, problem));
        }
        let lanes = (0..*count).map(|index| build(self.for_lane(index)));
        Ok(Lanes {
            lanes: lanes.collect::<Result<_, _>>()?,
            hasher: KeyHasher::new(*seed),
            name: name.clone(),
        })
    }
}

impl<P: Policy<Job> + Clone> LanesBuilder<Job, P> {
    /// Starts lanes of closures.
    pub fn build(self) -> Result<Lanes<Job, P>, BuildError> {
        self.build_with(|_| Job::run)
    }
}
