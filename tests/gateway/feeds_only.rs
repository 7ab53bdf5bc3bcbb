//! A pool that has no queue of its own.

use ringpool::policy::DiscardOldest;
use ringpool::{Builder, Pool, Reason};

use crate::recorder::{HOUR, POISON, Recorder, Rig, assert_names, level};

fn fed() -> Builder<u32> {
    Pool::builder("fed").feeds_only()
}

#[test]
fn it_runs_its_feeds_and_refuses_every_submit() {
    for builder in [fed(), fed().priorities(2), fed().record_latency(true)] {
        let pool = Rig::threaded(builder.policy(DiscardOldest), Recorder::new());
        let mut feed = pool.feed(1024).unwrap();
        pool.fill_feed(&mut feed, 0..1000);
        let unsupported = Reason::Unsupported;
        assert_eq!(pool.offer(1), Err(unsupported));
        assert_eq!(pool.offer_with(2, level(0)), Err(unsupported));
        assert_eq!(pool.wait(3, HOUR), Err(unsupported));
        let awaited = |task| futures_executor::block_on(pool.submit_async(task));
        assert_eq!(pool.counted(4, awaited), Err(unsupported));
        let (outcome, _) = pool.counted_from([5], |tasks| pool.submit_from(tasks));
        assert_eq!(outcome, Err(unsupported));
        assert_eq!((pool.stats().capacity, pool.stats().max), (Some(0), 1));
        assert_eq!(pool.finish(), Vec::from_iter(0..1000));
    }
}

#[test]
fn a_panic_stops_it() {
    let pool = Rig::driven(fed());
    pool.fill_feed(&mut pool.feed(8).unwrap(), [POISON, 1]);
    assert_eq!(pool.finish(), [POISON]);
}

#[test]
fn a_forgotten_capacity_and_a_setting_for_the_queue_are_errors() {
    let build = |builder: Builder<u32>| builder.build_with(Recorder::new().factory());
    assert_names(build(Pool::builder("fed")), &["capacity", "feeds_only"]);
    assert_names(build(fed().capacity(8)), &["capacity", "feeds_only"]);
    assert_names(build(fed().delays(true)), &["delays", "feeds_only"]);
    assert_names(build(fed().workers(2)), &["max", "feeds_only"]);
    assert_names(Rig::driven(fed()).resize(2, 2), &["feeds_only"]);
}
