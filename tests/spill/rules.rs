//! Each rule for a waiting task, against each place where a spill can keep one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ringpool::policy::Backoff;
use ringpool::spill::{Handle, Mode, Spill};
use ringpool::{Batch, Builder, Failure, Loss, Options, Pool, Reason};

use crate::backend::{Backend, File};
use crate::common::{Latch, Log, PATIENCE, assert_ledger, wait_until};
use crate::flaky::{Call, Flaky};
use crate::rig::{drain, store_only};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Staging,
    Store,
    /// Read from the store, and waiting for room in the queue.
    Claimed,
    Queue,
    RetriedBatch,
}

const PLACES: [Place; 5] = [
    Place::Staging,
    Place::Store,
    Place::Claimed,
    Place::Queue,
    Place::RetriedBatch,
];
const TASKS: [u32; 4] = [0, 1, 2, 3];
const SHORT: Duration = Duration::from_millis(50);

/// A paused pool with a sink. Most of the tasks that it is given stay in one place.
struct Scene {
    place: Place,
    pool: Pool<u32, Spill<u32>>,
    store: Handle,
    /// Commits wait for it.
    disk: Latch,
    is_down: Arc<AtomicBool>,
    written: Log<u32>,
    lost: Log<(u32, Loss)>,
    /// Each key, with its error.
    dead: Log<(u32, String)>,
    file: File,
}

type Tweak = fn(Builder<u32>) -> Builder<u32>;

fn keyed(store: impl ringpool::spill::store::Store) -> Spill<u32> {
    Spill::new(store, |task: &u32| *task)
}

impl Scene {
    fn new(place: Place, tweak: Tweak) -> Self {
        let (file, disk, is_down) = (File::new(), Latch::default(), Arc::<AtomicBool>::default());
        let (written, lost, dead) = (Log::new(), Log::new(), Log::new());
        let (gate, on_loss, on_dead) = (disk.clone(), lost.clone(), dead.clone());
        let store = Flaky::new(file.open(), move |call| {
            if call == Call::Append {
                gate.wait();
            }
            None
        });
        let spill = keyed(store).in_flight(if place == Place::Store { 1 } else { 16 });
        let spill = spill.on_dead_letter(move |letter| {
            on_dead.push((letter.key.parse().unwrap(), letter.error.clone()));
        });
        let (store, parts) = (spill.handle(), (is_down.clone(), written.clone()));
        let builder = Pool::single("rules", if place == Place::Claimed { 1 } else { 16 });
        let builder = tweak(builder.priorities(2).deadlines(true).start_paused(true));
        let builder = builder.on_loss(move |task, why| on_loss.push((task, why)));
        let batch = Batch::new(if place == Place::RetriedBatch { 8 } else { 1 });
        let batch = batch.backoff(Backoff::fixed(Duration::from_millis(1)));
        let pool = builder.policy(spill).build_batched(batch, move |_| {
            let (is_down, written) = parts.clone();
            move |batch: &[u32]| match is_down.load(SeqCst) {
                true => Err(Failure::retry("down")),
                false => {
                    batch.iter().for_each(|&task| written.push(task));
                    Ok(())
                }
            }
        });
        if place != Place::Staging {
            disk.open();
        }
        let pool = pool.unwrap();
        Self {
            place,
            pool,
            store,
            disk,
            is_down,
            written,
            lost,
            dead,
            file,
        }
    }

    /// Submits the tasks, and waits until they are in their place.
    fn holding(place: Place, tweak: Tweak, options: impl FnOnce() -> Options) -> Self {
        let (scene, options) = (Self::new(place, tweak), options());
        let pool = &scene.pool;
        TASKS
            .iter()
            .for_each(|&task| _ = pool.submit_with(task, options).unwrap());
        if place != Place::Staging {
            scene.store.wait_durable(PATIENCE).unwrap();
            let count = if matches!(place, Place::Store | Place::Claimed) {
                1
            } else {
                4
            };
            wait_until("they are replayed", || pool.stats().queued == count);
        }
        if place == Place::RetriedBatch {
            scene.is_down.store(true, SeqCst);
            pool.resume();
            // On a slow machine they may expire first.
            wait_until("they have failed", || {
                pool.stats().failed + pool.stats().expired >= 4
            });
            pool.pause();
            wait_until("the call is over", || !pool.workers()[0].in_call);
            pool.flush(SHORT);
            scene.is_down.store(false, SeqCst);
        }
        scene
    }

    /// Makes a call that has to wait for the disk.
    fn call<R: Send>(&self, call: impl FnOnce() -> R + Send) -> R {
        thread::scope(|scope| {
            let caller = scope.spawn(call);
            self.disk.open();
            caller.join().unwrap()
        })
    }

    /// Lets all that can run do so, and returns what was written and the keys of the dead letters.
    fn finish(&self) -> (Vec<u32>, Vec<u32>) {
        self.disk.open();
        self.pool.resume();
        assert!(self.pool.flush(PATIENCE), "{:?}", self.place);
        let usage = self.store.usage().unwrap();
        let mut dead = Vec::from_iter(self.dead.items().into_iter().map(|(key, _)| key));
        dead.sort_unstable();
        assert_eq!(
            (usage.pending, usage.dead),
            (0, dead.len() as u64),
            "{:?}",
            self.place
        );
        assert_eq!(self.lost.items(), [], "{:?}", self.place);
        let stats = self.pool.stats();
        assert_eq!(stats.completed, self.written.len() as u64);
        assert_ledger(&stats);
        (self.written.items(), dead)
    }

    #[track_caller]
    fn assert_all_dead(&self, words: &str) {
        assert_eq!(self.finish(), (vec![], TASKS.into()), "{:?}", self.place);
        let dead = self.dead.items();
        assert!(
            dead.iter().all(|(_, error)| error.contains(words)),
            "{dead:?}"
        );
    }
}

fn each_place() -> impl Iterator<Item = Scene> {
    PLACES
        .into_iter()
        .map(|place| Scene::holding(place, |builder| builder, Options::new))
}

#[test]
fn a_pause_holds_them_a_flush_waits_for_them_and_they_keep_their_order() {
    for scene in each_place() {
        assert!(!scene.pool.flush(SHORT), "{:?}", scene.place);
        scene.disk.open();
        assert!(!scene.pool.flush(SHORT), "{:?}", scene.place);
        assert_eq!(scene.written.len(), 0);
        assert_eq!(scene.finish(), (TASKS.into(), vec![]), "{:?}", scene.place);
    }
}

#[test]
fn a_drain_returns_them_and_makes_dead_letters_of_them() {
    for scene in each_place() {
        assert_eq!(
            scene.call(|| scene.pool.drain()),
            TASKS,
            "{:?}",
            scene.place
        );
        assert_eq!(scene.store.usage().unwrap().dead, 4, "{:?}", scene.place);
        scene.assert_all_dead("drained");
        assert_eq!(scene.pool.stats().drained, 4);
    }
}

#[test]
fn a_drain_through_a_remote_reports_no_loss() {
    for scene in each_place() {
        assert_eq!(
            scene.call(|| scene.pool.remote().drain()),
            4,
            "{:?}",
            scene.place
        );
        scene.assert_all_dead("drained");
    }
}

#[test]
fn closing_a_level_takes_out_that_level_alone() {
    for scene in each_place() {
        let urgent = Options::new().priority(1);
        scene.pool.submit_with(9, urgent).unwrap();
        assert_eq!(
            scene.call(|| scene.pool.close_level(0)),
            TASKS,
            "{:?}",
            scene.place
        );
        assert_eq!(
            scene.pool.submit(8).unwrap_err().reason(),
            Reason::LevelClosed
        );
        assert_eq!(scene.finish(), (vec![9], TASKS.into()), "{:?}", scene.place);
    }
}

#[test]
fn shutdown_now_leaves_them_for_the_next_start() {
    for scene in each_place() {
        drop(scene.pool.shutdown_now());
        scene.disk.open();
        assert!(scene.pool.await_termination(PATIENCE));
        assert_eq!(
            (scene.written.len(), scene.lost.len(), scene.dead.len()),
            (0, 0, 0)
        );
        assert!(!scene.pool.flush(Duration::ZERO));
        let Scene {
            pool,
            store,
            file,
            place,
            ..
        } = scene;
        drop((pool, store));
        assert_eq!(
            drain(keyed(file.open())),
            (TASKS.into(), vec![]),
            "{place:?}"
        );
    }
}

#[test]
fn an_urgent_task_that_has_been_read_goes_first() {
    for scene in each_place().filter(|scene| scene.place != Place::Store) {
        let before = scene.pool.stats().replayed;
        scene
            .pool
            .submit_with(9, Options::new().priority(1))
            .unwrap();
        scene.disk.open();
        let more = if scene.place == Place::Staging { 5 } else { 1 };
        wait_until("it is in the queue", || {
            scene.pool.stats().replayed == before + more
        });
        assert_eq!(scene.finish().0, [9, 0, 1, 2, 3], "{:?}", scene.place);
    }
}

#[test]
fn a_deadline_is_judged_when_they_would_begin() {
    for place in PLACES {
        let mut deadline = Instant::now();
        let scene = Scene::holding(
            place,
            |builder| builder,
            || {
                deadline = Instant::now() + 4 * SHORT;
                Options::new().deadline(deadline)
            },
        );
        wait_until("it has passed", || Instant::now() > deadline + SHORT / 10);
        scene.assert_all_dead("deadline");
        assert_eq!(scene.pool.stats().expired, 4);
    }
}

#[test]
fn max_wait_counts_from_the_submit_and_again_from_a_requeue() {
    for place in PLACES {
        let scene = Scene::holding(place, |builder| builder.max_wait(4 * SHORT), Options::new);
        let submitted = Instant::now();
        wait_until("they are stale", || submitted.elapsed() > 5 * SHORT);
        scene.assert_all_dead("max_wait");
        // A slow machine can let it go stale again.
        wait_until("a requeued one runs", || {
            scene.store.requeue("0").unwrap();
            scene.written.items() == [0]
        });
    }
}

#[test]
fn a_buried_task_never_begins() {
    for place in PLACES.into_iter().filter(|&place| place != Place::Staging) {
        let scene = Scene::holding(place, |builder| builder, Options::new);
        assert!(scene.store.bury("0").unwrap() && scene.store.bury("2").unwrap());
        wait_until("the hook has heard", || scene.dead.len() == 2);
        // The writer passes again before this commit is confirmed.
        for later in [4, 5] {
            scene.pool.submit(later).unwrap();
            scene.store.wait_durable(PATIENCE).unwrap();
        }
        assert_eq!(
            scene.finish(),
            (vec![1, 3, 4, 5], vec![0, 2]),
            "{:?}",
            scene.place
        );
    }
}

on_both_stores!(
    a_paused_start_runs_nothing_and_max_wait_spans_the_restart,
    a_flush_waits_for_retries_and_delays_but_not_for_later_tasks,
    a_drain_takes_what_this_host_may,
    a_shutdown_runs_what_the_queue_would_have_held,
);

fn recording(
    builder: Builder<u32>,
    spill: Spill<u32>,
) -> (Pool<u32, Spill<u32>>, Handle, Log<u32>) {
    let (store, ran) = (spill.handle(), Log::new());
    let log = ran.clone();
    let pool = builder.policy(spill).build_with(move |_| {
        let log = log.clone();
        move |task| log.push(task)
    });
    (pool.unwrap(), store, ran)
}

fn a_paused_start_runs_nothing_and_max_wait_spans_the_restart(backend: &impl Backend) {
    store_only(keyed(backend.open()), 0..20);
    let (pool, store, ran) = recording(
        Pool::single("rules", 8).start_paused(true),
        keyed(backend.open()),
    );
    wait_until("the queue is full", || pool.stats().queued == 8);
    assert_eq!((pool.shutdown_now().len(), ran.len()), (8, 0));
    drop((pool, store));
    let stored = Instant::now();
    wait_until("they are stale", || stored.elapsed() > 5 * SHORT);
    let builder = Pool::single("rules", 8)
        .start_paused(true)
        .max_wait(4 * SHORT);
    let (pool, store, ran) = recording(builder, keyed(backend.open()));
    wait_until("they are replayed", || pool.stats().replayed >= 8);
    pool.resume();
    assert!(pool.flush(PATIENCE));
    assert_eq!((ran.len(), store.usage().unwrap().dead), (0, 20));
}

fn a_flush_waits_for_retries_and_delays_but_not_for_later_tasks(backend: &impl Backend) {
    let spill = keyed(backend.open()).backoff(Backoff::fixed(SHORT));
    let (attempts, store) = (Arc::new(Mutex::new(Vec::new())), spill.handle());
    let log = attempts.clone();
    let pool = Pool::single("rules", 8)
        .delays(true)
        .policy(spill)
        .build_with(move |_| {
            let log = log.clone();
            ringpool::spill::fallible(move |task: u32| {
                let mut log = log.lock().unwrap();
                log.push(task);
                if task == 0 && log.len() < 3 {
                    Err("busy")
                } else {
                    Ok(())
                }
            })
        });
    let pool = pool.unwrap();
    pool.submit(0).unwrap();
    assert!(pool.flush(PATIENCE));
    assert_eq!(*attempts.lock().unwrap(), [0; 3]);

    pool.submit_after(1, 2 * SHORT).unwrap();
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for later in (2..).take_while(|_| !is_over.load(SeqCst)) {
                pool.submit(later).unwrap();
                store.wait_durable(PATIENCE).unwrap();
            }
        });
        let has_flushed = pool.flush(PATIENCE);
        let has_run = attempts.lock().unwrap().contains(&1);
        is_over.store(true, SeqCst);
        assert!(has_flushed && has_run);
    });
}

fn a_drain_takes_what_this_host_may(backend: &impl Backend) {
    let builder = Pool::single("rules", 2).start_paused(true).delays(true);
    let (pool, store, ran) = recording(builder, keyed(backend.open()).in_flight(4));
    (0..10).for_each(|task| _ = pool.submit(task).unwrap());
    let is_shared = store.status().unwrap().shared;
    if !is_shared {
        pool.submit_after(10, Duration::MAX).unwrap();
    }
    let drained = pool.drain();
    let count = drained.len() as u32;
    assert_eq!(drained, Vec::from_iter(0..count));
    // A shared store's host may claim more before its queue has been emptied.
    assert!(if is_shared { count >= 4 } else { count == 11 }, "{count}");
    pool.resume();
    assert!(pool.flush(PATIENCE));
    assert_eq!(store.usage().unwrap().dead, u64::from(count));
    assert_eq!(ran.items(), Vec::from_iter(count..10));
}

fn a_shutdown_runs_what_the_queue_would_have_held(backend: &impl Backend) {
    let (pool, store, ran) = recording(Pool::single("rules", 300), keyed(backend.open()));
    (0..300).for_each(|task| _ = pool.submit(task).unwrap());
    drop((pool, store));
    assert_eq!(ran.items(), Vec::from_iter(0..300));

    let (latch, spill) = (Latch::default(), keyed(backend.open()).mode(Mode::Always));
    let (store, held) = (spill.handle(), latch.clone());
    let pool = Pool::single("rules", 4).policy(spill).build_with(move |_| {
        let held = held.clone();
        move |_: u32| held.wait()
    });
    let pool = pool.unwrap();
    (300..400).for_each(|task| _ = pool.submit(task).unwrap());
    wait_until("the pool is full", || pool.stats().replayed == 5);
    pool.shutdown();
    latch.open();
    assert!(pool.await_termination(PATIENCE));
    let completed = pool.stats().completed;
    assert_eq!(store.usage().unwrap().pending, 100 - completed);
    // One more, if it was being offered at that moment.
    assert!((5..=6).contains(&completed), "{completed}");
}
