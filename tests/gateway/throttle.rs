//! `rate_limit`, for handlers.

use std::thread;
use std::time::Duration;

use ringpool::policy::{Degrade, Inline};
use ringpool::{Admission, Builder, Driver, Idle, Loss, Options, Pool, Reason, Wait};

use crate::common::{PATIENCE, wait_until};
use crate::heap::allocated;
use crate::recorder::{
    Call, HOUR, MS, Recorder, Rig, SECOND, assert_names, level, lost_as, single,
};
use crate::timed::Timed;

fn limited(tasks: u32) -> Builder<u32> {
    single(1024).rate_limit(tasks, SECOND)
}

#[test]
fn the_window_slides() {
    let pool = Timed::driven(limited(3));
    pool.fill([0]);
    pool.driver.advance(900 * MS);
    pool.fill(1..7);
    let times = [0, 900, 900, 1000, 1900, 1900, 2000];
    assert_eq!(pool.end(), Vec::from_iter((0..).zip(times)));
}

/// Against the rule itself: a task begins when it has come, and the one `limit` before it is a period old.
#[test]
fn each_task_begins_as_soon_as_the_limit_allows_whatever_the_pool() {
    let shapes: [fn(Builder<u32>) -> Builder<u32>; 6] = [
        |pool| pool,
        |pool| pool.workers(4),
        |pool| pool.core(0).max(3).keep_alive(100 * MS),
        |pool| pool.core(1).max(4).eager_growth(true),
        |pool| pool.priorities(2).delays(true).record_latency(true),
        |pool| pool.unbounded().max_batch(2),
    ];
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let limit = random.usize(1..20);
        let pool = Timed::driven(shapes[seed as usize % 6](limited(limit as u32)));
        let mut expected = Vec::<u128>::new();
        for task in 0..100 {
            if random.u8(..5) == 0 {
                pool.driver.advance(random.u32(..700) * MS);
            }
            pool.fill([task]);
            let earlier = expected.len().checked_sub(limit);
            let allowed = earlier.map_or(0, |earlier| expected[earlier] + 1000);
            expected.push(allowed.max(pool.driver.elapsed().as_millis()));
        }
        let times = Vec::from_iter(pool.end().into_iter().map(|(_, time)| time));
        assert_eq!(times, expected, "seed {seed}");
    }
}

#[test]
fn slow_tasks_count_from_their_start() {
    let driver = Driver::new();
    let pool = Timed::with(limited(2).workers(8), Some(&driver), Recorder::on(&driver));
    pool.fill(0..5);
    assert_eq!(
        pool.end(),
        [(0, 0), (1, 0), (2, 1000), (3, 1000), (4, 2000)]
    );
}

#[test]
fn feeds_and_the_queue_share_the_limit_and_an_urgent_feed_goes_first() {
    let pool = Timed::driven(limited(2).priorities(2));
    let (mut orders, mut cancels) = (pool.feed(8).unwrap(), pool.feed_at(1, 8).unwrap());
    pool.fill_feed(&mut orders, 0..3);
    pool.driver.run_until_idle();
    pool.fill([3]);
    pool.fill_feed(&mut cancels, [10, 11]);
    let began = pool.end();
    assert_eq!(began[..4], [(0, 0), (1, 0), (10, 1000), (11, 1000)]);
    assert_eq!((began[4].1, began[5].1), (2000, 2000));
}

#[test]
fn a_throttled_task_is_passed_expired_or_drained_and_uses_no_budget() {
    let pool = Timed::driven(limited(1).priorities(2).deadlines(true));
    pool.fill(0..3);
    pool.driver.advance(MS);
    assert_eq!((pool.stats().queued, pool.stats().running), (2, 0));
    assert_eq!(pool.took(pool.drain()), [1, 2]);
    pool.fill_with(3..6, Options::new().deadline(pool.now() + 1500 * MS));
    pool.fill([6]);
    pool.fill_with([7], level(1));
    assert_eq!(pool.end(), [(0, 0), (7, 1000), (6, 2000)]);
    assert_eq!(pool.lost.items(), lost_as(Loss::Expired, 3..6));
}

#[test]
fn a_throttled_pool_holds_exactly_its_capacity() {
    let pool = Timed::driven(single(2).rate_limit(1, SECOND));
    pool.fill([0]);
    pool.driver.run_until_idle();
    pool.fill([1, 2]);
    pool.driver.run_until_idle();
    assert_eq!(pool.offer(3), Err(Reason::Saturated));
    assert_eq!(pool.wait(4, HOUR), Ok(()));
    assert_eq!(pool.driver.elapsed(), SECOND);
    assert!(!pool.flush(1999 * MS) && pool.flush(2 * MS));
    pool.end();
}

#[test]
fn a_pool_with_no_queue_is_throttled_too() {
    let pool = Timed::driven(single(0).rate_limit(1, SECOND));
    (0..3).for_each(|task| pool.wait(task, HOUR).unwrap());
    assert_eq!(pool.end(), [(0, 0), (1, 1000), (2, 2000)]);
}

#[test]
fn ticks_and_the_idle_hook_go_on_even_during_a_shutdown() {
    for shuts_down in [false, true] {
        let handler = Recorder::new().idling(|| Idle::StayAwake);
        let builder = limited(1).tick_every(300 * MS);
        let pool = Timed::with(builder, Some(&Driver::new()), handler);
        pool.fill(0..2);
        if shuts_down {
            pool.shutdown();
        }
        pool.driver.advance(999 * MS);
        assert_eq!(pool.times_of(Call::Tick), [300, 600, 900]);
        let idled = pool.times_of(Call::Idle);
        assert!((0..999).all(|time| idled.contains(&time)), "{idled:?}");
        assert_eq!(pool.times_of(Call::EndOfBatch), [0]);
        assert_eq!(pool.end(), [(0, 0), (1, 1000)]);
    }
}

#[test]
fn throttled_workers_that_stay_awake_let_the_virtual_clock_move() {
    let handler = Recorder::new().idling(|| Idle::StayAwake);
    let pool = Timed::with(limited(1).workers(2), Some(&Driver::new()), handler);
    pool.fill(0..2);
    assert!(pool.flush(2 * SECOND));
    assert_eq!(pool.end(), [(0, 0), (1, 1000)]);
}

#[test]
fn a_new_limit_applies_at_once_and_counts_what_has_begun() {
    let pool = Timed::driven(limited(2));
    pool.fill(0..7);
    pool.driver.advance(100 * MS);
    pool.remote().set_rate_limit(4, SECOND).unwrap();
    pool.driver.advance(100 * MS);
    pool.set_rate_limit(1, 2 * SECOND).unwrap();
    assert_eq!(pool.stats().rate_limit, Some((1, 2 * SECOND)));
    pool.driver.advance(2 * SECOND);
    pool.set_rate_limit(1, 200 * MS).unwrap();
    let times = [0, 0, 100, 100, 2100, 2300, 2500];
    assert_eq!(pool.end(), Vec::from_iter((0..).zip(times)));
}

#[test]
fn the_limit_and_a_pause_do_not_undo_each_other() {
    let pool = Timed::driven(limited(1));
    pool.fill(0..3);
    pool.driver.advance(MS);
    pool.pause();
    pool.set_rate_limit(1, 500 * MS).unwrap();
    pool.driver.advance(4999 * MS);
    pool.resume();
    assert_eq!(pool.end(), [(0, 0), (1, 5000), (2, 5500)]);
}

#[test]
fn throttled_time_counts_only_while_the_limit_holds_a_task_back() {
    let pool = Timed::driven(limited(1).workers(3));
    let throttled_after = |span| {
        pool.driver.advance(span);
        pool.stats().throttled.as_millis()
    };
    pool.fill([0]);
    assert_eq!(throttled_after(600 * MS), 0);
    pool.fill([1, 2, 3]);
    assert_eq!(throttled_after(100 * MS), 100);
    assert_eq!(throttled_after(400 * MS), 500);
    pool.pause();
    assert_eq!(throttled_after(100 * MS), 500);
    pool.resume();
    assert_eq!(throttled_after(100 * MS), 600);
    pool.took(pool.drain());
    assert_eq!(throttled_after(HOUR), 600);
}

#[test]
fn a_task_that_its_caller_would_run_needs_budget() {
    let builder = single(1).rate_limit(2, SECOND).policy(Inline(|_: u32| {}));
    let pool = Timed::driven(builder);
    pool.fill([0]);
    assert_eq!(pool.offer(1), Ok(Admission::RanInCaller));
    assert_eq!(pool.offer(2), Ok(Admission::RanInCaller));
    assert_eq!(pool.offer(3), Err(Reason::Saturated));
    assert!(pool.flush(HOUR));
    assert_eq!(pool.began(), [(0, 1000)]);
}

#[test]
fn a_stand_in_needs_no_budget_and_is_given_during_a_pause() {
    let builder = Pool::single("reads", 1).rate_limit(1, HOUR);
    let builder = builder.start_paused(true).policy(Degrade::to(0));
    let pool = builder.driver(&Driver::new()).build().unwrap();
    let [queued, first, second] = [7, 8, 9].map(|value| pool.spawn(move || value).unwrap());
    assert_eq!((first.join(), second.join()), (Ok(0), Ok(0)));
    pool.resume();
    assert_eq!(queued.join_timeout(MS).ok(), Some(Ok(7)));
}

#[test]
fn a_limit_of_millions_takes_little_memory() {
    let driver = Driver::new();
    let builder = Pool::single("busy", 8).rate_limit(u32::MAX, HOUR);
    let pool = builder.driver(&driver).build().unwrap();
    let (_, largest) = allocated(|| {
        for _ in 0..40_000 {
            pool.execute(|| {}).unwrap();
            driver.advance(100 * MS);
        }
    });
    assert_eq!(pool.stats().completed, 40_000);
    // A time for each task would take 640 kB.
    assert!(largest <= 256 << 10, "{largest} bytes");
}

#[test]
fn a_large_limit_is_never_passed_and_nearly_reached() {
    let pool = Timed::driven(single(64).unbounded().rate_limit(6_000, SECOND));
    for task in 0..15_000 {
        pool.fill([task]);
        pool.driver.advance(Duration::from_micros(100));
    }
    let (_, last) = *pool.end().last().unwrap();
    assert_eq!(pool.peak(SECOND), 6_000);
    assert!((2299..2302).contains(&last), "{last}");
}

#[test]
fn on_threads_no_handler_sees_the_limit_passed() {
    // A worker may lose its CPU before the handler reads the clock, so a few tasks may be seen late.
    let per = 200 * MS;
    for (workers, wait, limit) in [
        (1, Wait::Park, 40),
        (4, Wait::Yield, 40),
        (2, Wait::Park, 900),
    ] {
        let builder = single(4096).workers(workers).wait(wait);
        let pool = Timed::with(builder.rate_limit(limit, per), None, Recorder::new());
        let mut feed = pool.feed(4096).ok();
        for task in 0..3 * limit {
            match feed.as_mut().filter(|_| task % 2 == 0) {
                Some(feed) => pool.fill_feed(feed, [task]),
                None => pool.fill([task]),
            }
        }
        assert_eq!(pool.finish().len(), 3 * limit as usize);
        assert!(pool.peak(per) <= limit as usize + workers);
        assert!(pool.began().iter().any(|&(_, time)| time >= 400));
    }
}

#[test]
fn on_threads_the_period_counts_from_the_work_and_not_from_the_permission() {
    let work = |call| {
        if call == Call::Handle(0) {
            thread::sleep(10 * MS);
        }
    };
    let pool = Rig::threaded(
        single(8).rate_limit(1, 400 * MS),
        Recorder::new().doing(work),
    );
    let start = pool.now();
    pool.fill(0..2);
    pool.finish();
    assert!(start.elapsed() >= 410 * MS);
}

#[test]
fn on_threads_a_sleeping_worker_hears_of_a_new_limit_and_of_a_stop() {
    let pool = Rig::threaded(single(8).rate_limit(1, Duration::MAX), Recorder::new());
    pool.fill(0..4);
    wait_until("it is throttled", || !pool.stats().throttled.is_zero());
    pool.set_rate_limit(2, HOUR).unwrap();
    wait_until("one more has run", || pool.ran().len() == 2);
    assert_eq!(pool.took(pool.shutdown_now()), [2, 3]);
    assert!(pool.await_termination(PATIENCE));
    pool.finish();
}

#[test]
fn a_bad_limit_is_an_error_that_names_it() {
    let build = |builder: Builder<u32>| builder.build_with(Recorder::new().factory());
    assert_names(build(limited(0)), &["rate_limit", "0 per 1s"]);
    let instant = single(8).rate_limit(5, Duration::ZERO);
    assert_names(build(instant), &["rate_limit", "period"]);
    let pool = Rig::driven(limited(5));
    assert_names(pool.set_rate_limit(0, SECOND), &["rate_limit", "0 per"]);
    assert_names(pool.set_rate_limit(1, Duration::ZERO), &["period"]);
    assert_eq!(pool.stats().rate_limit, Some((5, SECOND)));
    let unlimited = Rig::driven(single(8));
    assert_names(unlimited.set_rate_limit(1, SECOND), &["built with"]);
}

#[test]
fn a_throttled_pool_does_not_grow_and_its_workers_hold_nothing_beyond_its_bounds() {
    let shapes: [fn(Builder<u32>) -> Builder<u32>; 4] = [
        |pool| pool.core(1).max(4),
        |pool| pool.core(0).max(4),
        |pool| pool.core(1).max(4).eager_growth(true),
        |pool| pool.workers(4).eager_growth(true),
    ];
    for shape in shapes {
        for bounded in [single(2), single(64).capacity_for(0, 2)] {
            let pool = Timed::driven(shape(bounded.rate_limit(1, SECOND)));
            pool.fill([0]);
            pool.driver.run_until_idle();
            let workers = pool.stats().workers;
            let accepted = (1..9).filter(|&task| {
                pool.driver.run_until_idle();
                pool.offer(task).is_ok()
            });
            assert_eq!((accepted.count(), pool.stats().workers), (2, workers));
            assert_eq!(pool.end(), [(0, 0), (1, 1000), (2, 2000)]);
        }
    }
}

/// Each task takes a second, so the limit can be reached only by growing.
#[test]
fn an_eager_pool_grows_as_its_budget_returns() {
    let driver = Driver::new();
    let builder = single(64).core(1).max(8).eager_growth(true);
    let builder = builder.rate_limit(1, 100 * MS);
    let pool = Timed::with(builder, Some(&driver), Recorder::on(&driver));
    pool.fill(0..5);
    driver.advance(SECOND);
    assert_eq!(pool.end(), Vec::from_iter((0..5).zip((0..).step_by(100))));
}

#[test]
fn a_full_pool_grows_when_its_workers_are_slower_than_its_limit() {
    let driver = Driver::new();
    let builder = single(4).core(1).max(2).rate_limit(2, 100 * MS);
    let pool = Timed::with(builder, Some(&driver), Recorder::on(&driver));
    pool.fill([0]);
    driver.run_until_idle();
    pool.fill(1..5);
    _ = pool.offer(5);
    driver.run_until_idle();
    assert_eq!(pool.stats().running, 2);
    pool.end();
}

#[test]
fn after_a_quiet_spell_a_full_pool_grows_on_its_whole_budget() {
    let pool = Timed::driven(single(1).core(1).max(4).rate_limit(10, SECOND));
    for task in 0..10 {
        pool.fill([task]);
        pool.driver.advance(MS);
    }
    pool.driver.advance(10 * SECOND);
    pool.fill(10..14);
    assert_eq!(pool.end().len(), 14);
}
