//! A lifetime with the durable spill: one pool is closed under load, and a second finishes the store.
//!
//! A stored task is a copy that may run again, so here the rule is that each task either came back
//! or ran. Nothing crashes or fails, so none may do so twice.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use ringpool::spill::{Mode, RedbStore, Spill};
use ringpool::{Pool, Reason};

use crate::audit::final_stats;
use crate::book::{Ending, Tally, Ticket};
use crate::scenario::{draw_sizes, pick};

const PRODUCERS: u32 = 3;
const TASKS: u32 = 300;

pub(crate) fn live(rng: &mut Rng) -> Result<Tally> {
    let directory = tempfile::tempdir()?;
    let mode = pick(rng, [Mode::Overflow, Mode::Ordered, Mode::Always]);
    let ((core, max), capacity) = (draw_sizes(rng), pick(rng, [0, 1, 64]));
    let open = || -> Result<_> {
        let store = RedbStore::open(directory.path().join("stress.redb"))?;
        let spill = Spill::new(store, |id: &u32| *id).mode(mode).staging(256);
        let (store, builder) = (spill.handle(), Pool::builder("stress").policy(spill));
        let builder = builder.core(core).max(max).capacity(capacity);
        Ok((
            builder.build_with(|_| |id| _ = Ticket::new(id).run())?,
            store,
        ))
    };

    let (pool, store) = open()?;
    thread::scope(|scope| {
        for first in (0..PRODUCERS).map(|index| index * TASKS) {
            let (pool, close_at) = (&pool, first + rng.u32(TASKS / 2..2 * TASKS));
            scope.spawn(move || {
                for id in first..first + TASKS {
                    if id == close_at {
                        pool.shutdown();
                    }
                    if let Err(refused) = pool.submit(id) {
                        assert!(matches!(
                            refused.reason(),
                            Reason::Closing | Reason::SpillFull
                        ));
                        Ending::Returned.end(Ticket::new(refused.into_inner()));
                    }
                }
            });
        }
    });
    let first = pool.remote();
    drop((pool, store));
    final_stats(&first)?;

    let (pool, store) = open()?;
    while store.usage()?.pending > 0 {
        thread::sleep(Duration::from_millis(1));
    }
    let second = pool.remote();
    drop(pool);
    final_stats(&second)?;

    let mut tally = Tally::default();
    tally.collect(0..PRODUCERS * TASKS)?;
    Ok(tally)
}
