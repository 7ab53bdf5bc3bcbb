//! Starts and places the threads of a trial.

use std::thread::{self, Scope};

use anyhow::Result;

use crate::{machine, tasks};

/// How many threads submit, and how many run tasks.
#[derive(Clone, Copy)]
pub struct Threads {
    pub producers: usize,
    pub workers: usize,
}

impl Threads {
    pub const PAIR: Self = Self {
        producers: 1,
        workers: 1,
    };

    /// Whether each can have a CPU. If not, none is pinned.
    pub fn fit(self) -> bool {
        self.producers + self.workers <= machine::cpus().len()
    }

    /// Runs `produce` on each producer's thread, with that thread's own sender.
    pub fn produce<S: Send, R: Send>(
        self,
        senders: Vec<S>,
        produce: impl Fn(S) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        assert_eq!(senders.len(), self.producers, "a sender for each producer");
        let mut results: Vec<_> = (0..self.producers).map(|_| None).collect();
        let mut bodies = Vec::<Body<'_>>::new();
        for (result, sender) in results.iter_mut().zip(senders) {
            let produce = &produce;
            bodies.push(Box::new(move || *result = Some(produce(sender))));
        }
        self.run(bodies);
        results.into_iter().flatten().collect()
    }

    fn run(self, producers: Vec<Body<'_>>) {
        tasks::reset(self.fit().then_some(self.producers));
        thread::scope(|scope| {
            for (index, produce) in producers.into_iter().enumerate() {
                scope.spawn(move || {
                    if self.fit() {
                        machine::pin(index);
                    }
                    produce();
                });
            }
        });
    }
}

/// Runs `produce` on the only producer's thread.
pub fn alone<S: Send, R: Send>(
    senders: impl Into<Vec<S>>,
    produce: impl Fn(S) -> Result<R> + Sync,
) -> Result<R> {
    Ok(Threads::PAIR.produce(senders.into(), produce)?.remove(0))
}

/// Boxed so that thread start-up is compiled once, not for each measure of each contender.
type Body<'a> = Box<dyn FnOnce() + Send + 'a>;

pub fn spawn<'scope>(scope: &'scope Scope<'scope, '_>, body: Body<'scope>) {
    scope.spawn(body);
}
