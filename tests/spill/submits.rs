//! By default, every way to submit goes through the store.

use std::pin::pin;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use futures_executor::block_on;
use ringpool::policy::{Block, Compose, Discard, DiscardOldest, Forward};
use ringpool::spill::{Mode, Spill, fallible};
use ringpool::{Loss, Pool, Reason};

use crate::backend::{Backend, File};
use crate::common::{Latch, Log, PATIENCE, assert_ledger, wait_until};
use crate::flaky::{Call, Flaky};

fn spill(file: &File) -> Spill<u32> {
    Spill::new(file.open(), |task: &u32| *task)
}

#[test]
fn each_way_is_durable() {
    let file = File::new();
    let spill = spill(&file);
    let store = spill.handle();
    let builder = Pool::single("stored", 64).start_paused(true);
    let pool = builder.policy(spill).build_with(|_| drop).unwrap();
    pool.submit(0).unwrap();
    pool.try_submit(1).unwrap();
    pool.submit_timeout(2, Duration::ZERO).unwrap();
    block_on(pool.submit_async(3)).unwrap();
    pool.submit_from(&mut vec![4, 5]).unwrap();
    assert_eq!(pool.submit_batch(&mut (6..8)).0, 2);
    let front = Pool::single("front", 0)
        .start_paused(true)
        .policy(Forward::to(pool.submitter()));
    front.build_with(|_| drop).unwrap().submit(8).unwrap();

    store.wait_durable(PATIENCE).unwrap();
    let pending = store.list_pending(None, 99).unwrap();
    let pending = pending.iter().map(|entry| entry.decode::<u32>().unwrap());
    assert_eq!(Vec::from_iter(pending), Vec::from_iter(0..9));
    pool.resume();
    assert!(pool.flush(PATIENCE));
    let stats = pool.stats();
    assert_eq!((stats.accepted, stats.deferred, stats.completed), (0, 9, 9));
    assert_ledger(&stats);
}

#[test]
fn a_full_spill_is_waited_for_only_by_the_submits_that_wait() {
    let file = File::new();
    let policy = spill(&file)
        .quota(65)
        .or(Block::up_to(PATIENCE))
        .or(Discard);
    let builder = Pool::single("stored", 64).start_paused(true);
    let pool = builder.policy(policy).build_with(|_| drop).unwrap();
    let mut tasks = vec![0, 1];
    assert_eq!(
        (pool.submit_from(&mut tasks), tasks),
        (Err(Reason::SpillFull), vec![1])
    );
    assert_eq!(pool.try_submit(1).unwrap_err().reason(), Reason::SpillFull);
    let timed_out = pool.submit_timeout(1, Duration::from_millis(10));
    assert_eq!(timed_out.unwrap_err().reason(), Reason::SpillFull);

    let mut future = pin!(pool.submit_async(1));
    assert!(
        future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    thread::scope(|scope| {
        scope.spawn(|| pool.submit_timeout(2, PATIENCE).unwrap());
        scope.spawn(|| pool.resume());
        block_on(future).unwrap();
    });
    assert!(pool.flush(PATIENCE));
    let stats = pool.stats();
    assert_eq!(
        (stats.completed, stats.rejected, stats.discarded),
        (3, 3, 0)
    );
}

#[test]
fn a_shutdown_ends_a_futures_wait_for_the_spill() {
    let file = File::new();
    let builder = Pool::single("stored", 64).start_paused(true);
    let pool = builder
        .policy(spill(&file).quota(65))
        .build_with(|_| drop)
        .unwrap();
    pool.submit(0).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| block_on(pool.submit_async(1)));
        let is_refusal =
            |figure: &ringpool::policy::Figure| figure.name == "refused" && figure.value > 0;
        wait_until("it waits", || pool.figures().iter().any(is_refusal));
        pool.shutdown();
        assert_eq!(
            waiter.join().unwrap().unwrap_err().reason(),
            Reason::Closing
        );
    });
}

#[test]
fn a_key_runs_once_and_a_failure_is_retried() {
    let (file, ran, lost) = (File::new(), Log::new(), Log::new());
    let (log, on_loss) = (ran.clone(), lost.clone());
    let builder = Pool::single("stored", 64).on_loss(move |task, why| on_loss.push((task, why)));
    let pool = builder.policy(spill(&file)).build_with(move |_| {
        let log = log.clone();
        fallible(move |task: u32| {
            log.push(task);
            if log.len() == 1 { Err("busy") } else { Ok(()) }
        })
    });
    let pool = pool.unwrap();
    (0..3).for_each(|_| _ = pool.submit(7).unwrap());
    assert!(pool.flush(PATIENCE));
    assert_eq!(
        (ran.items(), lost.items()),
        (vec![7; 2], vec![(7, Loss::Duplicate); 2])
    );
}

#[test]
fn what_would_defeat_the_store_is_refused_with_its_cure() {
    let file = File::new();
    let build = |mode| {
        Pool::single("stored", 8)
            .policy(spill(&file).mode(mode))
            .build_with(|_| drop)
    };
    let error = build(Mode::Always).unwrap().feed(8).unwrap_err();
    assert!(error.to_string().contains("Mode::Overflow"), "{error}");
    build(Mode::Overflow).unwrap().feed(8).unwrap();

    let chain = Pool::single("stored", 8).policy(spill(&file).or(DiscardOldest));
    let error = chain.build_with(|_| drop).unwrap_err();
    assert!(error.to_string().contains("drop_oldest"), "{error}");
}

#[test]
fn a_burst_that_the_queue_would_hold_is_staged() {
    let (file, disk) = (File::new(), Latch::default());
    let held = disk.clone();
    let store = Flaky::new(file.open(), move |call| {
        (call == Call::Append).then(|| held.wait());
        None
    });
    let builder = Pool::single("stored", 20_000).start_paused(true);
    let pool = builder
        .policy(Spill::keyless(store))
        .build_with(|_| drop)
        .unwrap();
    let taken = (0..20_000).filter(|_| pool.submit(7_u32).is_ok()).count();
    disk.open();
    assert_eq!(taken, 20_000);
}
