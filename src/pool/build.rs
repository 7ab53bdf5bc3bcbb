//! Starting the pool that a builder describes.

use std::any::TypeId;
use std::convert::Infallible;
use std::error::Error;
use std::sync::{Arc, Mutex};

use super::batch::Weigh;
use super::{Batch, Builder, Pool, Submitter};
use crate::engine::Engine;
use crate::engine::lifecycle::shutdown::TerminationGuard;
use crate::engine::worker::{Consumer, in_batches, one_by_one};
use crate::error::BoxError;
use crate::policy::{Link, Policy};
use crate::{AfterPanic, BuildError, Failure, Handler, Job, WorkerInfo};

impl<T: Send + 'static, P: Policy<T>> Builder<T, P> {
    /// Starts a pool in which each worker has its own [`Handler`].
    ///
    /// `factory` runs on the worker's thread, after pinning, and again after a handler panics.
    pub fn build_with<F, H>(self, factory: F) -> Result<Pool<T, P>, BuildError>
    where
        F: Fn(&WorkerInfo) -> H + Send + Sync + 'static,
        H: Handler<T>,
    {
        self.try_build_with(move |worker| Ok::<_, Infallible>(factory(worker)))
    }

    /// Like [`build_with`](Self::build_with), for a factory that can fail without panicking.
    ///
    /// If it fails for a worker that the build starts, its error is the [`BuildError`]'s `source`.
    /// Each failure is also counted in `hook_panics`, and its text goes to `on_panic`. A worker that
    /// has no handler tries again when there are tasks, and if it is the last, those tasks are lost
    /// as [`NoWorker`](crate::Loss::NoWorker) when it fails. After four failures in a row it pauses
    /// between tries, for 1 ms and doubling up to 1 s.
    ///
    /// ```
    /// use std::error::Error;
    /// use std::fs::File;
    /// use std::io::{self, Write};
    ///
    /// let built = ringpool::Pool::single("log", 1024).try_build_with(|_| {
    ///     let mut file = File::create("/no/such/folder/log")?;
    ///     Ok::<_, io::Error>(move |line: String| writeln!(file, "{line}").expect("it is writable"))
    /// });
    /// let error = built.unwrap_err();
    /// let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    /// assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::NotFound));
    /// ```
    pub fn try_build_with<F, H, E>(self, factory: F) -> Result<Pool<T, P>, BuildError>
    where
        F: Fn(&WorkerInfo) -> Result<H, E> + Send + Sync + 'static,
        H: Handler<T>,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        if self.draft.needs_sinks {
            let problem = "it is for the sinks of `build_batched`, and this pool has handlers";
            return Err(BuildError::new("batch", "a table", problem));
        }
        self.start(move |worker| factory(worker).map(one_by_one).map_err(E::into))
    }

    /// Starts a pool whose workers gather tasks into batches, and lend each batch to a sink that may
    /// fail. A task counts as completed only when the sink has returned `Ok` for it.
    ///
    /// | The sink | Without a spill | With one |
    /// |---|---|---|
    /// | Returns [`Failure::retry`] | The batch is retried, without limit unless [`Batch::retry_for`] sets one | A stored batch is retried for as long as it takes, or stays stored at a shutdown |
    /// | Returns [`Failure::permanent`] | The batch is split until the bad tasks are alone, and they go to `on_loss` | They become dead letters |
    /// | Panics | Likewise, with a new sink from `factory` | They are retried, and then become dead letters |
    ///
    /// So a sink may see a task again, and should take a batch whole or not at all.
    /// [`flush`](crate::Remote::flush) and shutdown close a batch early. The manual's `docs/batches.md` has
    /// the rest.
    ///
    /// ```
    /// use std::io::{Write, stdout};
    /// use std::time::Duration;
    /// use ringpool::{Batch, Failure, Pool};
    ///
    /// let batch = Batch::new(500).linger(Duration::from_millis(200));
    /// let log = Pool::single("log", 4096).build_batched(batch, |_worker| {
    ///     |lines: &[String]| stdout().write_all(lines.concat().as_bytes()).map_err(Failure::retry)
    /// })?;
    /// log.submit("started\n".to_owned())?;
    /// assert!(log.flush(Duration::from_secs(5)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn build_batched<F, S>(
        mut self,
        batch: Batch<impl Weigh<T>>,
        factory: F,
    ) -> Result<Pool<T, P>, BuildError>
    where
        F: Fn(&WorkerInfo) -> S + Send + Sync + 'static,
        S: FnMut(&[T]) -> Result<(), Failure>,
    {
        self.draft.check_for_sinks()?;
        self.hooks.batch = Some(batch.check()?);
        self.start(move |worker| Ok(in_batches(factory(worker))))
    }

    fn start<C: Consumer<T>>(
        self,
        factory: impl Fn(&WorkerInfo) -> Result<C, BoxError> + Send + Sync + 'static,
    ) -> Result<Pool<T, P>, BuildError> {
        let Self {
            mut draft,
            hooks,
            mut policy,
            ..
        } = self;
        draft.settings.receipts = policy.wants_receipts();
        let has_jobs = TypeId::of::<T>() == TypeId::of::<Job>();
        draft.settings.purges = has_jobs && draft.settings.keys.is_none();
        // A job or a sink keeps no state that a fresh one would get wrong, and a spill retries.
        if has_jobs || C::BATCHES || draft.settings.receipts {
            draft.after_panic.get_or_insert(AfterPanic::Replace);
        }
        let (settings, sizes) = draft.check()?;
        let engine = Arc::new(Engine::new(settings, sizes, hooks)?);
        // A panic in an idle hook can stop the pool before the policy is attached.
        let guard = TerminationGuard::new(Arc::clone(&engine));
        let link = Link::new(guard.expect("nothing has closed the pool"));
        engine.settings.runtime.serve(&engine);
        let opened = engine.open(factory);
        let started = opened.and_then(|()| {
            let attached = engine.hooks.contain(|| policy.attach(&link));
            attached.unwrap_or_else(|message| {
                let problem = format!("it panicked: {message}");
                Err(BuildError::new(
                    "policy",
                    std::any::type_name::<P>(),
                    problem,
                ))
            })
        });
        // After a failure, dropping the pool ends whatever did start.
        let pool = Pool(Submitter::new(engine, policy));
        drop(link);
        started.map(|()| pool)
    }

    /// Starts a pool of one permanent worker, and gives it a handler that you already own, such as
    /// one with a connected socket. [`Finished`](crate::Finished) gets it back.
    ///
    /// There can be no second handler, so a panic [stops](crate::AfterPanic::Stop) the pool, and it
    /// cannot be resized.
    pub fn build_with_handler<H>(mut self, handler: H) -> Result<Pool<T, P>, BuildError>
    where
        H: Handler<T> + Send + 'static,
    {
        self.draft.keep_one_handler()?;
        let handler = Mutex::new(Some(handler));
        self.try_build_with(move |_| {
            let handler = handler.lock().ok().and_then(|mut handler| handler.take());
            handler.ok_or("the pool's one handler has ended")
        })
    }
}

impl<P: Policy<Job>> Builder<Job, P> {
    /// Starts a pool of closures.
    pub fn build(self) -> Result<Pool<Job, P>, BuildError> {
        self.build_with(|_| Job::run)
    }
}
