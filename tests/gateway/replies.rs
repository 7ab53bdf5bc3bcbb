//! `reply`, a `Job` inside another type, and `now`.

use std::thread;
use std::time::Instant;

use ringpool::policy::DiscardOldest;
use ringpool::{Batch, Builder, Driver, Failure, Job, JoinError, JoinHandle, Loss, Pool, Reply};

use crate::common::{Log, PATIENCE, wait_until};
use crate::heap::allocated;
use crate::recorder::{HOUR, MS, POISON, SECOND};

/// A number on which the handler drops its task unanswered.
const IGNORED: u32 = 13;

/// It answers in both ways, which must agree.
struct Ask(u32, Reply<u32>, Job);

type Desk = Pool<Ask, DiscardOldest>;
type Answers = [JoinHandle<u32>; 2];

fn handle(Ask(number, reply, job): Ask) {
    assert_ne!(number, POISON, "poisoned");
    if number != IGNORED {
        reply.send(number);
        job.run();
    }
}

fn desk(capacity: usize) -> Builder<Ask> {
    Pool::single("desk", capacity)
}

fn open(builder: Builder<Ask>) -> Desk {
    let builder = builder.policy(DiscardOldest);
    builder.build_with(|_| handle).unwrap()
}

fn task(number: u32) -> (Ask, Answers) {
    let ((reply, first), (job, second)) = (ringpool::reply(), Job::with_handle(move || number));
    (Ask(number, reply, job), [first, second])
}

fn ask(pool: &Desk, number: u32) -> Answers {
    let (task, answers) = task(number);
    pool.submit(task).unwrap();
    answers
}

#[track_caller]
fn assert_ends(answers: Answers, ending: Result<u32, JoinError>) {
    let join = |answer: JoinHandle<u32>| answer.join_timeout(PATIENCE).ok();
    assert_eq!(answers.map(join), [Some(ending); 2]);
}

fn lost(why: Loss) -> Result<u32, JoinError> {
    Err(JoinError::Lost(why))
}

#[test]
fn a_caller_can_block_or_await() {
    let pool = open(desk(8));
    assert_eq!(ask(&pool, 1).map(JoinHandle::join), [Ok(1); 2]);
    assert_eq!(ask(&pool, 2).map(futures_executor::block_on), [Ok(2); 2]);
}

#[test]
fn it_learns_the_true_ending_with_or_without_a_hook() {
    for has_hook in [false, true] {
        let driver = Driver::new();
        let mut builder = desk(1).max_wait(SECOND).start_paused(true).driver(&driver);
        if has_hook {
            builder = builder.on_loss(|_, _| {});
        }
        let pool = open(builder);
        let (evicted, expired) = (ask(&pool, 1), ask(&pool, 2));
        assert_ends(evicted, lost(Loss::Evicted));
        driver.advance(2 * SECOND);
        pool.resume();
        assert_ends(expired, lost(Loss::Expired));
        assert_ends(ask(&pool, IGNORED), lost(Loss::Discarded));

        let drained = ask(&pool, 3);
        assert_eq!(pool.remote().drain(), 1);
        assert_ends(drained, Err(JoinError::Drained));

        driver.run_until_idle();
        let (panicked, behind) = (ask(&pool, POISON), ask(&pool, 4));
        assert_ends(panicked, Err(JoinError::Panicked));
        assert_ends(behind, lost(Loss::Closing));
    }
}

#[test]
fn a_panic_in_a_feed_s_task_and_a_paused_drop_are_told_on_threads_too() {
    let pool = open(desk(8));
    let (poison, panicked) = task(POISON);
    pool.feed(8).unwrap().try_submit(poison).unwrap();
    assert_ends(panicked, Err(JoinError::Panicked));

    let pool = open(desk(8).start_paused(true));
    let abandoned = ask(&pool, 1);
    drop(pool);
    assert_ends(abandoned, lost(Loss::Closing));
}

#[test]
fn a_sink_answers_what_it_is_lent_and_its_failures_are_told() {
    let sink = |asks: &[Ask]| {
        asks.iter().try_for_each(|ask| match ask.0 {
            POISON => panic!("poisoned"),
            IGNORED => Err(Failure::permanent("bad")),
            0 => Err(Failure::retry("down")),
            _ => Ok(()),
        })?;
        asks.iter().for_each(|ask| ask.1.send(ask.0));
        Ok(())
    };
    let builder = desk(8).driver(&Driver::new()).policy(DiscardOldest);
    let batch = Batch::new(3).retry_for(SECOND);
    let pool = builder.build_batched(batch, move |_| sink).unwrap();
    let [[good, _], bad, poison, down] = [1, IGNORED, POISON, 0].map(|number| ask(&pool, number));
    assert_eq!(good.join(), Ok(1));
    assert_ends(bad, lost(Loss::Undeliverable));
    assert_ends(poison, Err(JoinError::Panicked));
    assert_ends(down, lost(Loss::SinkDown));
}

#[test]
fn a_task_that_the_user_keeps_can_be_answered_or_is_discarded() {
    let kept = Log::new();
    let keep = kept.clone();
    let builder = desk(2).start_paused(true);
    let pool = open(builder.on_loss(move |task, _| keep.push(task)));
    let [evicted, answered, dropped] = [1, 2, 3].map(|number| ask(&pool, number));
    let mut unsent = pool.shutdown_now();
    assert!(!evicted[0].is_finished() && !dropped[0].is_finished());
    handle(unsent.remove(0));
    drop((unsent, pool, kept));
    assert_ends(answered, Ok(2));
    assert_ends(dropped, lost(Loss::Discarded));
    assert_ends(evicted, lost(Loss::Discarded));
}

#[test]
fn only_the_first_answer_counts_and_a_cancel_is_only_a_request() {
    let (reply, answer) = ringpool::reply();
    assert!(!reply.is_cancelled() && !answer.cancel() && reply.is_cancelled());
    reply.send(1);
    reply.send(2);
    drop(reply);
    assert_eq!(answer.join(), Ok(1));
}

#[test]
fn a_round_trip_allocates_once() {
    let pool = open(desk(8));
    let round_trip = || {
        let (reply, answer) = ringpool::reply();
        pool.submit(Ask(1, reply, Job::new(|| {}))).unwrap();
        assert_eq!(answer.join(), Ok(1));
    };
    round_trip();
    assert_eq!(allocated(|| (0..100).for_each(|_| round_trip())).0, 100);
}

#[test]
fn a_join_runs_the_virtual_clock_only_as_far_as_it_must() {
    let driver = Driver::new();
    let pool = open(desk(8).rate_limit(1, HOUR).driver(&driver));
    let [_, [reply, job], _] = [1, 2, 3].map(|number| ask(&pool, number));
    let reply = reply.join_timeout(SECOND).unwrap_err();
    assert_eq!(driver.elapsed(), SECOND);
    assert_eq!((reply.join(), job.join()), (Ok(2), Ok(2)));
    assert_eq!(driver.elapsed(), HOUR);
}

#[test]
fn a_join_waits_for_another_thread_once_the_driver_has_run_dry() {
    let driver = Driver::new();
    let pool = open(desk(8).driver(&driver));
    let (_first, (late, [answer, _])) = (ask(&pool, 1), task(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the join has begun", || pool.stats().completed == 1);
            pool.submit(late).unwrap();
        });
        assert_eq!(answer.join(), Ok(2));
    });
}

#[test]
fn a_join_leaves_the_driver_alone_beside_a_pool_with_threads() {
    let driver = Driver::new();
    let threaded = open(desk(8).start_paused(true));
    let _driven = open(desk(8).driver(&driver));
    let [answer, _] = ask(&threaded, 1);
    let answer = answer.join_timeout(MS).unwrap_err();
    threaded.resume();
    assert_eq!((answer.join(), driver.elapsed().as_nanos()), (Ok(1), 0));
}

#[test]
fn now_is_the_pool_s_clock_in_its_code_and_the_system_s_outside() {
    let (driver, times) = (Driver::new(), Log::new());
    driver.advance(HOUR);
    let pool = open(desk(8).delays(true).driver(&driver));
    let log = times.clone();
    let make = move || {
        let log = log.clone();
        log.push(ringpool::now());
        Ask(
            1,
            ringpool::reply().0,
            Job::new(move || log.push(ringpool::now())),
        )
    };
    let _beat = pool.every(SECOND, ringpool::Options::new(), make).unwrap();
    driver.advance(SECOND);
    assert_eq!(times.items(), [driver.now(); 2]);
    assert!(ringpool::now() <= Instant::now());
}
