//! A small pool of orders whose handler the test controls.

use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::Duration;

use ringpool::policy::Backoff;
use ringpool::spill::store::Store;
use ringpool::spill::{DeadLetter, Handle, KeyState, Mode, Spill, fallible};
use ringpool::{Admission, Loss, Pool, Reason};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::common::{PATIENCE, assert_ledger, wait_until};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) id: u32,
    pub(crate) note: String,
}

pub(crate) fn order(id: u32) -> Order {
    Order {
        id,
        note: String::new(),
    }
}

pub(crate) fn spill(store: impl Into<Box<dyn Store>>) -> Spill<Order> {
    let quickly = Backoff::fixed(Duration::from_millis(5));
    Spill::new(store, |order: &Order| order.id)
        .mode(Mode::Overflow)
        .backoff(quickly)
}

/// What handlers and hooks have seen.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) started: Vec<u32>,
    pub(crate) losses: Vec<(u32, Loss)>,
    pub(crate) alerts: Vec<DeadLetter>,
    paused: bool,
}

#[derive(Default)]
struct Watch(Mutex<Seen>, Condvar);

/// One worker and a capacity of 1.
pub(crate) struct Rig {
    pub(crate) pool: Pool<Order, Spill<Order>>,
    pub(crate) handle: Handle,
    watch: Arc<Watch>,
}

impl Rig {
    pub(crate) fn new(spill: Spill<Order>) -> Self {
        Self::start(spill, false, |_, _| Ok(()))
    }

    /// Handlers wait until `resume`.
    pub(crate) fn paused(spill: Spill<Order>) -> Self {
        Self::start(spill, true, |_, _| Ok(()))
    }

    /// `work` gets the order and which attempt this is, from 1.
    pub(crate) fn start(
        spill: Spill<Order>,
        paused: bool,
        work: fn(&Order, usize) -> Result<(), String>,
    ) -> Self {
        let watch = Arc::new(Watch(
            Mutex::new(Seen {
                paused,
                ..Seen::default()
            }),
            Condvar::new(),
        ));
        let (alerts, losses, handlers) = (watch.clone(), watch.clone(), watch.clone());
        let spill = spill
            .on_dead_letter(move |letter| alerts.0.lock().unwrap().alerts.push(letter.clone()));
        let handle = spill.handle();
        let pool = Pool::builder("orders")
            .workers(1)
            .capacity(1)
            .policy(spill)
            .on_loss(move |order: Order, why| losses.0.lock().unwrap().losses.push((order.id, why)))
            .build_with(move |_| {
                let watch = handlers.clone();
                fallible(move |order: Order| {
                    let mut seen = watch.0.lock().unwrap();
                    seen.started.push(order.id);
                    let attempt = seen.started.iter().filter(|&&id| id == order.id).count();
                    drop(watch.1.wait_while(seen, |seen| seen.paused));
                    work(&order, attempt)
                })
            })
            .unwrap();
        Self {
            pool,
            handle,
            watch,
        }
    }

    pub(crate) fn seen<R>(&self, look: impl FnOnce(&Seen) -> R) -> R {
        look(&self.watch.0.lock().unwrap())
    }

    pub(crate) fn started(&self) -> Vec<u32> {
        self.seen(|seen| seen.started.clone())
    }

    pub(crate) fn resume(&self) {
        self.watch.0.lock().unwrap().paused = false;
        self.watch.1.notify_all();
    }

    /// Fills a paused pool with orders 0 and 1.
    pub(crate) fn saturate(&self) {
        assert_eq!(self.pool.submit(order(0)).unwrap(), Admission::Accepted);
        wait_until("the first order starts", || self.started() == [0]);
        assert_eq!(self.pool.submit(order(1)).unwrap(), Admission::Accepted);
    }

    /// Submits the orders, which must all spill, and waits until they are durable.
    #[track_caller]
    pub(crate) fn store(&self, ids: impl IntoIterator<Item = u32>) {
        for id in ids {
            assert_eq!(self.pool.submit(order(id)).unwrap(), Admission::Deferred);
        }
        self.handle.wait_durable(PATIENCE).unwrap();
    }

    #[track_caller]
    pub(crate) fn assert_refuses(&self, order: Order, reason: Reason) {
        let refusal = self.pool.submit(order.clone()).unwrap_err();
        assert_eq!((refusal.reason(), refusal.into_inner()), (reason, order));
    }

    pub(crate) fn state(&self, id: u32) -> KeyState {
        self.handle.state(&id.to_string()).unwrap()
    }

    #[track_caller]
    pub(crate) fn await_drained(&self) {
        wait_until("the store is drained", || {
            self.handle.usage().is_ok_and(|usage| usage.pending == 0)
        });
    }

    #[track_caller]
    pub(crate) fn finish(&self) {
        self.pool.shutdown();
        self.resume();
        assert!(self.pool.await_termination(PATIENCE));
        assert_ledger(&self.pool.stats());
    }

    pub(crate) fn figure(&self, name: &str) -> u64 {
        let figures = self.pool.remote().figures();
        figures
            .iter()
            .find(|figure| figure.name == name)
            .unwrap()
            .value
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.resume();
    }
}

#[track_caller]
pub(crate) fn wait_until_done(handle: &Handle, key: &str) {
    wait_until(&format!("order {key} is done"), || {
        handle.state(key).unwrap() == KeyState::Done
    });
}

/// Stores the tasks through a pool that runs none of them.
pub(crate) fn store_only<T>(spill: Spill<T>, tasks: impl IntoIterator<Item = T>)
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    let spill = spill.mode(Mode::Always);
    let handle = spill.handle();
    let pool = Pool::single("idle", 1).policy(spill);
    let pool = pool.build_with(|_| |_: T| unreachable!()).unwrap();
    pool.pause();
    for task in tasks {
        assert_eq!(pool.submit(task).unwrap(), Admission::Deferred);
    }
    handle.wait_durable(PATIENCE).unwrap();
    drop(pool.shutdown_now());
}

/// Runs what is stored, and returns what the handler got and the errors of the dead letters.
pub(crate) fn drain<T>(spill: Spill<T>) -> (Vec<T>, Vec<String>)
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    let (handle, (ran, runs)) = (spill.handle(), mpsc::channel());
    let pool = Pool::single("drain", 8).policy(spill).build_with(move |_| {
        let ran = ran.clone();
        move |task: T| ran.send(task).unwrap()
    });
    wait_until("the store is drained", || {
        handle.usage().unwrap().pending == 0
    });
    drop(pool.unwrap());
    let letters = handle.dead_letters(None, usize::MAX).unwrap();
    let errors = letters.into_iter().map(|letter| letter.error);
    (runs.try_iter().collect(), errors.collect())
}
