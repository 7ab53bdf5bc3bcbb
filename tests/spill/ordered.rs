//! `Mode::Ordered`, when a pool shuts down while its sink is down.

use ringpool::spill::{Handle, Mode, Spill};
use ringpool::{Admission, Batch, Failure, Options, Pool};

use crate::backend::{Backend, File};
use crate::common::{Log, PATIENCE, wait_until};

on_both_stores!(
    tasks_from_memory_stay_ahead_of_the_backlog,
    drop_oldest_takes_them_first
);

/// What a task under 128 counts towards the quota.
const COST: u64 = 1 + 64;

fn start(backend: &impl Backend, written: Option<Log<u32>>) -> (Pool<u32, Spill<u32>>, Handle) {
    let spill = Spill::keyless(backend.open()).mode(Mode::Ordered);
    let store = spill.handle();
    let builder = Pool::single("ordered", 8).priorities(2).start_paused(true);
    let builder = builder.policy(spill.in_flight(4));
    let pool = builder.build_batched(Batch::new(3), move |_| {
        let written = written.clone();
        move |batch: &[u32]| {
            let written = written.as_ref().ok_or(Failure::retry("down"))?;
            batch.iter().for_each(|&task| written.push(task));
            Ok(())
        }
    });
    (pool.unwrap(), store)
}

/// Leaves the tasks 0 to 19 in the store, the first 8 of them by way of the queue.
fn shut_down_in_an_outage(backend: &impl Backend, level: fn(u32) -> u8) {
    let (pool, store) = start(backend, None);
    for task in 0..20 {
        let admission = pool.submit_with(task, Options::new().priority(level(task)));
        assert_eq!(admission.unwrap() == Admission::Accepted, task < 8);
    }
    store.wait_durable(PATIENCE).unwrap();
    pool.resume();
    wait_until("the sink has failed", || pool.stats().failed > 0);
}

fn tasks_from_memory_stay_ahead_of_the_backlog(backend: &impl Backend) {
    shut_down_in_an_outage(backend, |_| 0);
    let written = Log::new();
    let (pool, _) = start(backend, Some(written.clone()));
    pool.resume();
    assert!(pool.flush(PATIENCE));
    assert_eq!(written.items(), Vec::from_iter(0..20));
}

fn drop_oldest_takes_them_first(backend: &impl Backend) {
    shut_down_in_an_outage(backend, |_| 0);
    let spill = Spill::keyless(backend.open()).mode(Mode::Ordered);
    let (store, lost) = (spill.handle(), Log::new());
    let spill = spill.quota(30 * COST).drop_oldest(true).in_flight(1);
    let log = lost.clone();
    let builder = Pool::single("ordered", 1).start_paused(true).policy(spill);
    let builder = builder.on_loss(move |task: u32, _| log.push(task));
    let pool = builder.build_with(|_| drop).unwrap();
    wait_until("the first is queued", || pool.stats().queued == 1);
    for task in 20..60 {
        pool.submit(task).unwrap();
        store.wait_durable(PATIENCE).unwrap();
    }
    wait_until("the quota is reached", || lost.items().len() >= 10);
    assert_eq!(lost.items()[..10], Vec::from_iter(1..11));
}

#[test]
fn those_tasks_keep_their_level() {
    let backend = &File::new();
    shut_down_in_an_outage(backend, |task| task as u8 % 2);
    let (pool, store) = start(backend, None);
    let listed = store.list_pending(None, 99).unwrap();
    assert_eq!(listed.len(), 20);
    for entry in listed {
        let task = entry.decode::<u32>().unwrap();
        assert_eq!(u32::from(entry.record.priority), task % 2);
    }
    for level in [0, 1] {
        let mut taken = pool.close_level(level);
        taken.sort_unstable();
        assert_eq!(taken, Vec::from_iter((level.into()..20).step_by(2)));
    }
}
