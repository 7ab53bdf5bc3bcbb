//! ringpool itself.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use ringpool::policy::Policy;
use ringpool::{Builder, Driver, Executor, Job, Pool, State, Wait};

use super::{CAPACITY, Contender, Sender};
use crate::measures::Measure;
use crate::tasks::Task;

pub fn builder<T: Send + 'static>(workers: usize) -> Builder<T> {
    Pool::builder("bench").workers(workers).capacity(CAPACITY)
}

pub fn start<T: Task, P: Policy<T>>(builder: Builder<T, P>) -> Result<Pool<T, P>> {
    Ok(builder.build_with(|_| T::run)?)
}

/// A typed pool with the settings that `set` adds.
pub fn typed<M: Measure, P: Policy<M::Task>>(
    name: &'static str,
    measure: M,
    set: impl Fn(Builder<M::Task>) -> Builder<M::Task, P> + 'static,
) -> Contender<M::Output> {
    Contender::new(name, move |span| {
        let pool = start(set(builder(measure.threads().workers)))?;
        measure.run_shared(&pool, span)
    })
}

pub fn spinning<M: Measure>(measure: M) -> Contender<M::Output> {
    typed("ringpool, spinning", measure, |pool| pool.wait(Wait::Spin))
}

/// A pool whose worker is stepped by a thread of the program's own.
pub fn driven<M: Measure>(measure: M) -> Contender<M::Output> {
    Contender::new("ringpool, `Driver::real_time`", move |span| {
        let driver = Driver::real_time();
        let pool = start(builder(1).driver(&driver))?;
        thread::scope(|scope| {
            scope.spawn(|| while driver.step() || pool.state() != State::Terminated {});
            let result = measure.run_shared(&pool, span);
            pool.shutdown();
            result
        })
    })
}

pub fn defaults<M: Measure>(measure: M) -> Contender<M::Output> {
    typed("ringpool, defaults", measure, |pool| pool)
}

impl<T: Task, P: Policy<T>> Sender<T> for &Pool<T, P> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.submit(task).is_ok()
    }

    #[inline]
    fn put_blocking(&mut self, task: T) {
        let result = self.submit_timeout(task, Duration::MAX);
        result.expect("the pool is open");
    }

    #[inline]
    fn put_batch(&mut self, mut values: Range<u64>) {
        while !values.is_empty() {
            let (taken, _) = self.submit_batch(&mut values.clone().map(T::new));
            values.start += taken as u64;
        }
    }
}

/// A pool of closures with all defaults.
pub fn closures<M: Measure>(measure: M) -> Contender<M::Output> {
    Contender::new("ringpool, closures", move |span| {
        let pool = builder::<Job>(measure.threads().workers).build()?;
        measure.run_shared(Closures(&pool), span)
    })
}

#[derive(Clone)]
struct Closures<'a>(&'a Executor);

impl<T: Task> Sender<T> for Closures<'_> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.0.execute(move || task.run()).is_ok()
    }

    /// Retries with the job that came back, so that a large closure is boxed only once.
    #[inline]
    fn put(&mut self, task: T) {
        let mut result = self.0.execute(move || task.run());
        while let Err(rejected) = result {
            result = self.0.submit(rejected.into_inner());
        }
    }

    #[inline]
    fn put_blocking(&mut self, task: T) {
        let result = self
            .0
            .submit_timeout(Job::new(move || task.run()), Duration::MAX);
        result.expect("the pool is open");
    }
}
