//! Handlers that hang between tasks, pauses, feeds and sampled latency.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ringpool::monitor::{Event, Monitor, Trouble, Watch};
use ringpool::{Batch, Driver, Failure, Handler, Idle, Job, Pool, Remote};

use crate::common::{Latch, wait_until};
use crate::{Heard, TICK, block, pool, start, watching};

/// Waits until the monitor has sampled every pool a number of times, and returns what it heard.
fn heard_for_a_while(monitor: &Monitor, heard: &Heard) -> Vec<Event> {
    let clock = pool("clock", 1);
    let latch = block(&clock);
    monitor
        .watch(clock.remote(), Watch::new().stuck(25 * TICK))
        .unwrap();
    let events = heard.0.iter().take_while(|(name, _)| name != "clock");
    let events = events.map(|(_, event)| event).collect();
    latch.open();
    assert!(matches!(heard.next(), Event::Recovered(_)));
    events
}

fn watching_remote(pool: Remote, watch: Watch) -> (Monitor, Heard) {
    let (monitor, heard) = start(TICK);
    monitor.watch(pool, watch).unwrap();
    (monitor, heard)
}

struct HangsIn(&'static str, Latch);

impl HangsIn {
    fn call(&self, method: &str) {
        if method == self.0 {
            self.1.wait();
        }
    }
}

impl Handler<u32> for HangsIn {
    fn handle(&mut self, _: u32) {}

    fn end_of_batch(&mut self) {
        self.call("end_of_batch");
    }

    fn tick(&mut self) {
        self.call("tick");
    }

    fn idle(&mut self) -> Idle {
        self.call("idle");
        Idle::MaySleep
    }
}

#[test]
fn a_hang_in_any_handler_method_is_stuck_and_stalls_the_queue() {
    for method in ["end_of_batch", "tick", "idle"] {
        let latch = Latch::default();
        let builder = Pool::single("sink", 8)
            .tick_every(TICK)
            .sample_latency(1000);
        let pool = builder
            .build_with_handler(HangsIn(method, latch.clone()))
            .unwrap();
        pool.submit(0).unwrap();
        let (monitor, heard) = watching_remote(pool.remote(), Watch::new().stuck(100 * TICK));
        let stuck = heard.trouble();
        assert!(
            matches!(stuck, Trouble::Stuck { in_task: false, .. }),
            "{method}: {stuck}"
        );

        (1..4).for_each(|n| _ = pool.submit(n).unwrap());
        monitor
            .watch(pool.remote(), Watch::new().wait(0.99, 10 * TICK))
            .unwrap();
        assert!(
            matches!(heard.trouble(), Trouble::LongWait { .. }),
            "{method}"
        );
        latch.open();
        assert_eq!(heard.next(), Event::Recovered(stuck), "{method}");
    }
}

#[test]
fn a_worker_that_polls_an_idle_hook_for_ever_is_well() {
    struct Polls(Arc<AtomicU64>);
    impl Handler<u32> for Polls {
        fn handle(&mut self, _: u32) {}
        fn idle(&mut self) -> Idle {
            self.0.fetch_add(1, Relaxed);
            std::thread::sleep(TICK / 4);
            Idle::StayAwake
        }
    }
    let polls = Arc::new(AtomicU64::new(0));
    let builder = Pool::single("agent", 8).delays(true).record_latency(true);
    let pool = builder
        .build_with_handler(Polls(Arc::clone(&polls)))
        .unwrap();
    pool.submit_after(1, Duration::from_secs(3600)).unwrap();
    let limit = 250 * TICK;
    let watch = Watch::new().stuck(limit).wait(0.99, limit);
    let (_monitor, heard) = watching_remote(pool.remote(), watch);
    wait_until("it has polled for longer than the limit", || {
        polls.load(Relaxed) > 1500
    });
    assert_eq!(heard.0.try_recv().ok(), None);
}

#[test]
fn a_paused_pool_is_neither_stalled_nor_resized() {
    let pool = Pool::fixed("orders", 2, 2)
        .record_latency(true)
        .build()
        .unwrap();
    pool.pause();
    let watch = Watch::new().wait(0.99, TICK).stuck(10 * TICK);
    let (monitor, heard) = watching(&pool, watch.scale(1..=8).shrink_after(TICK));
    for _ in 0..2 {
        while pool.execute(|| ()).is_ok() {}
        assert_eq!(heard_for_a_while(&monitor, &heard), []);
    }
    assert_eq!(pool.stats().max, 2);
}

#[test]
fn a_stalled_feed_is_heard_and_its_pool_grows_only_once_it_is_gone() {
    let pool = pool("quotes", 8);
    let mut feed = pool.feed(8).unwrap();
    let latch = block(&pool);
    let (monitor, heard) = watching(&pool, Watch::new().wait(0.99, 10 * TICK).scale(1..=2));
    feed.try_submit(Job::new(|| ())).unwrap();
    assert!(matches!(heard.trouble(), Trouble::LongWait { .. }));
    assert_eq!(heard_for_a_while(&monitor, &heard), []);

    drop(feed);
    assert_eq!(pool.drain().len(), 1);
    pool.execute(|| ()).unwrap();
    while !matches!(heard.next(), Event::Resized { from: 1, to: 2, .. }) {}
    latch.open();
}

#[test]
fn a_pool_with_one_handler_is_refused_a_scale_with_the_reason() {
    let pool = Pool::single("sink", 8)
        .build_with_handler(drop::<u32>)
        .unwrap();
    let (monitor, _heard) = start(Duration::MAX);
    let error = monitor
        .watch(pool.remote(), Watch::new().scale(1..=2))
        .unwrap_err();
    assert!(
        error.to_string().contains("`build_with_handler`"),
        "{error}"
    );
}

#[test]
fn sampled_waits_are_judged() {
    let (driver, minute) = (Driver::new(), Duration::from_secs(60));
    let builder = Pool::single("io", 64).sample_latency(8).driver(&driver);
    let pool = builder.build().unwrap();
    let (_monitor, heard) = watching(&pool, Watch::new().wait(0.5, minute / 2));
    pool.pause();
    (0..64).for_each(|_| _ = pool.execute(|| ()).unwrap());
    driver.advance(minute);
    pool.resume();
    driver.run_until_idle();
    assert!(matches!(heard.trouble(), Trouble::LongWait { wait, .. } if wait >= minute));
}

#[test]
fn a_lingering_batch_does_not_keep_a_pool_from_shrinking() {
    let batch = Batch::new(500).linger(Duration::MAX);
    let pool = Pool::fixed("logs", 4, 64).build_batched(batch, |_| |_: &[u32]| Ok(()));
    let pool = pool.unwrap();
    (0..40).for_each(|task| pool.try_submit(task).unwrap());
    wait_until("all are in batches", || pool.stats().running == 40);
    let watch = Watch::new().scale(1..=4).shrink_after(TICK);
    let (_monitor, heard) = watching_remote(pool.remote(), watch);
    assert!(matches!(
        heard.next(),
        Event::Resized { from: 4, to: 3, .. }
    ));
}

#[test]
fn a_worker_that_backs_off_from_its_sink_is_occupied() {
    let (driver, hour) = (Driver::new(), Duration::from_secs(3600));
    let batch = Batch::new(2).linger(hour).retry_for(hour);
    let builder = Pool::single("logs", 8).driver(&driver);
    let pool = builder.build_batched(batch, |_| |_: &[u32]| Err(Failure::retry("down")));
    let pool = pool.unwrap();
    for is_occupied in [false, true] {
        pool.submit(0).unwrap();
        driver.run_until_idle();
        let worker = pool.remote().workers()[0];
        assert_eq!((worker.occupied, worker.in_call), (is_occupied, false));
    }
}
