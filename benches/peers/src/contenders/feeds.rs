//! ringpool's feeds, and `submit_from` on a feed or the shared ring.

use std::ops::Range;
use std::time::Duration;

use ringpool::policy::{Abort, Policy};
use ringpool::{Batch, Feed, Pool, Wait};

use super::{CAPACITY, Contender, Sender, ours};
use crate::measures::Measure;
use crate::tasks::Task;

/// One feed to a spinning worker.
pub fn feed<M: Measure>(measure: M) -> Contender<M::Output> {
    feeds("ringpool, feed", measure, Wait::Spin, CAPACITY).single_producer()
}

/// A feed of this capacity for each producer.
pub fn feeds<M: Measure>(
    name: &'static str,
    measure: M,
    wait: Wait,
    capacity: usize,
) -> Contender<M::Output> {
    Contender::new(name, move |span| {
        let pool = ours::start(ours::builder(1).wait(wait))?;
        let feeds = (0..measure.threads().producers).map(|_| pool.feed(capacity).map(Staged::new));
        measure.run(feeds.collect::<Result<Vec<_>, _>>()?, span)
    })
}

/// A feed in a pool with other settings, each beside a bare one.
pub fn configured<M: Measure>(measure: M) -> [Contender<M::Output>; 4] {
    let spinning = || ours::builder::<M::Task>(1).wait(Wait::Spin);
    let run = move |feed: Feed<M::Task>, span| measure.run(vec![Staged::new(feed)], span);
    [
        Contender::new("under a boxed policy", move |span| {
            let pool = ours::start(spinning().policy(Box::new(Abort) as Box<dyn Policy<M::Task>>))?;
            run(pool.feed(CAPACITY)?, span)
        }),
        Contender::new("into `build_batched`, of 512", move |span| {
            let sink = |tasks: &[M::Task]| {
                tasks.iter().for_each(|task| task.run());
                Ok(())
            };
            let pool = spinning().build_batched(Batch::new(512), move |_| sink)?;
            run(pool.feed(CAPACITY)?, span)
        }),
        Contender::new("`priorities(2)`, at the top level", move |span| {
            let pool = ours::start(spinning().priorities(2))?;
            run(pool.feed_at(1, CAPACITY)?, span)
        }),
        Contender::new("`priorities(2)`, at the lower level", move |span| {
            let pool = ours::start(spinning().priorities(2))?;
            run(pool.feed(CAPACITY)?, span)
        }),
    ]
}

/// `submit_from` on the shared ring of a spinning pool.
pub fn shared_ring<M: Measure>(measure: M) -> Contender<M::Output> {
    Contender::new("ringpool, shared ring, `submit_from`", move |span| {
        let pool = ours::start(ours::builder(1).wait(Wait::Spin))?;
        measure.run_shared(Staged::new(&pool), span)
    })
}

/// A way into a pool, with the vector in which its producer gathers a batch.
#[derive(Clone)]
struct Staged<S, T> {
    inlet: S,
    batch: Vec<T>,
}

impl<S, T> Staged<S, T> {
    fn new(inlet: S) -> Self {
        let batch = Vec::new();
        Self { inlet, batch }
    }
}

impl<T: Task> Sender<T> for Staged<Feed<T>, T> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.inlet.try_submit(task).is_ok()
    }

    #[inline]
    fn put_blocking(&mut self, task: T) {
        let result = self.inlet.submit_timeout(task, Duration::MAX);
        result.expect("the pool is open");
    }

    #[inline]
    fn put_batch(&mut self, values: Range<u64>) {
        self.batch.extend(values.map(T::new));
        while self.inlet.submit_from(&mut self.batch).is_err() {}
    }
}

impl<T: Task> Sender<T> for Staged<&Pool<T>, T> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.inlet.submit(task).is_ok()
    }

    #[inline]
    fn put_batch(&mut self, values: Range<u64>) {
        self.batch.extend(values.map(T::new));
        while self.inlet.submit_from(&mut self.batch).is_err() {}
    }
}
