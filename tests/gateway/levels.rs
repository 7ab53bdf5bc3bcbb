//! `capacity_for`, closed levels and the kill switch.

use std::task::Poll;
use std::thread;

use ringpool::policy::{Backoff, DiscardOldest, EvictLower, RetryLater};
use ringpool::{Admission, Builder, Loss, Reason, State};

use crate::common::{PATIENCE, wait_until};
use crate::recorder::{HOUR, MS, Recorder, Rig, SECOND, assert_names, level, lost_as, single};

/// New orders have level 0 and two slots.
fn gateway(capacity: usize) -> Builder<u32> {
    single(capacity).priorities(2).capacity_for(0, 2)
}

#[test]
fn new_orders_are_bounded_and_cancels_are_never_refused() {
    let pool = Rig::busy(gateway(1).unbounded());
    pool.fill([1, 2]);
    assert_eq!(pool.offer(3), Err(Reason::Saturated));
    pool.fill_with(10..1000, level(1));
    let order = [0].into_iter().chain(10..1000).chain([1, 2]);
    assert_eq!(pool.finish(), Vec::from_iter(order));
}

#[test]
fn both_bounds_hold_for_a_vector_and_for_delayed_tasks() {
    let pool = Rig::busy(gateway(3).delays(true));
    pool.fill_with([1], level(0).at(pool.now() + SECOND));
    let (outcome, rest) = pool.counted_from(2..5, |tasks| pool.submit_from(tasks));
    assert_eq!((outcome, rest), (Err(Reason::Saturated), vec![3, 4]));
    pool.fill_with([5], level(1));
    assert_eq!(pool.offer_with(6, level(1)), Err(Reason::Saturated));
    assert!(pool.flush(HOUR));
    pool.fill([7, 8]);
    assert_eq!(pool.finish(), [0, 5, 2, 1, 7, 8]);
}

#[test]
fn a_waiter_for_a_full_level_holds_up_no_other_level() {
    let pool = Rig::busy(gateway(8).capacity_for(1, 1));
    pool.fill_with([1], level(1));
    let mut urgent = pool.waiter(2, level(1));
    pool.fill([3, 4]);
    let mut usual = pool.waiter(5, level(0));
    // Room appears only in the level of the waiter that is second in line.
    assert_eq!(pool.took(pool.close_level(0)), [3, 4]);
    assert_eq!(usual.poll(), Poll::Ready(Err(Reason::LevelClosed)));
    pool.open_level(0);
    pool.fill([6]);
    pool.driver.advance(SECOND);
    assert!(urgent.gets_in());
    assert_eq!(pool.finish(), [0, 1, 2, 6]);
}

#[test]
fn room_in_a_level_wakes_its_waiter_behind_one_of_another_level() {
    let builder = gateway(8).capacity_for(1, 1).delays(true);
    let pool = Rig::busy(builder);
    pool.fill_with([1], level(1).at(pool.now() + HOUR));
    pool.fill([2, 3]);
    thread::scope(|scope| {
        let urgent = scope
            .spawn(|| pool.counted(4, |task| pool.submit_timeout_with(task, level(1), 2 * HOUR)));
        wait_until("it waits", || pool.stats().saturated == 1);
        assert_eq!(pool.wait(5, 2 * HOUR), Ok(()));
        let waited = pool.driver.elapsed();
        pool.shutdown();
        assert_eq!(urgent.join().unwrap(), Err(Reason::Closing));
        assert_eq!(waited, SECOND);
    });
    pool.finish();
}

#[test]
fn a_full_level_evicts_only_its_own_tasks() {
    let pool = Rig::busy(gateway(8).capacity_for(1, 1).policy(DiscardOldest));
    pool.fill([1, 2]);
    pool.fill_with([10, 11], level(1));
    pool.fill([3]);
    assert_eq!(pool.lost.items(), lost_as(Loss::Evicted, [10, 1]));
    assert_eq!(pool.finish(), [0, 11, 2, 3]);

    let pool = Rig::busy(gateway(8).capacity_for(1, 1).policy(EvictLower));
    pool.fill([1]);
    pool.fill_with([10], level(1));
    assert_eq!(pool.offer_with(11, level(1)), Err(Reason::Saturated));
    assert_eq!(pool.finish(), [0, 10, 1]);
}

#[test]
fn expired_orders_give_up_their_level_s_room_while_throttled() {
    let builder = gateway(1).unbounded().max_wait_for(0, 2 * SECOND);
    let pool = Rig::busy(builder.rate_limit(1, HOUR));
    pool.fill([1, 2]);
    pool.driver.advance(3 * SECOND);
    pool.fill([3, 4]);
    assert_eq!(pool.lost.items(), lost_as(Loss::Expired, [1, 2]));
    pool.finish();
}

#[test]
fn closing_a_level_empties_every_place_and_shuts_every_way_in() {
    let later = RetryLater::new(100, Backoff::fixed(SECOND), 8);
    let pool = Rig::busy(gateway(8).delays(true).policy(later));
    let mut feed = pool.feed(8).unwrap();
    pool.fill([1]);
    pool.fill_feed(&mut feed, [2]);
    pool.fill_with([3], level(0).at(pool.now() + HOUR));
    assert_eq!(pool.offer(4), Ok(Admission::Deferred));
    pool.fill_with([10], level(1));
    assert_eq!(pool.took(pool.close_level(0)), [1, 2, 3, 4]);
    assert_eq!(pool.stats().closed_levels, 0b01);

    let closed = Reason::LevelClosed;
    assert_eq!(pool.offer(5), Err(closed));
    assert_eq!(pool.wait(6, HOUR), Err(closed));
    assert_eq!(pool.send(&mut feed, 7), Err(closed));
    assert_eq!(pool.send(&mut pool.feed(8).unwrap(), 8), Err(closed));
    let (outcome, _) = pool.counted_from([9], |tasks| pool.submit_from(tasks));
    assert_eq!(outcome, Err(closed));
    pool.fill_with([11], level(1));

    pool.open_level(0);
    pool.fill_feed(&mut feed, [12]);
    assert_eq!(pool.finish(), [0, 10, 11, 12]);
}

#[test]
fn a_remote_reports_what_it_takes_out_of_a_level() {
    let pool = Rig::busy(single(8));
    pool.fill([1, 2]);
    assert_eq!(pool.remote().close_level(0), 2);
    assert_eq!(pool.lost.items(), lost_as(Loss::Drained, [1, 2]));
    assert_eq!(pool.offer(3), Err(Reason::LevelClosed));
    assert_eq!(pool.finish(), [0]);
}

#[test]
fn a_level_that_does_not_exist_has_no_tasks_and_no_capacity() {
    let pool = Rig::busy(gateway(8));
    pool.fill([1]);
    for missing in [2, 16, 255] {
        assert_eq!(pool.close_level(missing), []);
        pool.open_level(missing);
    }
    assert_eq!(pool.stats().closed_levels, 0);
    assert_eq!(pool.finish(), [0, 1]);

    let build = |builder: Builder<u32>| builder.build_with(Recorder::new().factory());
    let missing = build(gateway(8).capacity_for(2, 1));
    assert_names(missing, &["capacity_for", "2", "priorities"]);
    assert_names(build(gateway(8).capacity_for(1, 0)), &["capacity_for"]);
}

#[test]
fn no_order_begins_once_its_level_is_closed_and_every_cancel_does() {
    for _ in 0..30 {
        let pool = Rig::threaded(gateway(1).unbounded().capacity_for(0, 16), Recorder::new());
        let most = thread::scope(|scope| {
            scope.spawn(|| (0..).find(|&order| pool.wait(2 * order, PATIENCE).is_err()));
            scope.spawn(|| pool.fill_with((0..200).map(|cancel| 2 * cancel + 1), level(1)));
            wait_until("orders flow", || {
                pool.ran().iter().any(|task| task % 2 == 0)
            });
            pool.took(pool.submitter().close_level(0));
            // The one that is running may not have been noted yet.
            pool.ran().iter().filter(|&task| task % 2 == 0).count() + 1
        });
        let (orders, cancels): (Vec<u32>, Vec<u32>) =
            pool.finish().into_iter().partition(|task| task % 2 == 0);
        assert!(orders.len() <= most && cancels.len() == 200);
    }
}

#[test]
fn the_kill_switch_works_from_any_thread_and_accounts_for_every_order() {
    for _ in 0..30 {
        let pool = Rig::threaded(single(64).rate_limit(20, 2 * MS), Recorder::new());
        let (switch, mut feed) = (pool.submitter(), pool.feed(64).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| (0..).find(|&order| pool.wait(2 * order, PATIENCE).is_err()));
            scope.spawn(|| {
                let mut send =
                    |task| pool.counted(task, |task| feed.submit_timeout(task, PATIENCE));
                (0..).find(|&order| send(2 * order + 1).is_err())
            });
            wait_until("it is throttled", || !pool.stats().throttled.is_zero());
            let presses =
                [switch.clone(), switch].map(|it| thread::spawn(move || it.shutdown_now()));
            for press in presses {
                pool.took(press.join().unwrap());
            }
            assert!(pool.state() >= State::Stop);
        });
        pool.finish();
        assert_eq!(pool.lost.len(), 0);
    }
}
