//! The spill beside the settings that hold tasks back, make them, or take them elsewhere.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use ringpool::policy::{
    Abort, Backoff, Block, Breaker, Compose, Discard, Forward, Inline, Policy, RetryLater, Route,
    Sample,
};
use ringpool::spill::store::Store;
use ringpool::spill::{Handle, Mode, RedbStore, Spill};
use ringpool::{Batch, BuildError, Builder, Failure, Loss, Options, Pool, Reason};
use tempfile::TempDir;

use crate::common::{Log, PATIENCE, assert_ledger, wait_until};

type Chain = Box<dyn Policy<u32>>;

/// The sink answers `retry` to any batch with a task from this number on.
const STUCK: u32 = 1000;
/// What a task under 128 counts towards the quota.
const COST: u64 = 1 + 64;
const MS: Duration = Duration::from_millis(1);

struct Rig {
    directory: TempDir,
    written: Log<u32>,
    lost: Log<(u32, Loss)>,
}

impl Rig {
    fn new() -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            written: Log::new(),
            lost: Log::new(),
        }
    }

    fn store(&self) -> RedbStore {
        RedbStore::open(self.directory.path().join("spill.redb")).unwrap()
    }

    fn spill(&self) -> (Spill<u32>, Handle) {
        let spill = Spill::keyless(self.store());
        let handle = spill.handle();
        (spill, handle)
    }

    fn build(
        &self,
        builder: Builder<u32>,
        policy: impl Policy<u32>,
        batch: Batch,
    ) -> Result<Pool<u32, Chain>, BuildError> {
        let (written, lost) = (self.written.clone(), self.lost.clone());
        let builder = builder.policy(Box::new(policy) as Chain);
        let builder = builder.on_loss(move |task, why| lost.push((task, why)));
        builder.build_batched(batch.backoff(Backoff::fixed(MS)), move |_| {
            let written = written.clone();
            move |batch: &[u32]| {
                if batch.iter().any(|&task| task >= STUCK) {
                    return Err(Failure::retry("down"));
                }
                batch.iter().for_each(|&task| written.push(task));
                Ok(())
            }
        })
    }

    fn pool(&self, builder: Builder<u32>, policy: impl Policy<u32>) -> Pool<u32, Chain> {
        self.build(builder, policy, Batch::new(4)).unwrap()
    }
}

fn single(capacity: usize) -> Builder<u32> {
    Pool::single("pairs", capacity)
}

fn finish(pool: &Pool<u32, Chain>) {
    pool.shutdown();
    assert!(pool.await_termination(PATIENCE));
    assert_ledger(&pool.stats());
}

#[test]
fn a_policy_ahead_of_the_spill_takes_no_task_that_the_spill_has_room_for() {
    let backup = Rig::new().pool(single(64), Abort);
    let chains: [&dyn Fn(Spill<u32>) -> Chain; 5] = [
        &|spill| Box::new(Forward::to(&backup).or(spill)),
        &|spill| Box::new(RetryLater::new(1, Backoff::fixed(MS), 64).or(spill)),
        &|spill| Box::new(Inline(drop::<u32>).or(spill)),
        &|spill| Box::new(Route::when(|task: &u32| *task > 4, Discard).or(spill)),
        &|spill| Box::new(Sample::one_in(3).keep_by(spill)),
    ];
    let outcomes = chains.map(|chain| {
        let rig = Rig::new();
        let (spill, store) = rig.spill();
        let pool = rig.pool(single(64).start_paused(true), chain(spill));
        (0..8).for_each(|task| _ = pool.submit(task));
        (8..12).for_each(|task| _ = pool.try_submit(task));
        let is_durable = store.wait_durable(PATIENCE).is_ok();
        let stored = store.usage().unwrap().pending;
        drop(pool.shutdown_now());
        (is_durable, stored)
    });
    assert_eq!(outcomes, [(true, 12); 5]);
}

#[test]
fn a_task_whose_level_closes_while_it_waits_for_room_is_not_forwarded() {
    let (rig, spare) = (Rig::new(), Rig::new());
    let backup = spare.pool(single(8), Abort);
    let policy = Block::up_to(PATIENCE).or(Forward::to(&backup));
    let pool = rig.pool(single(1).start_paused(true), policy);
    pool.submit(0).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| pool.submit(1).map_err(|refused| refused.reason()));
        wait_until("it finds the pool full", || pool.stats().saturated == 1);
        assert_eq!(pool.close_level(0), [0]);
        assert_eq!(waiter.join().unwrap(), Err(Reason::LevelClosed));
    });
    finish(&backup);
    assert_eq!(spare.written.len(), 0);
}

#[test]
fn ticks_that_the_sink_does_not_take_stay_out_of_the_store() {
    for batch in [Batch::new(4).retry_for(MS), Batch::new(4)] {
        let rig = Rig::new();
        let (spill, store) = rig.spill();
        let pool = rig.build(single(8).delays(true), spill, batch).unwrap();
        let made = Arc::new(AtomicU32::new(0));
        let count = Arc::clone(&made);
        let tick = move || STUCK + count.fetch_add(1, SeqCst);
        let _ticks = pool.every(MS, Options::new(), tick).unwrap();
        wait_until("calls have failed", || pool.stats().failed >= 10);
        finish(&pool);
        assert_eq!(store.usage().unwrap().pending, 0);
        assert_eq!(rig.lost.len(), made.load(SeqCst) as usize);
    }
}

#[test]
fn a_bad_task_that_was_in_flight_at_a_crash_is_still_isolated() {
    let rig = Rig::new();
    {
        let (spill, store) = rig.spill();
        let pool = rig.pool(single(8).start_paused(true), spill);
        for task in [STUCK, 1, 2] {
            pool.submit(task).unwrap();
        }
        store.wait_durable(PATIENCE).unwrap();
        drop(pool.shutdown_now());
    }
    assert_eq!(
        rig.store().claim(1, usize::MAX).unwrap().deliveries.len(),
        1
    );

    let (spill, store) = rig.spill();
    let batch = Batch::new(4).isolate_after(MS);
    let pool = rig.build(single(8), spill, batch).unwrap();
    assert!(pool.flush(PATIENCE));
    assert_eq!(rig.written.items(), [1, 2]);
    assert_eq!(store.usage().unwrap().dead, 1);
    finish(&pool);
}

#[test]
fn bad_tasks_that_fill_in_flight_are_still_isolated() {
    let limits: [fn(Spill<u32>) -> Spill<u32>; 3] = [
        |spill| spill.in_flight(1),
        |spill| spill.in_flight(4),
        |spill| spill.in_flight_bytes(1),
    ];
    for limit in limits {
        let rig = Rig::new();
        let ((spill, store), batch) = (rig.spill(), Batch::new(4).isolate_after(MS));
        let pool = rig.build(single(8), limit(spill), batch).unwrap();
        for task in (STUCK..STUCK + 6).chain(0..3) {
            pool.submit(task).unwrap();
        }
        assert!(pool.flush(PATIENCE));
        assert_eq!(rig.written.items(), [0, 1, 2]);
        assert_eq!(store.usage().unwrap().dead, 6);
        finish(&pool);
    }
}

#[test]
fn a_breaker_opens_when_the_spill_stays_full_and_then_nothing_waits_for_it() {
    for mode in [Mode::Always, Mode::Ordered, Mode::Overflow] {
        let rig = Rig::new();
        let (spill, store) = rig.spill();
        let policy = Breaker::new(0.5, MS, Duration::MAX)
            .or(spill.mode(mode).quota(4 * COST))
            .or(Block::up_to(MS));
        let pool = rig.pool(single(1).start_paused(true), policy);
        let figure = |name| {
            let figures = pool.remote().figures();
            figures.iter().find(|f| f.name == name).unwrap().value
        };
        wait_until("it opens", || {
            _ = pool.submit(0);
            figure("opened") == 1
        });
        let refusal = pool.try_submit(0).unwrap_err();
        assert_eq!(refusal.reason(), Reason::BreakerOpen);
        if mode == Mode::Always {
            pool.resume();
            assert!(pool.flush(PATIENCE));
            assert_eq!(store.usage().unwrap().pending, 0);
            assert_eq!(pool.submit(0).unwrap_err().reason(), Reason::BreakerOpen);
        }
    }
}

#[test]
fn each_submit_that_finds_the_spill_full_is_saturated_once() {
    let rig = Rig::new();
    let policy = rig.spill().0.quota(COST).or(Block::up_to(MS));
    let pool = rig.pool(single(1).start_paused(true), policy);
    pool.submit(0).unwrap();
    assert_eq!(pool.stats().saturated, 0);
    pool.submit(1).unwrap_err();
    pool.try_submit(1).unwrap_err();
    pool.submit_timeout(1, MS).unwrap_err();
    let (mut waiter, mut context) = (pool.submit_async(1), Context::from_waker(Waker::noop()));
    for _ in 0..3 {
        assert!(Pin::new(&mut waiter).poll(&mut context).is_pending());
    }
    assert_eq!(pool.stats().saturated, 4);
}

#[test]
fn drop_oldest_spares_the_tasks_that_take_none_of_the_quota() {
    for level in [0, 1] {
        let rig = Rig::new();
        let (spill, store) = rig.spill();
        let spill = spill.quota(4 * COST).drop_oldest(true);
        let builder = single(8).priorities(2).delays(true).start_paused(true);
        let pool = rig.pool(builder, Route::when(|task: &u32| *task < 100, spill));
        let ticks = pool.every(MS, Options::new(), || 100).unwrap();
        wait_until("a tick is queued", || pool.stats().queued == 1);
        drop(ticks);
        pool.submit(101).unwrap();
        for task in 0..10 {
            let options = Options::new().priority(level);
            pool.submit_with(task, options).unwrap();
            store.wait_durable(PATIENCE).unwrap();
            wait_until("one is queued", || pool.stats().queued > 2);
        }
        let evicted = Vec::from_iter((0..6).map(|task| (task, Loss::Evicted)));
        assert_eq!(rig.lost.items(), evicted);
        pool.resume();
        assert!(pool.flush(PATIENCE));
        let mut written = rig.written.items();
        written.sort_by_key(|&task| task < 100);
        assert_eq!(written[..2], [100, 101]);
        assert!(written.ends_with(&[6, 7, 8, 9]));
        finish(&pool);
    }
}

#[test]
fn stored_tasks_keep_to_the_rate_limit_and_their_order() {
    for capacity in [0, 2, 64] {
        let (rig, start) = (Rig::new(), Instant::now());
        let pool = rig.pool(single(capacity).rate_limit(3, 20 * MS), rig.spill().0);
        (0..12).for_each(|task| _ = pool.submit(task).unwrap());
        assert!(pool.flush(PATIENCE));
        assert!(start.elapsed() >= 60 * MS);
        assert_eq!(rig.written.items(), Vec::from_iter(0..12));
        finish(&pool);
    }
}

#[test]
fn closing_a_bounded_level_reaches_throttled_tasks_in_the_store() {
    let rig = Rig::new();
    let (spill, store) = rig.spill();
    let builder = single(4).priorities(2).capacity_for(0, 2);
    let pool = rig.pool(builder.rate_limit(1, 100 * PATIENCE), spill.in_flight(6));
    pool.submit(99).unwrap();
    assert!(pool.flush(PATIENCE));
    for task in 0..20 {
        let options = Options::new().priority(task as u8 % 2);
        pool.submit_with(task, options).unwrap();
    }
    let mut taken = pool.close_level(0);
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter((0..20).step_by(2)));
    assert_eq!(pool.submit(50).unwrap_err().reason(), Reason::LevelClosed);
    pool.remote().set_rate_limit(1000, MS).unwrap();
    assert!(pool.flush(PATIENCE));
    assert_eq!(rig.written.items()[1..], Vec::from_iter((1..20).step_by(2)));
    assert_eq!((store.usage().unwrap().dead, rig.lost.len()), (10, 0));
    finish(&pool);
}

#[test]
fn a_pool_that_never_left_its_pause_ends_and_loses_no_stored_task() {
    let rig = Rig::new();
    let (spill, store) = rig.spill();
    let pool = rig.pool(single(4).start_paused(true), spill);
    (0..20).for_each(|task| _ = pool.submit(task).unwrap());
    finish(&pool);
    let pending = store.usage().unwrap().pending as usize;
    assert_eq!((pending + rig.written.len(), rig.lost.len()), (20, 0));
}

#[test]
fn a_level_s_bound_lets_no_lower_level_pass_its_stored_tasks() {
    for builder in [single(64), Pool::builder("pairs").workers(1).unbounded()] {
        let rig = Rig::new();
        let builder = builder.priorities(2).capacity_for(1, 1).start_paused(true);
        let pool = rig.pool(builder, rig.spill().0);
        for (level, tasks) in [(0, 10..30), (1, 0..10)] {
            let (options, queued) = (Options::new().priority(level), 20 + 10 * level as usize);
            tasks.for_each(|task| _ = pool.submit_with(task, options).unwrap());
            wait_until("they are queued", || pool.stats().queued == queued);
        }
        pool.resume();
        assert!(pool.flush(PATIENCE));
        assert_eq!(rig.written.items(), Vec::from_iter(0..30));
        finish(&pool);
    }
}
