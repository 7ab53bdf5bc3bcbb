//! A handler's life: batches, ticks, replacement and its end.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use ringpool::{Builder, Exit, Handler, JoinError, Loss, Pool, Reply};

use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::rig::*;
use Call::{Batch, Dropped, Handled, Made, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    Made,
    Handled(u32),
    Batch,
    Tick,
    Dropped,
}

/// Logs each call, and panics the first time that it comes to the fatal one.
struct Recorder {
    script: Script,
    /// A handler need not be `Send`.
    _local: Rc<()>,
}

#[derive(Clone)]
struct Script {
    calls: Log<Call>,
    /// Holds task 0.
    latch: Latch,
    fatal: Option<Call>,
}

impl Script {
    fn start(builder: Builder<u32>, fatal: Option<Call>) -> (Pool<u32>, Self) {
        let (calls, latch) = (Log::new(), Latch::default());
        let script = Self {
            calls,
            latch,
            fatal,
        };
        let shared = script.clone();
        let pool = builder.build_with(move |_| {
            shared.note(Made);
            Recorder {
                script: shared.clone(),
                _local: Rc::new(()),
            }
        });
        (pool.unwrap(), script)
    }

    /// The calls that one worker gets for `count` tasks that are all there before the first ends.
    fn play(
        builder: Builder<u32>,
        fatal: Option<Call>,
        count: u32,
    ) -> (Vec<Call>, ringpool::Stats) {
        let (pool, script) = Self::start(builder, fatal);
        assert!(pool.submit_batch(&mut (0..count)).1.is_none());
        script.latch.open();
        let stats = terminate(&pool);
        (script.calls.items(), stats)
    }

    fn note(&self, call: Call) {
        self.calls.push(call);
        assert!(
            self.fatal != Some(call) || self.count(call) > 1,
            "{call:?} fails"
        );
    }

    fn count(&self, call: Call) -> usize {
        self.calls
            .items()
            .into_iter()
            .filter(|&c| c == call)
            .count()
    }
}

impl Handler<u32> for Recorder {
    fn handle(&mut self, task: u32) {
        if task == 0 {
            self.script.latch.wait();
        }
        self.script.note(Handled(task));
    }

    fn end_of_batch(&mut self) {
        self.script.note(Batch);
    }

    fn tick(&mut self) {
        self.script.note(Tick);
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.script.note(Dropped);
    }
}

#[test]
fn a_batch_ends_at_max_batch_and_when_the_queue_runs_dry() {
    let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(Handled);
    for builder in kinds(1, 1, 8).chain([sized(1, 1, 8).eager_growth(true)]) {
        let (calls, _) = Script::play(builder.max_batch(2), None, 5);
        assert_eq!(calls, [Made, a, b, Batch, c, d, Batch, e, Batch, Dropped]);
    }
}

#[test]
fn a_batch_has_1024_tasks_by_default() {
    let (calls, _) = Script::play(sized(1, 1, 2000), None, 2000);
    assert_eq!(calls.iter().position(|&call| call == Batch), Some(1 + 1024));
}

#[test]
fn a_lone_task_gets_its_end_of_batch_unasked() {
    for wait in WAITS {
        for capacity in [0, 4] {
            let (pool, script) = Script::start(sized(1, 1, capacity).wait(wait), None);
            pool.submit(1).unwrap();
            wait_until("the batch ends", || script.count(Batch) == 1);
            assert!(pool.flush(PATIENCE));
            terminate(&pool);
            assert_eq!(script.calls.items(), [Made, Handled(1), Batch, Dropped]);
        }
    }
}

#[test]
fn shutdown_now_still_ends_the_open_batch() {
    let (pool, script) = Script::start(sized(1, 1, 4), None);
    _ = pool.submit_batch(&mut (0..3));
    wait_until("one runs", || pool.workers()[0].busy);
    assert_eq!(pool.shutdown_now(), [1, 2]);
    script.latch.open();
    terminate(&pool);
    assert_eq!(script.calls.items(), [Made, Handled(0), Batch, Dropped]);
}

#[test]
fn an_idle_worker_ticks_and_no_faster_than_asked() {
    for wait in WAITS {
        for capacity in [0, 4] {
            let start = Instant::now();
            let builder = sized(1, 1, capacity).wait(wait).tick_every(2 * MS);
            let (pool, script) = Script::start(builder, None);
            wait_until("it has ticked", || script.count(Tick) >= 5);
            terminate(&pool);
            assert!(2 * MS * script.count(Tick) as u32 <= start.elapsed());
            assert_eq!(script.count(Batch), 0);
        }
    }
}

#[test]
fn a_handler_that_panics_is_dropped_without_another_call_and_replaced() {
    let [a, b, c] = [0, 1, 2].map(Handled);
    let single = || sized(1, 1, 4).after_panic(ringpool::AfterPanic::Replace);
    let (calls, s) = Script::play(single(), Some(b), 3);
    assert_eq!(calls, [Made, a, b, Dropped, Made, c, Batch, Dropped]);
    assert_eq!((s.completed, s.panicked, s.hook_panics), (2, 1, 0));

    let (calls, s) = Script::play(single().max_batch(2), Some(Batch), 3);
    assert_eq!(calls, [Made, a, b, Batch, Dropped, Made, c, Batch, Dropped]);
    assert_eq!((s.completed, s.panicked, s.hook_panics), (3, 0, 1));

    let (pool, script) = Script::start(single().tick_every(MS), Some(Tick));
    wait_until("the next one ticks", || script.count(Tick) >= 2);
    assert_eq!(script.calls.items()[..5], [Made, Tick, Dropped, Made, Tick]);
    assert_eq!(terminate(&pool).hook_panics, 1);
}

#[test]
fn a_handler_whose_destructor_panics_does_not_hold_up_termination() {
    assert_eq!(
        Script::play(sized(1, 1, 4), Some(Dropped), 1).1.hook_panics,
        1
    );
}

#[test]
fn try_handle_fails_a_task_and_keeps_the_handler() {
    struct Picky(Log<u32>, u32);
    impl Handler<u32> for Picky {
        fn handle(&mut self, _: u32) {}

        fn try_handle(&mut self, task: u32) -> Result<(), String> {
            self.1 += 1;
            self.0.push(self.1);
            if task == 1 { Err("odd".into()) } else { Ok(()) }
        }
    }
    let (seen, messages) = (Log::new(), Log::new());
    let (log, told) = (seen.clone(), messages.clone());
    let builder = sized(1, 1, 4).on_panic(move |panic| told.push(panic.message().to_owned()));
    let pool = builder.build_with(move |_| Picky(log.clone(), 0)).unwrap();
    _ = pool.submit_batch(&mut (0..3));
    assert_eq!(terminate(&pool).panicked, 1);
    assert_eq!(
        (seen.items(), messages.items()),
        (vec![1, 2, 3], vec!["odd".into()])
    );
}

#[test]
fn two_handlers_never_share_an_index_and_all_are_gone_at_termination() {
    struct Seated(Arc<[AtomicBool; 3]>, usize);
    impl Drop for Seated {
        fn drop(&mut self) {
            thread::yield_now();
            self.0[self.1].store(false, SeqCst);
        }
    }
    let seats = Arc::<[AtomicBool; 3]>::default();
    let taken = seats.clone();
    let builder = sized(0, 3, 0).keep_alive(Duration::ZERO);
    let pool = builder.build_with(move |worker| {
        assert!(!taken[worker.index()].swap(true, SeqCst));
        let seated = Seated(taken.clone(), worker.index());
        move |()| _ = &seated
    });
    let pool = pool.unwrap();
    (0..500).for_each(|_| pool.submit_timeout((), PATIENCE).unwrap());
    let s = terminate(&pool);
    assert_eq!((s.completed, s.hook_panics), (500, 0));
    assert!(!seats.iter().any(|seat| seat.load(SeqCst)));
}

#[test]
fn a_factory_that_panics_fails_the_build_and_the_other_handlers_are_dropped() {
    let census = Census::default();
    let handlers = census.clone();
    let built = sized(3, 3, 1).build_with(move |worker| {
        assert!(worker.index() != 1, "no database");
        let token = handlers.token();
        move |()| _ = &token
    });
    assert!(built.unwrap_err().to_string().contains("no database"));
    assert_eq!(census.alive(), 0);
}

#[test]
fn tasks_without_a_handler_are_reported_until_the_factory_recovers() {
    for builder in kinds(1, 1, 8).chain(kinds(3, 3, 8)) {
        let (broken, lost) = (Arc::new(AtomicBool::new(true)), Log::new());
        let (fails, log) = (broken.clone(), lost.clone());
        let builder = builder
            .lazy_start(true)
            .on_loss(move |id: u32, why| log.push((id, why)));
        let pool = builder.build_with(move |_| {
            assert!(!fails.load(SeqCst), "no database");
            drop
        });
        let pool = pool.unwrap();
        assert_eq!(pool.submit_batch(&mut (0..5)).0, 5);
        assert!(pool.flush(PATIENCE));
        let mut lost = lost.items();
        lost.sort_by_key(|&(id, _)| id);
        assert_eq!(lost, Vec::from_iter((0..5).map(|id| (id, Loss::NoWorker))));
        broken.store(false, SeqCst);
        pool.submit(5).unwrap();
        let s = terminate(&pool);
        assert_eq!((s.abandoned, s.completed), (5, 1));
    }
}

#[test]
fn a_worker_without_a_handler_leaves_its_task_to_one_that_has() {
    let latch = Latch::default();
    let hold = latch.clone();
    let pool = sized(2, 2, 8).lazy_start(true).build_with(move |worker| {
        assert!(worker.index() == 0, "one connection only");
        let hold = hold.clone();
        move |_: u32| hold.wait()
    });
    let pool = pool.unwrap();
    assert_eq!(pool.submit_batch(&mut (0..5)).0, 5);
    wait_until("the other has left", || pool.stats().workers == 1);
    latch.open();
    assert!(pool.flush(PATIENCE));
    assert_eq!(terminate(&pool).completed, 5);
}

/// Keeps its tasks for an `end_of_batch` that never comes, and says what it had at its exit.
struct Hoarder(Vec<(u32, Reply<()>)>, Log<(u32, Exit)>);

impl Handler<(u32, Reply<()>)> for Hoarder {
    fn handle(&mut self, task: (u32, Reply<()>)) {
        assert!(task.0 < 2, "the third fails");
        self.0.push(task);
    }

    fn on_exit(&mut self, why: Exit) {
        self.0.iter().for_each(|task| self.1.push((task.0, why)));
    }
}

#[test]
fn what_a_handler_had_buffered_at_a_panic_reaches_its_exit_and_fails_its_replies() {
    let buffered = Log::new();
    let builder = Pool::single("hoarder", 4).start_paused(true);
    let pool = builder.build_with_handler(Hoarder(Vec::new(), buffered.clone()));
    let pool = pool.unwrap();
    let answers = [0, 1, 2].map(|task| {
        let (reply, answer) = ringpool::reply();
        pool.submit((task, reply)).unwrap();
        answer
    });
    pool.resume();
    for answer in answers {
        assert_eq!(answer.join(), Err(JoinError::Panicked));
    }
    assert!(pool.await_termination(PATIENCE));
    assert_eq!(buffered.items(), [0, 1].map(|task| (task, Exit::Panicked)));
    assert_eq!((pool.stats().completed, pool.stats().panicked), (2, 1));
}
