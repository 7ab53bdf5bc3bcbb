//! A sink that tests control, and what it saw.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringpool::policy::Policy;
use ringpool::{Batch, Builder, Driver, Failure, Loss, Pool, Stats};

use crate::common::{Log, assert_ledger};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

type Answer = Arc<dyn Fn(&[u32]) -> Result<(), Failure> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) driver: Driver,
    /// Each call's time in milliseconds, and its batch.
    pub(crate) calls: Log<(u128, Vec<u32>)>,
    pub(crate) written: Log<u32>,
    pub(crate) lost: Log<(u32, Loss)>,
    pub(crate) errors: Log<String>,
    pub(crate) panics: Log<String>,
    answer: Arc<Mutex<Answer>>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self {
            driver: Driver::new(),
            calls: Log::new(),
            written: Log::new(),
            lost: Log::new(),
            errors: Log::new(),
            panics: Log::new(),
            answer: Arc::new(Mutex::new(Arc::new(|_| Ok(())))),
        }
    }

    /// For a policy with receipts, which a virtual clock does not allow.
    pub(crate) fn in_real_time() -> Self {
        let driver = Driver::real_time();
        driver.run_until_idle();
        Self {
            driver,
            ..Self::new()
        }
    }

    pub(crate) fn answer(
        &self,
        how: impl Fn(&[u32]) -> Result<(), Failure> + Send + Sync + 'static,
    ) {
        *self.answer.lock().unwrap() = Arc::new(how);
    }

    pub(crate) fn go_down(&self) {
        self.answer(|_| Err(Failure::retry("down")));
    }

    pub(crate) fn come_up(&self) {
        self.answer(|_| Ok(()));
    }

    pub(crate) fn sink(&self) -> impl FnMut(&[u32]) -> Result<(), Failure> + use<> {
        let rig = self.clone();
        move |batch| {
            rig.calls
                .push((rig.driver.elapsed().as_millis(), batch.to_vec()));
            let answer = Arc::clone(&rig.answer.lock().unwrap());
            answer(batch).map(|()| batch.iter().for_each(|&task| rig.written.push(task)))
        }
    }

    pub(crate) fn watch<P>(&self, builder: Builder<u32, P>) -> Builder<u32, P> {
        let (lost, errors, panics) = (self.lost.clone(), self.errors.clone(), self.panics.clone());
        builder
            .driver(&self.driver)
            .on_loss(move |task, why| lost.push((task, why)))
            .on_sink_failure(move |failure| errors.push(failure.to_string()))
            .on_panic(move |panic| panics.push(panic.message().to_owned()))
    }

    pub(crate) fn build<P: Policy<u32>>(
        &self,
        builder: Builder<u32, P>,
        batch: Batch,
    ) -> Pool<u32, P> {
        let rig = self.clone();
        self.watch(builder)
            .build_batched(batch, move |_| rig.sink())
            .unwrap()
    }

    pub(crate) fn pool(&self, batch: Batch) -> Pool<u32> {
        self.build(single(), batch)
    }

    /// Submits the tasks, and lets the workers do all that takes no time.
    pub(crate) fn submit<P: Policy<u32>>(
        &self,
        pool: &Pool<u32, P>,
        tasks: impl IntoIterator<Item = u32>,
    ) {
        for task in tasks {
            pool.submit(task).unwrap();
        }
        self.driver.run_until_idle();
    }

    pub(crate) fn batches(&self) -> Vec<Vec<u32>> {
        self.calls.items().into_iter().map(|call| call.1).collect()
    }

    pub(crate) fn times(&self) -> Vec<u128> {
        self.calls.items().into_iter().map(|call| call.0).collect()
    }
}

pub(crate) fn single() -> Builder<u32> {
    Pool::single("batched", 100)
}

/// `running`, `completed`, `failed` and `replayed`, from a ledger that balances.
#[track_caller]
pub(crate) fn counts(stats: &Stats) -> (usize, u64, u64, u64) {
    assert_ledger(stats);
    (stats.running, stats.completed, stats.failed, stats.replayed)
}
