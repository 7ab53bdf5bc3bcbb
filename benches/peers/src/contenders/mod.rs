//! The queues and pools being compared.

pub mod feeds;
pub mod jdk;
pub mod ours;
pub mod pipelines;
pub mod pools;
pub mod queues;
pub mod records;
pub mod single;

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use crate::tasks::Task;

/// The bound of every queue that can have one.
pub const CAPACITY: usize = 4096;

pub struct Contender<O> {
    pub name: &'static str,
    /// Whether it allows only one thread to submit.
    pub single_producer: bool,
    /// Starts the contender, measures it for about this long and stops it.
    pub trial: Box<dyn Fn(Duration) -> Result<O>>,
}

impl<O> Contender<O> {
    pub fn new(name: &'static str, trial: impl Fn(Duration) -> Result<O> + 'static) -> Self {
        let trial = Box::new(trial);
        Self {
            name,
            single_producer: false,
            trial,
        }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn single_producer(self) -> Self {
        Self {
            single_producer: true,
            ..self
        }
    }
}

/// One producer's way into a contender.
pub trait Sender<T: Task>: Send {
    /// Submits once, and says whether the task was accepted.
    fn offer(&mut self, task: T) -> bool;

    #[inline]
    fn put(&mut self, task: T) {
        while !self.offer(task) {}
    }

    /// Waits for room, if the contender has a way to.
    #[inline]
    fn put_blocking(&mut self, task: T) {
        self.put(task);
    }

    /// Submits the tasks together, if the contender has a way to.
    #[inline]
    fn put_batch(&mut self, values: Range<u64>) {
        values.for_each(|value| self.put(T::new(value)));
    }
}

/// A sender that has nothing but `offer`.
#[derive(Clone)]
pub struct Offer<F>(pub F);

impl<T: Task, F: FnMut(T) -> bool + Send> Sender<T> for Offer<F> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        (self.0)(task)
    }
}
