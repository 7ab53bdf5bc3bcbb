//! A pool with no threads, on a clock that the test moves.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ringpool::policy::{Backoff, Breaker, Compose, Discard, Retry, RetryLater, Sample};
use ringpool::{Admission, Driver, Exit, Idle, Loss, Options, Pool, Reason, State};

use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::recorder::*;

#[test]
fn nothing_runs_until_it_is_stepped_and_a_step_runs_at_most_one_task() {
    let (driver, this) = (Driver::new(), thread::current().id());
    let handler = Recorder::new().doing(move |_| assert_eq!(thread::current().id(), this));
    let rig = Rig::stepped(single(4), &driver, handler);
    rig.fill(0..5);
    let mut ran = rig.ran().len();
    assert_eq!(ran, 0);
    while driver.step() {
        assert!(std::mem::replace(&mut ran, rig.ran().len()) + 1 >= ran);
    }
    assert_eq!(
        (rig.stats().completed, driver.elapsed()),
        (5, Duration::ZERO)
    );
}

#[test]
fn a_worker_stays_busy_for_as_long_as_its_handler_says() {
    let rig = Rig::busy(single(4));
    rig.driver.advance(SECOND - Duration::from_nanos(1));
    assert_eq!((rig.stats().running, rig.stats().completed), (1, 0));
    rig.driver.advance(Duration::from_nanos(1));
    assert_eq!((rig.stats().running, rig.stats().completed), (0, 1));
    assert_eq!(rig.remote().now(), rig.driver.now());
}

#[test]
fn a_blocking_submit_steps_it_until_there_is_room_or_the_time_is_up() {
    let rig = Rig::busy(single(1));
    rig.fill([1]);
    assert_eq!(rig.wait(2, 400 * MS), Err(Reason::Saturated));
    assert_eq!(rig.driver.elapsed(), 400 * MS);
    assert_eq!((rig.wait(3, HOUR), rig.driver.elapsed()), (Ok(()), SECOND));
    rig.pause();
    assert_eq!(rig.wait(4, Duration::MAX), Err(Reason::Saturated));
}

#[test]
fn a_pool_grows_when_it_is_full_and_shrinks_after_the_keep_alive() {
    let rig = Rig::busy(single(1).max(3).keep_alive(60 * SECOND));
    rig.fill(1..4);
    assert_eq!(
        (rig.offer(4), rig.stats().workers),
        (Err(Reason::Saturated), 3)
    );
    rig.driver.advance(61 * SECOND - MS);
    assert_eq!(rig.stats().workers, 3);
    rig.driver.advance(MS);
    assert_eq!(rig.stats().workers, 1);
}

#[test]
fn a_retry_sleeps_on_the_drivers_clock() {
    let rig = Rig::busy(single(1).policy(Retry::new(3, Backoff::fixed(400 * MS))));
    rig.fill([1, 2]);
    assert_eq!(rig.driver.elapsed(), 1200 * MS);
}

#[test]
fn it_steps_retry_later() {
    let rig = Rig::busy(single(1).policy(RetryLater::new(3, Backoff::fixed(400 * MS), 4)));
    rig.fill([1]);
    assert_eq!(
        [2, 3].map(|task| rig.offer(task)),
        [Ok(Admission::Deferred); 2]
    );
    rig.driver.advance(1200 * MS - MS);
    assert_eq!((rig.stats().replayed, rig.lost.len()), (0, 0));
    rig.driver.advance(MS);
    assert_eq!(rig.lost.items(), [(3, Loss::RetriesExhausted)]);
    assert_eq!(rig.finish(), [0, 1, 2]);
}

#[test]
fn a_screened_task_does_not_reopen_a_half_open_breaker() {
    let breaker = Breaker::new(0.5, 10 * MS, HOUR).min_submits(2);
    let rig = Rig::busy(single(1).policy(breaker.or(EvenOnly)));
    let state = || rig.remote().figures()[0].value;
    for _ in 0..30 {
        rig.offer(2).unwrap();
        rig.driver.advance(MS);
    }
    assert_eq!(state(), 2);
    rig.driver.advance(HOUR);
    assert_eq!((rig.offer(3), state()), (Ok(Admission::Discarded), 1));
    rig.fill([4]);
}

#[test]
fn a_random_sample_is_fair_to_sources_that_take_turns() {
    let sample = Sample::one_in(10).keep_by(ringpool::policy::Abort);
    let rig = Rig::busy(single(0).policy(sample.at_random()));
    let mut kept = [0; 2];
    for task in 0..4000 {
        kept[task as usize % 2] += u32::from(rig.offer(task).is_err());
    }
    assert!(kept.iter().all(|n| (150..250).contains(n)), "{kept:?}");
}

#[test]
fn every_run_gives_the_same_result() {
    let run = || {
        let sample = Sample::one_in(3).keep_by(RetryLater::new(2, Backoff::fixed(SECOND), 4));
        let builder = single(8).max(3).keep_alive(SECOND).shed(SECOND, 2 * SECOND);
        let rig = Rig::driven(builder.policy(sample.at_random().or(Discard)));
        for task in 0..400 {
            _ = rig.offer(task);
            rig.driver.advance(task % 7 * 50 * MS);
        }
        (rig.finish(), rig.lost.items(), rig.driver.elapsed())
    };
    let first = run();
    assert!(first.1.iter().any(|&(_, why)| why == Loss::Shed));
    assert_eq!(first, thread::spawn(run).join().unwrap());
}

#[test]
fn one_of_many_sleeping_workers_wakes_for_each_timer() {
    let driver = Driver::new();
    let handler = Recorder::new().idling(|| Idle::MaySleep);
    let rig = Rig::stepped(Pool::fixed("test", 512, 200).delays(true), &driver, handler);
    for task in 1..=200 {
        rig.fill_with([task], Options::new().at(driver.now() + task * SECOND));
    }
    let before = rig.handler.count(Call::Idle);
    driver.advance(200 * SECOND);
    // The worker that runs a task wakes one more, to watch the timers meanwhile.
    let polls = rig.handler.count(Call::Idle) - before;
    assert!(polls <= 3 * 200, "{polls} polls found no task");
    assert_eq!(rig.ran(), Vec::from_iter(1..=200));
}

/// It looks after each task, so a scan of the timers would take many minutes.
#[test]
fn a_flush_does_not_scan_the_delayed_tasks() {
    let driver = Driver::new();
    let rig = Rig::stepped(single(50_000).delays(true), &driver, Recorder::new());
    for task in 1..=50_000 {
        rig.fill_with([task], Options::new().at(driver.now() + task * MS));
    }
    let start = Instant::now();
    assert!(rig.flush(HOUR) && start.elapsed() < 4 * PATIENCE);
    assert_eq!(rig.stats().completed, 50_000);
}

#[test]
fn a_handler_can_wait_for_room_in_another_pool_of_the_same_driver() {
    let second = Rig::driven(single(1));
    let (driver, next, times) = (second.driver.clone(), second.submitter(), Log::new());
    let (clock, log) = (driver.clone(), times.clone());
    let handler = Recorder::new().doing(move |call| {
        if let Call::Handle(task) = call {
            next.submit_timeout(task, HOUR).unwrap();
            log.push(clock.elapsed().as_secs());
        }
    });
    let first = Rig::stepped(single(4), &driver, handler);
    first.fill(0..4);
    assert!(first.flush(HOUR) && second.flush(HOUR));
    assert_eq!(
        (second.ran(), times.items()),
        (vec![0, 1, 2, 3], vec![0, 0, 1, 2])
    );
}

#[test]
fn a_worker_can_run_on_a_thread_of_your_own() {
    let driver = Driver::real_time();
    let handler = Recorder::new().doing(|_| assert_eq!(thread::current().name(), Some("own")));
    let rig = Rig::stepped(single(2).delays(true), &driver, handler);
    thread::scope(|scope| {
        let own = thread::Builder::new().name("own".into());
        let work = || {
            while rig.state() != State::Terminated {
                if !driver.step() {
                    thread::yield_now();
                }
            }
        };
        own.spawn_scoped(scope, work).unwrap();
        rig.fill_with([0], Options::new().at(driver.now() + MS));
        assert!(rig.flush(PATIENCE));
        (1..100).for_each(|task| rig.wait(task, PATIENCE).unwrap());
        assert_eq!(rig.finish(), Vec::from_iter(0..100));
    });
    assert_eq!(rig.stats().hook_panics + rig.stats().panicked, 0);
}

#[test]
fn a_pool_that_is_dropped_before_any_thread_has_stepped_it_still_runs_its_queue() {
    let handler = Recorder::new();
    let rig = Rig::stepped(single(2), &Driver::real_time(), handler.clone());
    rig.fill([1, 2]);
    let dropping = thread::spawn(|| drop(rig));
    wait_until("the drop returns", || dropping.is_finished());
    assert_eq!(handler.ran(), [1, 2]);
}

const DESERTED: Option<&str> = Some("the thread that stepped its driver has exited");

#[test]
fn a_pool_stops_and_reports_its_tasks_when_the_thread_that_steps_it_exits() {
    for driver in [Driver::new(), Driver::real_time()] {
        let clock = driver.clone();
        let home = thread::spawn(move || {
            let later = RetryLater::new(3, Backoff::fixed(HOUR), 8);
            let builder = single(2).delays(true).policy(later);
            let handler = Recorder::new().doing({
                let clock = clock.clone();
                move |call| _ = (call == Call::Handle(0)).then(|| clock.spend(HOUR))
            });
            let rig = Rig::stepped(builder, &clock, handler);
            let beat = rig.every(HOUR, Options::new(), || 9).unwrap();
            rig.fill([0]);
            clock.run_until_idle();
            rig.fill([1]);
            rig.fill_with([2], Options::new().at(clock.now() + HOUR));
            assert_eq!(rig.offer(3), Ok(Admission::Deferred));
            rig.fill_feed(&mut rig.feed(1).unwrap(), [4]);
            // A drop would hang if the test failed.
            (ManuallyDrop::new(rig), beat)
        });
        let (rig, _beat) = home.join().unwrap();
        assert_eq!(
            (rig.state(), rig.stop_cause()),
            (State::Terminated, DESERTED)
        );
        assert_eq!(rig.offer(5), Err(Reason::Closing));
        assert_eq!(rig.finish(), [0]);
        assert_eq!(rig.lost.items(), lost_as(Loss::Closing, [1, 4, 2, 3]));
        let last_calls = [Call::EndOfBatch, Call::Exit(Exit::Shutdown)];
        assert!(rig.handler.calls.items().ends_with(&last_calls));
        drop(ManuallyDrop::into_inner(rig));

        let next = Rig::stepped(single(1), &driver, Recorder::new());
        next.fill([6]);
        driver.run_until_idle();
        assert_eq!(next.ran(), [6]);
    }
}

#[test]
fn a_drop_that_waits_for_that_thread_ends_when_it_exits_without_another_step() {
    let (driver, stepped, exit) = (Driver::real_time(), Latch::default(), Latch::default());
    let (clock, has_stepped, may_exit) = (driver.clone(), stepped.clone(), exit.clone());
    thread::spawn(move || {
        clock.step();
        has_stepped.open();
        may_exit.wait();
    });
    stepped.wait();
    let rig = Rig::stepped(single(2), &driver, Recorder::new());
    rig.fill([1, 2]);
    let (pool, lost) = (rig.remote(), rig.lost.clone());
    let dropping = thread::spawn(|| drop(rig));
    wait_until("the drop begins", || pool.state() != State::Running);
    exit.open();
    wait_until("the drop returns", || dropping.is_finished());
    assert_eq!(lost.items(), lost_as(Loss::Closing, [1, 2]));
    assert_eq!(pool.stop_cause(), DESERTED);
}

#[test]
fn a_thread_may_exit_while_its_worker_owns_another_driven_pool() {
    let unrun = Arc::new(());
    let task = Arc::clone(&unrun);
    let home = thread::spawn(move || {
        let driver = Driver::new();
        let clock = driver.clone();
        let outer = Pool::single("outer", 1)
            .driver(&driver)
            .build_with(move |_| {
                let inner = Pool::single("inner", 1).driver(&clock);
                let inner = inner.build_with(|_| drop::<Arc<()>>).unwrap();
                move |task| {
                    inner.pause();
                    inner.feed(1).unwrap().try_submit(task).unwrap();
                }
            });
        let outer = outer.unwrap();
        outer.submit(task).unwrap();
        driver.advance(Duration::from_secs(1));
        std::mem::forget(outer);
    });
    home.join().unwrap();
    assert_eq!(Arc::strong_count(&unrun), 1);
}

#[test]
fn a_deadline_can_have_passed_before_the_clock_has_moved() {
    let rig = Rig::driven(single(4).deadlines(true));
    let now = rig.driver.now();
    rig.fill_with([1], Options::new().deadline(now - MS));
    rig.fill_with([2], Options::new().deadline(now));
    assert_eq!(rig.finish(), [2]);
    assert_eq!(rig.lost.items(), [(1, Loss::Expired)]);
}

#[test]
fn in_real_time_a_task_ends_in_its_own_step_unless_it_spends_time() {
    let driver = Driver::real_time();
    let clock = driver.clone();
    let pool = single(1).driver(&driver).build_with(move |_| {
        let clock = clock.clone();
        move |seconds: u32| (0..seconds).for_each(|_| clock.spend(Duration::from_secs(1)))
    });
    let pool = pool.unwrap();
    driver.run_until_idle();
    pool.submit(0).unwrap();
    assert!(driver.step());
    assert_eq!(pool.stats().completed, 1);

    pool.submit(1).unwrap();
    assert!(driver.step());
    assert_eq!((pool.stats().completed, pool.stats().running), (1, 1));
    pool.submit(0).unwrap();
    assert!(pool.submit(0).is_err());
}

#[test]
fn in_real_time_a_task_before_each_step_does_not_hold_up_the_ticks() {
    struct Ticking(Log<()>);
    impl ringpool::Handler<u32> for Ticking {
        fn handle(&mut self, _: u32) {}

        fn tick(&mut self) {
            self.0.push(());
        }
    }
    let (driver, ticks) = (Driver::real_time(), Log::new());
    let builder = single(8).tick_every(20 * MS).driver(&driver);
    let pool = builder.build_with_handler(Ticking(ticks.clone())).unwrap();
    driver.run_until_idle();
    wait_until("it has ticked twice", || {
        _ = pool.submit(0);
        driver.step();
        ticks.items().len() >= 2
    });
}
