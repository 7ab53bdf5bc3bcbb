//! Sinks that fail, in a pool with a spill.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use ringpool::policy::Backoff;
use ringpool::spill::store::Store;
use ringpool::spill::{DeadLetter, Handle, KeyState, Mode, RedbStore, Spill};
use ringpool::{Admission, Batch, Failure, Loss, Pool};
use tempfile::TempDir;

use crate::common::{Latch, Log, PATIENCE, assert_ledger, wait_until};
use crate::flaky::Flaky;
use crate::rig::{HOUR, ms};

/// The sink refuses this task for good, and panics on the next.
const BAD: u32 = 9000;
const POISON: u32 = 9001;

struct Shipper {
    pool: Pool<u32, Spill<u32>>,
    store: Handle,
    is_down: Arc<AtomicBool>,
    /// Calls of the sink wait for it.
    latch: Latch,
    written: Log<Vec<u32>>,
    lost: Log<(u32, Loss)>,
    alerts: Log<DeadLetter>,
}

fn open(directory: &TempDir) -> RedbStore {
    RedbStore::open(directory.path().join("spill.redb")).unwrap()
}

fn spill(store: impl Store) -> Spill<u32> {
    Spill::new(store, |task: &u32| *task).mode(Mode::Overflow)
}

fn quick(most: usize) -> Batch {
    Batch::new(most).backoff(Backoff::fixed(ms(1)))
}

impl Shipper {
    fn held(spill: Spill<u32>, batch: Batch) -> Self {
        let (is_down, latch) = (Arc::<AtomicBool>::default(), Latch::default());
        let (written, lost, alerts) = (Log::new(), Log::new(), Log::new());
        let (on_loss, on_dead) = (lost.clone(), alerts.clone());
        let spill = spill.on_dead_letter(move |letter| on_dead.push(letter.clone()));
        let (store, parts) = (
            spill.handle(),
            (is_down.clone(), latch.clone(), written.clone()),
        );
        let builder = Pool::single("shipper", 64).policy(spill);
        let builder = builder.on_loss(move |task, why| on_loss.push((task, why)));
        let pool = builder.build_batched(batch, move |_| {
            let (is_down, latch, written) = parts.clone();
            move |batch: &[u32]| {
                latch.wait();
                assert!(!batch.contains(&POISON), "poison");
                if is_down.load(SeqCst) {
                    return Err(Failure::retry("down"));
                }
                if batch.contains(&BAD) {
                    return Err(Failure::permanent("bad"));
                }
                written.push(batch.to_vec());
                Ok(())
            }
        });
        let pool = pool.unwrap();
        Self {
            pool,
            store,
            is_down,
            latch,
            written,
            lost,
            alerts,
        }
    }

    fn new(spill: Spill<u32>, batch: Batch) -> Self {
        let shipper = Self::held(spill, batch);
        shipper.latch.open();
        shipper
    }

    #[track_caller]
    fn submit(&self, tasks: impl IntoIterator<Item = u32>, admission: Admission) {
        for task in tasks {
            assert_eq!(self.pool.submit(task).unwrap(), admission);
        }
    }

    fn make_durable(&self) {
        assert!(self.pool.flush(PATIENCE));
        self.store.wait_durable(PATIENCE).unwrap();
    }

    /// Waits for the store to drain, ends the pool, and returns what was written, sorted.
    fn finish(&self) -> Vec<u32> {
        self.make_durable();
        wait_until("the store is drained", || {
            self.store.usage().unwrap().pending == 0
        });
        self.close();
        let mut written = self.written.items().concat();
        written.sort_unstable();
        written
    }

    fn close(&self) {
        self.pool.shutdown();
        self.latch.open();
        assert!(self.pool.await_termination(PATIENCE));
        assert_ledger(&self.pool.stats());
    }
}

const MODES: [(Mode, Admission); 2] = [
    (Mode::Overflow, Admission::Accepted),
    (Mode::Always, Admission::Deferred),
];

#[test]
fn an_outage_keeps_the_order_and_uses_no_attempt() {
    for mode in [Mode::Overflow, Mode::Ordered, Mode::Always] {
        let directory = tempfile::tempdir().unwrap();
        let shipper = Shipper::new(spill(open(&directory)).mode(mode).max_attempts(1), quick(8));
        shipper.is_down.store(true, SeqCst);
        (0..40).for_each(|task| _ = shipper.pool.submit(task).unwrap());
        wait_until("the sink has failed often", || {
            shipper.pool.stats().failed > 200
        });
        assert!(!shipper.pool.flush(ms(20)));
        shipper.is_down.store(false, SeqCst);
        shipper.finish();
        assert_eq!(
            shipper.written.items().concat(),
            Vec::from_iter(0..40),
            "{mode:?}"
        );
        assert_eq!((shipper.lost.len(), shipper.alerts.len()), (0, 0));
    }
}

#[test]
fn past_retry_for_a_task_is_stored_and_a_stored_one_is_still_retried() {
    for (mode, admission) in MODES {
        let directory = tempfile::tempdir().unwrap();
        let spill = spill(open(&directory)).mode(mode).max_attempts(1);
        let shipper = Shipper::held(spill, quick(8).retry_for(Duration::ZERO));
        shipper.is_down.store(true, SeqCst);
        shipper.submit([0], admission);
        shipper.latch.open();
        wait_until("it has failed often", || shipper.pool.stats().failed > 20);
        assert_eq!(
            shipper.store.state("0").unwrap(),
            KeyState::Pending { attempts: 0 }
        );
        shipper.is_down.store(false, SeqCst);
        assert_eq!(shipper.finish(), [0]);
        assert_eq!((shipper.lost.len(), shipper.alerts.len()), (0, 0));
    }
}

type Calls = Log<(Vec<u32>, Instant)>;

/// A pool that starts with the tasks 0 to 7, whose sink gives `answer` each batch and the number of
/// the call.
fn answering(
    spill: Spill<u32>,
    batch: Batch,
    answer: fn(&[u32], usize) -> Result<(), Failure>,
) -> (Pool<u32, Spill<u32>>, Handle, Calls) {
    let (store, calls) = (spill.handle(), Log::new());
    let (log, builder) = (
        calls.clone(),
        Pool::single("shipper", 64).start_paused(true),
    );
    let builder = builder
        .policy(spill)
        .on_loss(|task, why| panic!("{task} is {why}"));
    let pool = builder.build_batched(batch, move |_| {
        let log = log.clone();
        move |batch: &[u32]| {
            log.push((batch.to_vec(), Instant::now()));
            answer(batch, log.len())
        }
    });
    let pool = pool.unwrap();
    (0..8).for_each(|task| _ = pool.submit(task).unwrap());
    wait_until("they are queued", || pool.stats().queued == 8);
    pool.resume();
    (pool, store, calls)
}

#[test]
fn the_collectors_answers_mean_the_same_with_a_spill() {
    for (mode, _) in MODES {
        let directory = tempfile::tempdir().unwrap();
        let spill = spill(open(&directory)).mode(mode);
        let (pool, store, calls) = answering(spill, quick(8), |_, call| match call {
            1 => Err(Failure::retry_after(ms(60), "429")),
            2 => Err(Failure::partial([8], [], "out of range")),
            3 => Err(Failure::partial([5, 6], [2], "some")),
            _ => Ok(()),
        });
        assert!(pool.flush(PATIENCE));
        let (batches, times): (Vec<_>, Vec<_>) = calls.items().into_iter().unzip();
        let all = Vec::from_iter(0..8);
        assert_eq!(batches, [all.clone(), all.clone(), all, vec![5, 6]]);
        assert!(times[1] - times[0] >= ms(60));
        assert_eq!(
            store.dead_letters(None, 9).unwrap(),
            [DeadLetter::new("2", 1, "some")]
        );
        let stats = pool.stats();
        assert_eq!(
            (stats.completed, stats.hook_panics),
            (7, 1),
            "the index is reported"
        );
        assert_ledger(&stats);
    }
}

#[test]
fn a_task_that_only_ever_draws_a_retry_is_isolated_into_a_dead_letter() {
    for (mode, _) in MODES {
        let directory = tempfile::tempdir().unwrap();
        let (spill, batch) = (
            spill(open(&directory)).mode(mode),
            quick(8).isolate_after(ms(10)),
        );
        let (pool, store, _) = answering(spill, batch, |batch, _| match batch.contains(&3) {
            true => Err(Failure::retry("500")),
            false => Ok(()),
        });
        assert!(pool.flush(PATIENCE));
        assert_eq!(
            store.dead_letters(None, 9).unwrap(),
            [DeadLetter::new("3", 1, "500")]
        );
        assert_eq!((pool.stats().completed, pool.stats().hook_panics), (7, 0));
    }
}

#[test]
fn a_shutdown_does_not_wait_for_a_sink_when_the_tasks_can_be_stored() {
    for (mode, _) in MODES {
        let directory = tempfile::tempdir().unwrap();
        let first = spill(open(&directory)).mode(mode);
        let (pool, store, calls) = answering(first, quick(4), |_, call| match call {
            1 => Err(Failure::retry_after(Duration::from_secs(25), "429")),
            _ => Ok(()),
        });
        wait_until("it has been told to wait", || pool.stats().failed == 4);
        pool.shutdown();
        assert!(pool.await_termination(Duration::from_secs(20)));
        assert_eq!((calls.len(), pool.stats().hook_panics), (1, 0));
        assert_ledger(&pool.stats());
        drop((pool, store));
        let shipper = Shipper::new(spill(open(&directory)), quick(8));
        shipper.finish();
        assert_eq!(shipper.written.items().concat(), Vec::from_iter(0..8));
    }
}

#[test]
fn only_the_bad_task_becomes_a_dead_letter() {
    for ((mode, admission), is_plain) in [(MODES[0], false), (MODES[1], false), (MODES[0], true)] {
        let directory = tempfile::tempdir().unwrap();
        let store = open(&directory);
        let spill = if is_plain {
            spill(Flaky::plain(store))
        } else {
            spill(store)
        };
        let shipper = Shipper::new(spill.mode(mode), quick(8).linger(ms(20)));
        shipper.submit([0, 1, BAD, 2, 3], admission);
        assert_eq!(shipper.finish(), [0, 1, 2, 3]);
        let letters = [DeadLetter::new(BAD.to_string(), 1, "bad")];
        assert_eq!(shipper.store.dead_letters(None, 9).unwrap(), letters);
        assert_eq!(shipper.alerts.items(), letters);
        assert_eq!(shipper.pool.stats().failed, 1 + u64::from(is_plain));
        assert_eq!(shipper.lost.len(), 0);
    }
}

#[test]
fn a_task_that_makes_the_sink_panic_uses_up_its_attempts() {
    for (mode, admission) in MODES {
        let directory = tempfile::tempdir().unwrap();
        let spill = spill(open(&directory)).mode(mode).max_attempts(2);
        let shipper = Shipper::new(
            spill.backoff(Backoff::fixed(ms(1))),
            quick(8).linger(ms(20)),
        );
        shipper.submit([0, POISON, 1], admission);
        assert_eq!(shipper.finish(), [0, 1]);
        assert_eq!(
            shipper.alerts.items(),
            [DeadLetter::new(POISON.to_string(), 2, "poison")]
        );
    }
}

#[test]
fn tasks_that_fail_during_a_shutdown_are_stored_for_the_next_start() {
    let directory = tempfile::tempdir().unwrap();
    let shipper = Shipper::held(
        spill(open(&directory)),
        Batch::new(8).backoff(Backoff::fixed(HOUR)),
    );
    shipper.is_down.store(true, SeqCst);
    shipper.submit(0..40, Admission::Accepted);
    shipper.pool.shutdown();
    // Time for a writer that does not wait for the workers to leave.
    assert!(!shipper.pool.await_termination(ms(100)));
    shipper.close();
    assert_eq!(shipper.lost.len(), 0);
    drop(shipper);
    let shipper = Shipper::new(spill(open(&directory)), quick(8));
    assert_eq!(shipper.finish(), Vec::from_iter(0..40));
}

#[test]
fn the_worker_retries_what_a_full_spill_cannot_take() {
    let directory = tempfile::tempdir().unwrap();
    let shipper = Shipper::new(
        spill(open(&directory)).quota(3 * 70),
        quick(8).linger(ms(20)),
    );
    shipper.is_down.store(true, SeqCst);
    shipper.submit(0..8, Admission::Accepted);
    wait_until("the tasks have failed often", || {
        shipper.pool.stats().failed > 50
    });
    shipper.pool.shutdown();
    wait_until("some are stored", || {
        shipper.store.usage().unwrap().pending == 3
    });
    shipper.is_down.store(false, SeqCst);
    shipper.close();
    assert_eq!(shipper.written.items().concat(), Vec::from_iter(3..8));
    assert_eq!(shipper.lost.len(), 0);
}

#[test]
fn a_large_batch_fills_from_the_store() {
    let directory = tempfile::tempdir().unwrap();
    let shipper = Shipper::new(
        spill(open(&directory)).mode(Mode::Always),
        quick(600).linger(HOUR),
    );
    shipper.submit(0..600, Admission::Deferred);
    wait_until("a batch is written", || shipper.written.len() > 0);
    assert_eq!(shipper.written.items(), [Vec::from_iter(0..600)]);
}

#[test]
fn a_batch_does_not_linger_for_tasks_that_cannot_be_in_flight() {
    let limits: [fn(Spill<u32>) -> Spill<u32>; 2] =
        [|spill| spill.in_flight(1), |spill| spill.in_flight_bytes(1)];
    for limit in limits {
        let directory = tempfile::tempdir().unwrap();
        let spill = limit(spill(open(&directory))).mode(Mode::Always);
        let shipper = Shipper::new(spill, quick(8).linger(HOUR));
        shipper.submit(0..5, Admission::Deferred);
        wait_until("every task is written", || shipper.written.len() == 5);
    }
}

/// The files of a store in use are what a crash leaves.
fn crash(directory: &TempDir) -> TempDir {
    let crashed = tempfile::tempdir().unwrap();
    for name in ["spill.redb", "spill.redb.lock"] {
        std::fs::copy(directory.path().join(name), crashed.path().join(name)).unwrap();
    }
    crashed
}

#[test]
fn after_a_crash_tasks_go_in_batches_that_only_another_crash_halves() {
    let start = |directory: &TempDir| {
        Shipper::held(
            spill(open(directory)).mode(Mode::Always),
            quick(8).linger(HOUR),
        )
    };
    let mut directory = tempfile::tempdir().unwrap();
    let mut shipper = start(&directory);
    shipper.submit(0..13, Admission::Deferred);
    wait_until("all are in flight", || shipper.pool.stats().replayed == 13);
    let expected: [&[usize]; 3] = [&[8, 5], &[4, 4, 5], &[2, 2, 4, 5]];
    for sizes in expected {
        let (survivor, doomed) = (crash(&directory), crash(&directory));
        shipper.close();
        let survivor = start(&survivor);
        survivor.latch.open();
        wait_until("every task is written", || {
            survivor.pool.stats().completed == 13
        });
        let written = survivor.written.items();
        assert_eq!(Vec::from_iter(written.iter().map(Vec::len)), sizes);
        assert_eq!(written.concat(), Vec::from_iter(0..13));

        (shipper, directory) = (start(&doomed), doomed);
        wait_until("the first batch is in the pool", || {
            shipper.pool.stats().replayed == sizes[0] as u64
        });
    }
    shipper.close();
}

#[test]
fn crashes_during_an_outage_are_not_held_against_the_batch() {
    let start = |directory: &TempDir| {
        let shipper = Shipper::held(
            spill(open(directory)).mode(Mode::Always),
            quick(2).linger(HOUR),
        );
        shipper.is_down.store(true, SeqCst);
        shipper.latch.open();
        shipper
    };
    let mut directory = tempfile::tempdir().unwrap();
    let mut shipper = start(&directory);
    shipper.submit(0..2, Admission::Deferred);
    for _ in 0..7 {
        wait_until("the batch has failed, and has no attempt", || {
            let is_clear =
                |key| shipper.store.state(key).unwrap() == KeyState::Pending { attempts: 0 };
            shipper.pool.stats().failed > 0 && is_clear("0") && is_clear("1")
        });
        directory = crash(&directory);
        shipper = start(&directory);
    }
    shipper.is_down.store(false, SeqCst);
    shipper.finish();
    assert_eq!(shipper.written.items(), [[0, 1]]);
}
