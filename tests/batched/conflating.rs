//! A sink behind `conflate`. A task's key is its hundreds, and one below 100 has none.

use ringpool::policy::Backoff;
use ringpool::{Batch, Failure, Loss, Pool};

use crate::common::assert_ledger;
use crate::rig::{HOUR, Rig, ms, single};

fn keyed(rig: &Rig, batch: Batch) -> Pool<u32> {
    let key = |task: &u32| (*task >= 100).then_some(*task as usize / 100);
    rig.build(single().conflate(5, key), batch)
}

#[test]
fn a_lingering_batch_keeps_only_the_newest_task_of_a_key() {
    let rig = Rig::new();
    let pool = keyed(&rig, Batch::new(10).linger(ms(200)));
    for task in [100, 200, 1, 101, 2, 102] {
        rig.submit(&pool, [task]);
    }
    assert!(pool.flush(HOUR));
    assert_eq!(rig.batches(), [[200, 1, 2, 102]]);
    assert_eq!(
        rig.lost.items(),
        [100, 101].map(|it| (it, Loss::Superseded))
    );
    let stats = pool.stats();
    assert_ledger(&stats);
    assert_eq!(
        (stats.completed, stats.evicted, stats.superseded),
        (4, 2, 2)
    );
}

#[test]
fn a_task_that_was_set_aside_is_not_written_after_a_newer_one() {
    let rig = Rig::new();
    let batch = Batch::new(10).backoff(Backoff::fixed(ms(10)));
    let pool = keyed(&rig, batch.isolate_after(ms(20)));
    let written = rig.written.clone();
    rig.answer(
        move |batch| match batch.contains(&100) && written.len() == 0 {
            true => Err(Failure::retry("not yet")),
            false => Ok(()),
        },
    );
    rig.submit(&pool, [100]);
    rig.driver.advance(ms(100));
    rig.submit(&pool, [101]);
    assert!(pool.flush(HOUR));
    assert_eq!(rig.written.items(), [101]);
    assert_eq!(rig.lost.items(), [(100, Loss::Superseded)]);
}
