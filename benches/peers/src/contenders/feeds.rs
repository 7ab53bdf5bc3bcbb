//! ringpool's feeds, and `submit_from` on a feed or the shared ring.

use std::ops::Range;
use std::time::Duration;

use ringpool::{Feed, Pool, Wait};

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
