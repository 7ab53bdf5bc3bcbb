//! A full disk buffer that keeps the newest tasks.

use std::time::Duration;

use ringpool::policy::Backoff;
use ringpool::spill::{KeyState, Mode};
use ringpool::{Loss, Options, Pool, Reason};

use crate::backend::Backend;
use crate::common::{Log, PATIENCE, wait_until};
use crate::rig::{Order, Rig, order, spill};

on_both_stores!(
    the_oldest_go_and_are_counted,
    the_lowest_priority_goes_first,
    tasks_that_back_off_go_too_and_dead_letters_stay,
);

/// What an order with an id under 128 counts.
const COST: u64 = 2 + 64;

fn the_oldest_go_and_are_counted(backend: &impl Backend) {
    let spill = spill(backend.open()).mode(Mode::Always).quota(20 * COST);
    let rig = Rig::paused(spill.drop_oldest(true));
    rig.store([0]);
    wait_until("the worker has one", || rig.started() == [0]);
    for group in [1..30, 30..31, 31..100] {
        rig.store(group);
        assert_eq!(rig.handle.usage().unwrap().pending, 20);
    }
    let note = "x".repeat(20 * COST as usize);
    rig.assert_refuses(Order { id: 100, note }, Reason::SpillFull);
    rig.resume();
    rig.await_drained();
    rig.finish();

    assert_eq!(
        rig.started(),
        Vec::from_iter([0].into_iter().chain(81..100))
    );
    let lost = Vec::from_iter((1..81).map(|id| (id, Loss::Evicted)));
    assert_eq!(rig.seen(|seen| seen.losses.clone()), lost);
    assert_eq!([rig.figure("dropped"), rig.figure("completed")], [80, 20]);
}

fn the_lowest_priority_goes_first(backend: &impl Backend) {
    let spill = spill(backend.open()).mode(Mode::Always).quota(20 * COST);
    let (handle, lost) = (spill.handle(), Log::new());
    let log = lost.clone();
    let builder = Pool::single("orders", 1)
        .priorities(2)
        .policy(spill.drop_oldest(true));
    let builder = builder.on_loss(move |order: Order, _| log.push(order.id));
    let pool = builder.build_with(|_| drop).unwrap();
    pool.pause();
    for id in 0..25 {
        pool.submit_with(order(id), Options::new().priority(u8::from(id < 10)))
            .unwrap();
        handle.wait_durable(PATIENCE).unwrap();
    }
    assert_eq!(lost.items(), [10, 11, 12, 13, 14]);
}

fn tasks_that_back_off_go_too_and_dead_letters_stay(backend: &impl Backend) {
    let spill = spill(backend.open()).mode(Mode::Always).quota(4 * COST);
    let spill = spill
        .backoff(Backoff::fixed(Duration::MAX))
        .drop_oldest(true);
    let rig = Rig::start(spill, false, |_, _| Err("declined".into()));
    for id in 0..6 {
        rig.store([id]);
        wait_until("it has failed", || {
            rig.figure("retries") == u64::from(id) + 1
        });
        if id == 0 {
            assert!(rig.handle.bury("0").unwrap());
        }
    }
    assert_eq!(
        rig.seen(|seen| seen.losses.clone()),
        [1, 2].map(|id| (id, Loss::Evicted))
    );
    assert!(matches!(rig.state(0), KeyState::Dead(_)));
}
