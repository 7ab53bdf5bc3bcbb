//! What allocates and what does not, by a counting allocator.

#[path = "common/heap.rs"]
mod heap;

use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use common::{Latch, PATIENCE, wait_until};
use ringpool::policy::{Abort, CallerRuns, Discard, DiscardOldest, Inline, Policy};
use ringpool::{Builder, Driver, Job, Options, Pool, Wait};

/// Counts on a new thread, so that anything set up at a thread's first submit counts too.
fn allocations(work: impl FnOnce() + Send) -> u64 {
    let count = || heap::allocated(work).0;
    thread::scope(|scope| scope.spawn(count).join().unwrap())
}

fn closure<const BYTES: usize>() -> impl FnOnce() + Send {
    let bytes = [7_u8; BYTES];
    move || _ = black_box(bytes)
}

fn kinds<T: 'static>() -> [Builder<T>; 13] {
    let base = || Pool::single("test", 8).wait(Wait::Park).on_loss(|_, _| {});
    [
        base(),
        base().capacity(0),
        base().record_latency(true),
        base().priorities(3),
        base().delays(true),
        base().sample_latency(4),
        base().max_bytes(5, |_| 1),
        base().priorities(2).reserve(1, 2),
        base().priorities(2).capacity_for(0, 4),
        base().max_capacity(16),
        base().max_wait(PATIENCE),
        base().conflate(4, |_| None),
        base().conflate(4, |_| Some(1)),
    ]
}

/// Wakes the worker and holds it, fills the queue, overflows it, and submits after shutdown.
fn submit_everywhere<T: Send + 'static, P: Policy<T>>(builder: Builder<T, P>, task: fn() -> T) {
    let latch = Latch::default();
    let hold = latch.clone();
    let pool = builder.build_with(move |_| {
        let hold = hold.clone();
        move |_| hold.wait()
    });
    let pool = pool.unwrap();
    let submit = || {
        for _ in 0..2_000 {
            drop(pool.submit(task()));
            drop(pool.try_submit(task()));
            drop(pool.submit_batch(&mut std::iter::repeat_with(task).take(2)));
        }
    };
    let open = allocations(submit);
    let stats = pool.stats();
    pool.shutdown();
    let closed = allocations(submit);
    latch.open();
    assert!(
        stats.accepted > 0 && stats.saturated + stats.superseded > 5_000,
        "{stats:?}"
    );
    assert_eq!((open, closed), (0, 0), "{}", std::any::type_name::<P>());
}

fn under<T: Send + 'static, P: Policy<T> + Copy>(policy: P, task: fn() -> T) {
    let throttled = Pool::single("test", 8).rate_limit(100, Duration::from_millis(1));
    for builder in kinds().into_iter().chain([throttled]) {
        submit_everywhere(builder.policy(policy), task);
    }
}

#[test]
fn typed_submits_allocate_nothing_accepted_or_refused() {
    let task = || [7_u64; 16];
    under(Abort, task);
    under(Inline(drop), task);
    under(Discard, task);
    under(DiscardOldest, task);
}

#[test]
fn a_48_byte_closure_allocates_nothing_accepted_or_refused() {
    let job = || Job::new(closure::<48>());
    under(Abort, job);
    under(CallerRuns, job);
    under(Discard, job);
    under(DiscardOldest, job);
}

#[test]
fn execute_boxes_only_an_oversized_closure_and_spawn_allocates_once() {
    let pool = Pool::single("test", 8).build().unwrap();
    assert_eq!(allocations(|| drop(pool.execute(closure::<48>()))), 0);
    assert_eq!(allocations(|| drop(pool.execute(closure::<49>()))), 1);
    assert_eq!(allocations(|| drop(pool.spawn(|| {}))), 1);
    assert_eq!(allocations(|| drop(pool.spawn(closure::<1000>()))), 1);
    let joined = allocations(|| {
        let handle = pool.spawn(|| [7_u8; 1000]).unwrap();
        wait_until("it has run", || handle.is_finished());
        assert_eq!(handle.join(), Ok([7; 1000]));
    });
    assert_eq!(joined, 1);
    assert_eq!(pool.stats().accepted, 5);
}

#[test]
fn a_worker_allocates_nothing_between_tasks() {
    for builder in kinds() {
        let pool = builder.build().unwrap();
        let run = |job| pool.submit_timeout(job, PATIENCE).unwrap();
        let count_after = |tasks| {
            (0..tasks).for_each(|_| run(Job::new(closure::<48>())));
            let (job, count) = Job::with_handle(heap::allocations);
            run(job);
            count.join().unwrap()
        };
        assert_eq!(count_after(0), count_after(1_000));
    }
}

#[test]
fn a_feed_and_a_batch_allocate_nothing_on_either_side() {
    let base = || Pool::single("test", 8).wait(Wait::Park);
    for builder in [base(), base().sample_latency(4), base().max_wait(PATIENCE)] {
        let pool = builder.build().unwrap();
        let (mut feed, mut batch) = (pool.feed(8).unwrap(), Vec::with_capacity(20));
        let job = || Job::new(closure::<48>());
        let mut on_worker = [0; 2];
        for count in &mut on_worker {
            let send = || {
                for _ in 0..200 {
                    drop(feed.try_submit(job()));
                    feed.submit_timeout(job(), PATIENCE).unwrap();
                    batch.resize_with(20, job);
                    _ = feed.submit_from(&mut batch);
                    _ = pool.submit_from(&mut batch);
                }
            };
            assert_eq!(allocations(send), 0);
            let (job, counted) = Job::with_handle(heap::allocations);
            feed.submit_timeout(job, PATIENCE).unwrap();
            *count = counted.join().unwrap();
        }
        assert_eq!(on_worker[0], on_worker[1]);
    }
}

#[test]
fn a_dropped_feeds_ring_is_freed_once_its_tasks_have_run() {
    const SLOTS: usize = 1 << 14;
    for tasks in [0, 3] {
        let driver = Driver::new();
        let pool = Pool::single("test", 8).driver(&driver).build().unwrap();
        let mut feed = pool.feed(SLOTS).unwrap();
        feed.try_submit(Job::new(|| {})).unwrap();
        driver.run_until_idle();
        let before = heap::freed_bytes();
        (0..tasks).for_each(|_| feed.try_submit(Job::new(|| {})).unwrap());
        drop(feed);
        driver.run_until_idle();
        assert!(heap::freed_bytes() - before >= SLOTS * size_of::<Job>());
    }
}

#[test]
fn a_submit_that_clears_expired_tasks_allocates_nothing_to_wake_those_who_wait() {
    let driver = Driver::new();
    let builder = Pool::single("test", 16).deadlines(true).start_paused(true);
    let pool = builder.driver(&driver).on_loss(|_, _| {}).build().unwrap();
    let (job, soon) = (|| Job::new(|| {}), Duration::from_secs(1));
    let dying = Options::new().deadline(driver.now() + soon);
    (0..16).for_each(|_| pool.try_submit_with(job(), dying).unwrap());
    let mut waiters = Vec::from_iter((0..40).map(|_| pool.submit_async(job())));
    let mut context = Context::from_waker(Waker::noop());
    for waiter in &mut waiters {
        assert!(Pin::new(waiter).poll(&mut context).is_pending());
    }
    driver.advance(2 * soon);
    assert_eq!(allocations(|| pool.try_submit(job()).unwrap()), 0);
    assert_eq!(pool.stats().expired, 16);
}

#[test]
fn a_submit_that_clears_cancelled_jobs_allocates_nothing() {
    let base = || Pool::single("test", 64).start_paused(true);
    for builder in [
        base(),
        base().priorities(3),
        base().sample_latency(4),
        base().delays(true),
    ] {
        let pool = builder.build().unwrap();
        let handles = Vec::from_iter((0..64).map(|_| pool.spawn(|| {}).unwrap()));
        assert!(handles.iter().step_by(2).all(|handle| handle.cancel()));
        assert_eq!(allocations(|| _ = pool.execute(|| {}).unwrap()), 0);
        assert_eq!(pool.stats().cancelled, 32);
    }
}

#[test]
fn a_closed_level_refuses_without_allocating() {
    let pool = Pool::single("test", 8).priorities(2).build().unwrap();
    let mut feed = pool.feed(8).unwrap();
    pool.remote().close_level(0);
    let submit =
        || assert!(pool.execute(|| {}).is_err() && feed.try_submit(Job::new(|| {})).is_err());
    assert_eq!(allocations(submit), 0);
}

#[test]
fn a_reply_allocates_once() {
    let pool = Pool::single("test", 8).build().unwrap();
    let round_trip = || {
        let (reply, answer) = ringpool::reply();
        pool.execute(move || reply.send([7_u8; 1000])).unwrap();
        wait_until("it is answered", || answer.is_finished());
        assert_eq!(answer.join(), Ok([7; 1000]));
    };
    assert_eq!(allocations(round_trip), 1);
}
