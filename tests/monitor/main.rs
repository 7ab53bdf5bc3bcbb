//! The monitor's thread against real pools. Its decisions are tested in `src/monitor/judge`.

extern crate common;

mod settings;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::{Latch, PATIENCE, assert_ledger, wait_until};
use ringpool::monitor::{Event, Monitor, Trouble, Watch};
use ringpool::{Executor, Lanes, Pool};

const TICK: Duration = Duration::from_millis(2);

struct Heard(Receiver<(String, Event)>);

impl Heard {
    #[track_caller]
    fn next(&self) -> Event {
        self.0.recv_timeout(PATIENCE).expect("an event").1
    }

    #[track_caller]
    fn trouble(&self) -> Trouble {
        match self.next() {
            Event::Trouble(trouble) => trouble,
            other => panic!("expected trouble, heard: {other}"),
        }
    }
}

fn start(interval: Duration) -> (Monitor, Heard) {
    let (events, heard) = mpsc::channel();
    let monitor = Monitor::start(interval, move |pool, event| {
        drop(events.send((pool.name().to_owned(), event)));
    });
    (monitor.unwrap(), Heard(heard))
}

fn watching(pool: &Executor, watch: Watch) -> (Monitor, Heard) {
    let (monitor, heard) = start(TICK);
    let watch = watch.recover_after(5 * TICK);
    monitor.watch(pool.remote(), watch).unwrap();
    (monitor, heard)
}

fn pool(name: &str, capacity: usize) -> Executor {
    let builder = Pool::builder(name).workers(1).capacity(capacity);
    builder.record_latency(true).build().unwrap()
}

/// Keeps the only worker in a task until the latch is opened.
fn block(pool: &Executor) -> Latch {
    let latch = Latch::default();
    let held = latch.clone();
    pool.execute(move || held.wait()).unwrap();
    wait_until("the task starts", || pool.remote().workers()[0].busy);
    latch
}

#[test]
fn saturation_and_its_recovery_are_heard() {
    let pool = pool("io", 1);
    let (_monitor, heard) = watching(&pool, Watch::new().saturation(0.0));
    let latch = block(&pool);
    pool.execute(|| ()).unwrap();
    pool.execute(|| ()).unwrap_err();
    let trouble = heard.trouble();
    assert!(matches!(trouble, Trouble::Saturated { share, .. } if share > 0.3));
    latch.open();
    assert_eq!(heard.next(), Event::Recovered(trouble));
}

#[test]
fn a_wait_is_heard_while_the_task_is_still_queued() {
    let pool = pool("io", 1);
    let limit = 10 * TICK;
    let latch = block(&pool);
    let (_monitor, heard) = watching(&pool, Watch::new().wait(0.99, limit));
    pool.execute(|| ()).unwrap();
    let trouble = heard.trouble();
    assert!(matches!(trouble, Trouble::LongWait { wait, .. } if wait > limit));
    latch.open();
    assert_eq!(heard.next(), Event::Recovered(trouble));
}

#[test]
fn a_recorded_wait_counts_in_its_own_interval_only() {
    let pool = Pool::builder("io").core(0).max(1).capacity(1);
    let pool = pool.record_latency(true).build().unwrap();
    let (_monitor, heard) = watching(&pool, Watch::new().wait(1.0, Duration::ZERO));
    pool.execute(|| ()).unwrap();
    let trouble = heard.trouble();
    assert_eq!(heard.next(), Event::Recovered(trouble));
}

#[test]
fn a_stuck_worker_is_named_with_its_pool_and_the_past_is_not_judged() {
    let (well, ill) = (pool("well", 1), pool("ill", 1));
    let latch = block(&well);
    well.execute(|| ()).unwrap();
    well.execute(|| ()).unwrap_err();
    latch.open();
    assert!(well.flush(PATIENCE));

    let watch = Watch::new().saturation(0.0).stuck(10 * TICK);
    let (monitor, heard) = watching(&well, watch.clone());
    monitor.watch(ill.remote(), watch).unwrap();
    let latch = block(&ill);
    let (name, event) = heard.0.recv_timeout(PATIENCE).unwrap();
    assert_eq!(name, "ill");
    assert!(
        event
            .to_string()
            .starts_with("worker 0 has been in one task for ")
    );
    latch.open();
    assert!(matches!(
        heard.next(),
        Event::Recovered(Trouble::Stuck { worker: 0, .. })
    ));
}

#[test]
fn the_pool_grows_to_its_bound_and_shrinks_back() {
    let pool = pool("io", 16);
    let latch = Latch::default();
    for _ in 0..16 {
        let latch = latch.clone();
        pool.execute(move || latch.wait()).unwrap();
    }
    let (_monitor, heard) = watching(&pool, Watch::new().scale(1..=4).shrink_after(TICK));
    let sizes = || match heard.next() {
        Event::Resized { from, to, .. } => (from, to),
        other => panic!("expected a resize, heard: {other}"),
    };
    // A new worker may be slow to take a task, which looks like one too many.
    while sizes().1 < 4 {}
    wait_until("four tasks run", || pool.stats().running == 4);
    latch.open();
    while sizes() != (2, 1) {}
    wait_until("the others retire", || pool.stats().workers == 1);
    assert!(pool.flush(PATIENCE));
    let stats = pool.stats();
    assert_eq!((stats.completed, stats.largest_workers), (16, 4));
    assert_ledger(&stats);
}

#[test]
fn a_terminated_pool_recovers_and_is_let_go() {
    let hook = Arc::new(());
    let held = Arc::clone(&hook);
    let builder = Pool::builder("io").workers(1).capacity(1);
    let pool = builder
        .on_panic(move |_| drop(Arc::clone(&held)))
        .build()
        .unwrap();
    let (monitor, heard) = start(TICK);
    let watch = Watch::new().saturation(0.0).recover_after(Duration::MAX);
    monitor.watch(pool.remote(), watch).unwrap();
    let latch = block(&pool);
    while pool.execute(|| ()).is_ok() {}
    let trouble = heard.trouble();
    latch.open();
    drop(pool);
    assert_eq!(heard.next(), Event::Recovered(trouble));
    wait_until("the pool is freed", || Arc::strong_count(&hook) == 1);
}

#[test]
fn the_monitor_outlives_a_callback_whose_panic_panics() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in the payload");
        }
    }
    let pool = pool("io", 1);
    let monitor = Monitor::start(TICK, |_, _| std::panic::panic_any(Bomb)).unwrap();
    let watch = Watch::new().stuck(Duration::ZERO);
    monitor.watch(pool.remote(), watch).unwrap();
    let latch = block(&pool);
    wait_until("the trouble", || monitor.callback_panics() == 1);
    latch.open();
    wait_until("the recovery", || monitor.callback_panics() == 2);
}

#[test]
fn dropping_it_stops_the_thread_at_any_interval() {
    let pool = pool("io", 1);
    for interval in [Duration::ZERO, Duration::MAX] {
        let (monitor, heard) = start(interval);
        monitor.watch(pool.remote(), Watch::new()).unwrap();
        drop(monitor);
        assert_eq!(heard.0.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}

#[test]
fn the_callback_may_drop_its_own_monitor() {
    let pool = pool("io", 1);
    let slot = Arc::new(Mutex::new(None));
    let (own, (dropped, heard)) = (Arc::clone(&slot), mpsc::channel());
    let monitor = Monitor::start(TICK, move |_, _| {
        drop(own.lock().unwrap().take());
        dropped.send(()).unwrap();
    });
    let monitor = monitor.unwrap();
    let watch = Watch::new().stuck(Duration::ZERO);
    monitor.watch(pool.remote(), watch).unwrap();
    *slot.lock().unwrap() = Some(monitor);
    let latch = block(&pool);
    assert_eq!(heard.recv_timeout(PATIENCE), Ok(()));
    assert_eq!(
        heard.recv_timeout(PATIENCE),
        Err(RecvTimeoutError::Disconnected)
    );
    latch.open();
}

#[test]
fn a_bad_watch_names_the_setting_and_its_value() {
    let pool: Executor = Pool::builder("io").capacity(1).build().unwrap();
    let (monitor, _heard) = start(Duration::MAX);
    let (low, high) = (2, 8);
    for (watch, expected) in [
        (Watch::new().saturation(5.0), "`saturation` (5)"),
        (Watch::new().saturation(1.0), "`saturation` (1)"),
        (Watch::new().saturation(-0.1), "`saturation` (-0.1)"),
        (Watch::new().saturation(f64::NAN), "`saturation` (NaN)"),
        (Watch::new().wait(99.0, TICK), "`wait` (99)"),
        (Watch::new().wait(f64::NAN, TICK), "`wait` (NaN)"),
        (Watch::new().wait(0.99, TICK), "`record_latency(true)`"),
        (Watch::new().scale(0..=4), "`scale` (0..=4)"),
        (Watch::new().scale(high..=low), "`scale` (8..=2)"),
        (Watch::new().scale(1..=4097), "`scale` (1..=4097)"),
    ] {
        let error = monitor.watch(pool.remote(), watch).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_largest_bound_is_the_largest_pool() {
    let pool = pool("io", 1);
    let (monitor, _heard) = start(Duration::MAX);
    for most in [4096, 4097] {
        let watched = monitor.watch(pool.remote(), Watch::new().scale(1..=most));
        assert_eq!(watched.is_ok(), pool.resize(1, most).is_ok());
    }
}

#[test]
fn a_lane_can_be_watched_but_not_scaled() {
    let lanes = Lanes::builder("books", 3).capacity(4).build().unwrap();
    let (monitor, heard) = start(TICK);
    for lane in lanes.remotes() {
        let error = monitor.watch(lane.clone(), Watch::new().scale(1..=4));
        let error = error.unwrap_err().to_string();
        assert!(error.contains("`scale` (1..=4)"), "{error}");
        assert!(error.contains(lane.name()), "{error}");
        monitor.watch(lane, Watch::new().stuck(TICK)).unwrap();
    }

    let latch = Latch::default();
    let held = latch.clone();
    lanes.execute("AAPL", move || held.wait()).unwrap();
    let first = heard.0.recv_timeout(PATIENCE);
    latch.open();
    let (name, event) = first.unwrap();
    assert_eq!(name, format!("books-{}", lanes.index_of("AAPL")));
    assert!(matches!(event, Event::Trouble(Trouble::Stuck { .. })));
}
