//! A bad task must not take its neighbours with it.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::process;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ringpool::policy::Backoff;
use ringpool::spill::store::{Outcome, Store};
use ringpool::spill::{KeyState, Mode, Spill};
use ringpool::{AfterPanic, Batch, Handler, Pool};
use serde::{Deserialize, Deserializer, Serialize};

use crate::backend::{Backend, Shortcuts, append, claim, settle};
use crate::child::{Child, Journal, this_binary};
use crate::common::{Latch, Log, wait_until};
use crate::flaky::Flaky;
use crate::rig::{Order, Rig, order, spill, store_only};

with_children_on_both_stores!(
    a_task_that_ends_the_process_becomes_a_dead_letter => run_until_drained::<u32>,
    a_task_that_overflows_the_decoder_becomes_a_dead_letter => run_until_drained::<Bottomless>,
);

on_both_stores!(
    one_bad_row_makes_one_dead_letter,
    one_bad_row_makes_one_dead_letter_in_a_pool_that_it_stops,
    only_a_holder_that_died_interrupts_a_record,
    a_shutdown_takes_back_an_attempt_that_was_counted_and_not_made,
);

const POISON: u32 = 40;
const MAX_ATTEMPTS: u32 = 3;

#[derive(Serialize)]
struct Bottomless(u32);

impl<'de> Deserialize<'de> for Bottomless {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        fn descend(id: u32) -> u32 {
            if black_box(id) == POISON {
                black_box([descend(id); 64])[0]
            } else {
                id
            }
        }
        u32::deserialize(from).map(descend).map(Self)
    }
}

impl From<Bottomless> for u32 {
    fn from(task: Bottomless) -> Self {
        task.0
    }
}

fn run_until_drained<T>(store: Box<dyn Store>)
where
    T: Into<u32> + Serialize + for<'de> Deserialize<'de> + Send + 'static,
{
    let spill = Spill::keyless(store).max_attempts(MAX_ATTEMPTS);
    let handle = spill.handle();
    let _pool = Pool::fixed("child", 4, 16).policy(spill).build_with(|_| {
        |task: T| match task.into() {
            POISON => process::exit(70),
            id => Journal("handled".into()).add(id),
        }
    });
    wait_until("the store is drained", || {
        handle.usage().unwrap().pending == 0
    });
}

fn a_task_that_ends_the_process_becomes_a_dead_letter(backend: &impl Backend, place: &str) {
    store_only(Spill::new(backend.open(), |id: &u32| *id), 0..100);
    let directory = tempfile::tempdir().unwrap();
    let survives = |_: &u32| {
        Child::spawn(this_binary(), place, directory.path())
            .ending()
            .success()
    };
    assert_eq!(
        (1..=MAX_ATTEMPTS + 2).find(survives),
        Some(MAX_ATTEMPTS + 2)
    );

    let neighbours = BTreeSet::from_iter((0..100).filter(|&id| id != POISON));
    assert_eq!(Journal(directory.path().join("handled")).read(), neighbours);
    let [letter] = &backend.open().dead_letters(None, 100).unwrap()[..] else {
        panic!("there should be one dead letter");
    };
    assert_eq!((&*letter.key, letter.attempts), ("40", MAX_ATTEMPTS));
    assert!(letter.error.contains("the process ended"), "{letter:?}");
}

fn a_task_that_overflows_the_decoder_becomes_a_dead_letter(backend: &impl Backend, place: &str) {
    a_task_that_ends_the_process_becomes_a_dead_letter(backend, place);
}

/// Fails a whole batch for one row, as a database would.
struct Inserter {
    rows: Vec<u32>,
    written: Log<u32>,
    start: Latch,
}

impl Handler<Order> for Inserter {
    fn handle(&mut self, order: Order) {
        self.start.wait();
        self.rows.push(order.id);
    }

    fn end_of_batch(&mut self) {
        assert!(!self.rows.contains(&POISON), "a row breaks a constraint");
        self.rows.drain(..).for_each(|id| self.written.push(id));
    }
}

fn one_bad_row_makes_one_dead_letter(backend: &impl Backend) {
    for max_attempts in [1, 5] {
        let spill = spill(backend.open())
            .mode(Mode::Always)
            .remember(Duration::ZERO)
            .backoff(Backoff::fixed(Duration::from_millis(20)))
            .max_attempts(max_attempts);
        let (handle, written, start) = (spill.handle(), Log::new(), Latch::default());
        let (log, latch) = (written.clone(), start.clone());
        let pool = Pool::single("rows", 128)
            .policy(spill)
            .build_with(move |_| Inserter {
                rows: Vec::new(),
                written: log.clone(),
                start: latch.clone(),
            });
        let pool = pool.unwrap();
        (0..100).for_each(|id| _ = pool.submit(order(id)).unwrap());
        wait_until("all are in one batch", || pool.stats().replayed == 100);
        start.open();
        wait_until("the store is drained", || {
            handle.usage().unwrap().pending == 0
        });

        let letters = handle.dead_letters(None, 100).unwrap();
        assert_eq!(
            Vec::from_iter(letters.iter().map(|letter| &letter.key)),
            ["40"]
        );
        assert_eq!(BTreeSet::from_iter(written.items()).len(), 99);
        assert_eq!(handle.remove_all_dead_letters().unwrap(), 1);
    }
}

fn one_bad_row_makes_one_dead_letter_in_a_pool_that_it_stops(backend: &impl Backend) {
    for has_sink in [false, true] {
        let open = || spill(backend.open()).remember(Duration::ZERO);
        store_only(open(), [1, POISON, 2].map(order));
        let written = Log::new();
        // The batch fails at each attempt, and the bad row once more by itself.
        for _ in 0..MAX_ATTEMPTS + 2 {
            let spill = open().max_attempts(MAX_ATTEMPTS);
            let (handle, log, start) = (spill.handle(), written.clone(), Latch::default());
            let builder = Pool::single("rows", 8).policy(spill);
            let (builder, latch) = (builder.after_panic(AfterPanic::Stop), start.clone());
            let inserter = move || Inserter {
                rows: Vec::new(),
                written: log.clone(),
                start: latch.clone(),
            };
            let pool = if has_sink {
                let batch = Batch::new(3).linger(Duration::from_millis(200));
                builder.build_batched(batch, move |_| {
                    let mut inserter = inserter();
                    move |rows: &[Order]| {
                        rows.iter().for_each(|row| inserter.handle(row.clone()));
                        inserter.end_of_batch();
                        Ok(())
                    }
                })
            } else {
                builder.build_with(move |_| inserter())
            };
            let pool = pool.unwrap();
            start.open();
            wait_until("it has stopped, or drained the store", || {
                pool.stop_cause().is_some() || handle.usage().unwrap().pending == 0
            });
        }
        let handle = open().handle();
        let letters = handle.dead_letters(None, 9).unwrap();
        assert_eq!(
            Vec::from_iter(letters.iter().map(|letter| &letter.key)),
            ["40"]
        );
        assert_eq!(BTreeSet::from_iter(written.items()), [1, 2].into());
        assert_eq!(handle.remove_all_dead_letters().unwrap(), 1);
    }
}

fn only_a_holder_that_died_interrupts_a_record(backend: &impl Backend) {
    let mut store = backend.open();
    append(&mut store, &["held", "released", "untouched"]);
    let [_, released] = claim(&mut store, ["held", "released"]);
    settle(&mut store, &released, Outcome::Release);
    drop(store);

    let store = &mut backend.open();
    let mut claimed = Vec::new();
    wait_until("all are claimed", || {
        claimed.extend(store.claim(3, usize::MAX).unwrap().deliveries);
        claimed.len() == 3
    });
    claimed.retain(|delivery| delivery.interrupted);
    assert_eq!(
        Vec::from_iter(claimed.iter().map(|held| &held.record.key)),
        ["held"]
    );

    settle(store, &claimed[0], Outcome::Started { attempts: 1 });
    assert_eq!(
        store.state("held").unwrap(),
        KeyState::Pending { attempts: 1 }
    );
    assert_eq!(store.claim(3, usize::MAX).unwrap().deliveries, []);
    let after = Duration::ZERO;
    settle(store, &claimed[0], Outcome::Retry { attempts: 1, after });
    assert!(!claim(store, ["held"])[0].interrupted);
}

fn a_shutdown_takes_back_an_attempt_that_was_counted_and_not_made(backend: &impl Backend) {
    store_only(spill(backend.open()), [order(7)]);
    claim(&mut backend.open(), ["7"]);

    // It is claimed only once the pool is full, so it is counted and then waits.
    let (store, gate) = Flaky::gated(backend.open());
    let rig = Rig::paused(spill(store));
    rig.saturate();
    gate.store(true, SeqCst);
    wait_until("the attempt is counted", || {
        rig.state(7) == KeyState::Pending { attempts: 1 }
    });
    rig.finish();
    assert_eq!(
        (rig.started(), rig.state(7)),
        (vec![0, 1], KeyState::Pending { attempts: 0 })
    );
}
