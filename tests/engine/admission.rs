//! Start a core worker, else queue, else grow, else ask the policy.

use std::thread;

use ringpool::policy::{CallerRuns, Discard, DiscardOldest, Inline};
use ringpool::{Admission, Loss, Options, Pool, Reason};

use crate::common::{Log, PATIENCE, assert_ledger, wait_until};
use crate::rig::*;

#[test]
fn abort_returns_the_third_task() {
    for builder in kinds(1, 1, 1) {
        let rig = Rig::holding(builder, 0..2);
        assert_eq!(rig.offer(2), Err((2, Reason::Saturated)));
        let end = rig.finish();
        assert_eq!((end.ran, end.lost), (vec![0, 1], vec![]));
        assert_eq!((end.stats.saturated, end.stats.rejected), (1, 1));
    }
}

#[test]
fn caller_runs_runs_the_third_task_on_the_submitting_thread() {
    for builder in kinds(1, 1, 1) {
        let pool = builder.policy(CallerRuns).build().unwrap();
        let latch = occupy(&pool);
        let threads = Log::new();
        let note = || {
            let threads = threads.clone();
            move || threads.push(thread::current().id())
        };
        assert_eq!(pool.execute(note()).unwrap(), Admission::Accepted);
        assert_eq!(pool.execute(note()).unwrap(), Admission::RanInCaller);
        assert_eq!(threads.items(), [thread::current().id()]);
        latch.open();
        let s = terminate(&pool);
        assert_eq!((s.saturated, s.ran_in_caller, s.completed), (1, 1, 2));
        assert_ne!(threads.items()[1], thread::current().id());
    }
}

#[test]
fn inline_passes_the_third_task_to_its_function() {
    let inline = Log::new();
    let log = inline.clone();
    let policy = Inline(move |task: Task| log.push((task.id, thread::current().id())));
    let rig = Rig::holding(sized(1, 1, 1).policy(policy), 0..2);
    assert_eq!(rig.offer(2), Ok(Admission::RanInCaller));
    assert_eq!(inline.items(), [(2, thread::current().id())]);
    assert_eq!(rig.finish().ran, [0, 1]);
}

#[test]
fn discard_drops_the_third_task() {
    for builder in kinds(1, 1, 1) {
        let rig = Rig::holding(builder.policy(Discard), 0..2);
        assert_eq!(rig.offer(2), Ok(Admission::Discarded));
        let end = rig.finish();
        assert_eq!(end.ran, [0, 1]);
        assert_eq!(end.lost, [(2, Loss::Discarded)]);
        assert_eq!((end.stats.saturated, end.stats.discarded), (1, 1));
    }
}

#[test]
fn discard_oldest_drops_the_second_task() {
    for builder in kinds(1, 1, 1) {
        let end = Rig::holding(builder.policy(DiscardOldest), 0..3).finish();
        assert_eq!(end.ran, [0, 2]);
        assert_eq!(end.lost, [(1, Loss::Evicted)]);
        assert_eq!((end.stats.saturated, end.stats.evicted), (1, 1));
    }
}

#[test]
fn discard_oldest_keeps_the_newest_in_order() {
    for builder in kinds(1, 1, 3) {
        let end = Rig::holding(builder.policy(DiscardOldest), 0..20).finish();
        assert_eq!(end.ran, [0, 17, 18, 19]);
        assert!(
            end.lost
                .into_iter()
                .eq((1..17).map(|id| (id, Loss::Evicted)))
        );
    }
}

#[test]
fn discard_oldest_without_a_queue_discards() {
    let rig = Rig::holding(sized(1, 1, 0).policy(DiscardOldest), 0..1);
    assert_eq!(rig.offer(1), Ok(Admission::Discarded));
    assert_eq!(rig.finish().lost, [(1, Loss::Discarded)]);
}

#[test]
fn a_pool_takes_max_plus_capacity_tasks_and_no_more() {
    let sizes = [(2, 2, 2), (2, 4, 2), (2, 4, 8), (0, 3, 1), (1, 3, 0)];
    for (core, max, capacity) in sizes {
        for lazy in [false, true] {
            for builder in kinds(core, max, capacity) {
                let room = (max + capacity) as u32;
                let rig = Rig::holding(builder.lazy_start(lazy), 0..room);
                for id in room..room + 3 {
                    assert_eq!(rig.offer(id), Err((id, Reason::Saturated)));
                }
                let s = rig.stats();
                assert_ledger(&s);
                assert_eq!((s.accepted, s.rejected, s.saturated), (room.into(), 3, 3));
                assert_eq!((s.workers, s.running, s.queued), (max, max, capacity));
                assert_eq!(sorted(rig.finish().ran), Vec::from_iter(0..room));
            }
        }
    }
}

#[test]
fn workers_above_core_start_only_when_the_queue_is_full() {
    for builder in kinds(2, 4, 2) {
        let rig = Rig::new(builder.lazy_start(true));
        let sizes = (0..6).map(|id| {
            rig.fill(id..id + 1);
            (rig.stats().workers, rig.stats().queued)
        });
        let expected = [(1, 0), (2, 0), (2, 1), (2, 2), (3, 2), (4, 2)];
        assert_eq!(Vec::from_iter(sizes), expected);
        // A new worker takes the task that started it, not the head of the queue.
        assert_eq!(rig.started.items(), [0, 1, 4, 5]);
    }
}

#[test]
fn a_lazy_core_worker_starts_even_if_another_is_idle() {
    let rig = Rig::holding(sized(2, 2, 4).lazy_start(true), 0..1);
    rig.release(1);
    rig.fill(1..2);
    assert_eq!(rig.stats().workers, 2);
}

#[test]
fn capacity_is_exact_whatever_the_number() {
    for capacity in [1, 2, 3, 7, 8, 9, 1000, 1025] {
        for builder in kinds(1, 1, capacity) {
            let rig = Rig::holding(builder, 0..1);
            let (accepted, _) = rig.submit_batch(&mut (1..2000).map(|id| rig.task(id)));
            assert_eq!((accepted, rig.stats().queued), (capacity, capacity));
            assert_eq!(rig.stats().capacity, Some(capacity));
            assert_eq!(rig.finish().ran, Vec::from_iter(0..=capacity as u32));
        }
    }
}

#[test]
fn without_a_queue_every_idle_worker_takes_a_task() {
    for wait in WAITS {
        let rig = Rig::new(sized(2, 2, 0).wait(wait));
        for round in 0..10 {
            rig.try_submit(rig.task(round)).unwrap();
            rig.try_submit(rig.task(round)).unwrap();
            assert_eq!(rig.offer(99), Err((99, Reason::Saturated)), "{wait:?}");
            rig.release(2);
        }
        assert_eq!(rig.finish().stats.completed, 20);
    }
}

#[test]
fn only_submit_asks_the_policy() {
    for policy in four_policies() {
        let rig = Rig::holding(sized(1, 1, 1).policy(policy), 0..2);
        let refused = [
            rig.try_submit(rig.task(2)).unwrap_err(),
            rig.submit_timeout(rig.task(2), MS).unwrap_err(),
            rig.submit_batch(&mut (2..9).map(|id| rig.task(id)))
                .1
                .unwrap(),
        ];
        assert_eq!(refused.map(refusal), [(2, Reason::Saturated); 3]);
        let end = rig.finish();
        assert_eq!((end.ran, end.lost), (vec![0, 1], vec![]));
        assert_eq!((end.stats.saturated, end.stats.rejected), (3, 3));
    }
}

#[test]
fn a_batch_leaves_the_rest_in_its_iterator() {
    let rig = Rig::holding(sized(1, 1, 3), 0..1);
    let mut tasks = (1..8).map(|id| rig.task(id));
    let (accepted, refused) = rig.submit_batch(&mut tasks);
    assert_eq!(accepted, 3);
    assert_eq!(refused.map(refusal), Some((4, Reason::Saturated)));
    assert_eq!(ids(tasks.by_ref().collect()), [5, 6, 7]);
    assert!(matches!(rig.submit_batch(&mut tasks), (0, None)));
    rig.expect_submits(5);
    assert_eq!(rig.finish().ran, [0, 1, 2, 3]);
}

#[test]
fn an_option_that_the_pool_lacks_returns_the_task() {
    let later = std::time::Instant::now() + HOUR;
    let none = Options::new();
    for policy in four_policies() {
        let rig = Rig::new(sized(1, 1, 1).policy(policy));
        for options in [none.priority(1), none.deadline(later), none.at(later)] {
            assert_eq!(rig.offer_with(7, options), Err((7, Reason::Unsupported)));
        }
        let s = rig.finish().stats;
        assert_eq!((s.rejected, s.saturated), (3, 0));
    }
}

#[test]
fn losses_are_counted_and_dropped_without_a_hook() {
    let census = Census::default();
    let pool = sized(1, 1, 1).policy(DiscardOldest).build().unwrap();
    let latch = occupy(&pool);
    for _ in 0..5 {
        let token = census.token();
        pool.execute(move || drop(token)).unwrap();
    }
    assert_eq!((pool.stats().evicted, census.alive()), (4, 1));
    latch.open();
}

#[test]
fn on_loss_runs_on_the_thread_that_lost_the_task() {
    let threads = Log::new();
    let log = threads.clone();
    let builder = sized(1, 1, 0).on_loss(move |_, _| log.push(thread::current().id()));
    let pool = builder.policy(Discard).build().unwrap();
    let latch = occupy(&pool);
    pool.execute(|| {}).unwrap();
    assert_eq!(threads.items(), [thread::current().id()]);
    latch.open();
}

#[test]
fn an_unbounded_pool_never_grows_past_core() {
    let rig = Rig::holding(Pool::builder("test").core(2).max(8).unbounded(), 0..20);
    let s = rig.stats();
    assert_eq!((s.workers, s.queued, s.capacity), (2, 18, None));
    assert_eq!(sorted(rig.finish().ran), Vec::from_iter(0..20));
}

#[test]
fn an_unbounded_pool_keeps_order() {
    let rig = Rig::holding(Pool::builder("test").workers(1).unbounded(), 0..1);
    let (accepted, _) = rig.submit_batch(&mut (1..10_000).map(|id| rig.task(id)));
    assert_eq!(accepted, 9_999);
    assert_eq!(rig.finish().ran, Vec::from_iter(0..10_000));
}

#[test]
fn eager_growth_reaches_max_before_anything_queues() {
    for builder in kinds(1, 3, 2).chain([sized(1, 3, 0).unbounded()]) {
        let rig = Rig::holding(builder.eager_growth(true), 0..3);
        assert_eq!((rig.stats().workers, rig.stats().queued), (3, 0));
        rig.fill(3..5);
        assert_eq!((rig.stats().workers, rig.stats().queued), (3, 2));
        assert_eq!(rig.finish().stats.completed, 5);
    }
}

#[test]
fn eager_growth_prefers_an_idle_worker() {
    let rig = Rig::new(sized(1, 8, 8).eager_growth(true));
    for id in 0..50 {
        rig.fill(2 * id..2 * id + 2);
        rig.release(2);
    }
    assert_eq!(rig.finish().stats.largest_workers, 2);
}

#[test]
fn each_preset_has_its_stated_bound() {
    let presets = [
        (Pool::fixed("test", 3, 4), 3, 3, 4),
        (Pool::single("test", 4), 1, 1, 4),
        (Pool::cached("test", 5), 0, 5, 0),
    ];
    for (builder, at_first, max, capacity) in presets {
        let rig = Rig::new(builder);
        assert_eq!(rig.stats().workers, at_first);
        rig.fill(0..(max + capacity) as u32);
        assert_eq!(rig.offer(99), Err((99, Reason::Saturated)));
        assert_eq!((rig.stats().workers, rig.stats().queued), (max, capacity));
    }
}

#[test]
fn a_cached_pool_reuses_its_worker_and_then_lets_it_go() {
    let pool = Pool::cached("test", 8).build().unwrap();
    for _ in 0..100 {
        pool.execute(|| {}).unwrap();
        assert!(pool.flush(PATIENCE));
    }
    assert_eq!(pool.stats().largest_workers, 1);
    pool.set_keep_alive(MS);
    wait_until("it has no worker", || pool.stats().workers == 0);
}
