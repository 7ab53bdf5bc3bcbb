//! A handle always resolves, and says what became of its task.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Instant;

use futures_executor::block_on;
use ringpool::policy::{CallerRuns, Discard, DiscardOldest};
use ringpool::{Job, JoinError, JoinHandle, Loss, Options};

use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::rig::*;

type Outcome = Result<u32, JoinError>;

/// Checks that `end` resolves a job's handle as `expected`, for each way to wait on it, whether the
/// waiting starts before or after.
fn resolves(expected: Outcome, end: impl Fn(Job)) {
    let joins: [fn(JoinHandle<u32>) -> Outcome; 3] = [
        JoinHandle::join,
        |handle| without_waiting(|| handle.join_timeout(PATIENCE).unwrap()),
        block_on,
    ];
    let census = Census::default();
    let spawn = || {
        let token = census.token();
        Job::with_handle(move || {
            let _token = token;
            assert_ne!(expected, Err(JoinError::Panicked), "the task fails");
            7
        })
    };
    for join in joins {
        let (job, handle) = spawn();
        end(job);
        assert!(handle.is_finished());
        assert_eq!(join(handle), expected);

        let (job, handle) = spawn();
        let (send, joined) = mpsc::channel();
        let blocked = Blocked::new();
        thread::spawn(blocked.in_call(move || send.send(join(handle))));
        blocked.wait_for(1);
        end(job);
        assert_eq!(joined.recv_timeout(PATIENCE), Ok(expected));
    }
    assert_eq!(census.alive(), 0);
}

#[test]
fn with_the_value_or_the_panic() {
    for expected in [Ok(7), Err(JoinError::Panicked)] {
        resolves(expected, |job| {
            let pool = sized(1, 1, 1).build().unwrap();
            pool.submit(job).unwrap();
            assert_eq!(terminate(&pool).panicked, u64::from(expected.is_err()));
        });
    }
}

#[test]
fn when_the_caller_runs_it() {
    resolves(Ok(7), |job| {
        let pool = sized(1, 1, 0).policy(CallerRuns).build().unwrap();
        let latch = occupy(&pool);
        pool.submit(job).unwrap();
        latch.open();
    });
}

#[test]
fn when_it_is_discarded() {
    resolves(Err(JoinError::Lost(Loss::Discarded)), |job| {
        let pool = sized(1, 1, 0).policy(Discard).build().unwrap();
        let latch = occupy(&pool);
        pool.submit(job).unwrap();
        latch.open();
    });
}

#[test]
fn when_its_job_is_dropped_unsubmitted() {
    resolves(Err(JoinError::Lost(Loss::Discarded)), drop);
}

#[test]
fn when_it_is_evicted() {
    resolves(Err(JoinError::Lost(Loss::Evicted)), |job| {
        let pool = sized(1, 1, 1).policy(DiscardOldest).build().unwrap();
        let latch = occupy(&pool);
        pool.submit(job).unwrap();
        pool.execute(|| {}).unwrap();
        latch.open();
    });
}

#[test]
fn when_it_expires() {
    resolves(Err(JoinError::Lost(Loss::Expired)), |job| {
        let pool = sized(1, 1, 1).deadlines(true).build().unwrap();
        let options = Options::new().deadline(Instant::now());
        wait_until("it has passed", || {
            options.get_deadline() < Some(Instant::now())
        });
        pool.submit_with(job, options).unwrap();
    });
}

#[test]
fn when_it_is_not_due_at_shutdown() {
    resolves(Err(JoinError::Lost(Loss::Closing)), |job| {
        let pool = sized(1, 1, 1).delays(true).build().unwrap();
        pool.submit_after(job, HOUR).unwrap();
    });
}

#[test]
fn when_no_handler_can_be_made() {
    resolves(Err(JoinError::Lost(Loss::NoWorker)), |job| {
        let builder = sized(1, 1, 1).lazy_start(true);
        let pool = builder.build_with(|_| -> fn(Job) { panic!("no handler") });
        pool.unwrap().submit(job).unwrap();
    });
}

#[test]
fn when_it_is_drained() {
    resolves(Err(JoinError::Drained), |job| {
        let pool = sized(1, 1, 1).build().unwrap();
        let latch = occupy(&pool);
        pool.submit(job).unwrap();
        assert_eq!(pool.shutdown_now().len(), 1);
        latch.open();
    });
}

#[test]
fn a_drained_job_has_resolved_already_and_can_still_be_run() {
    let pool = sized(1, 1, 1).build().unwrap();
    let (latch, ran) = (occupy(&pool), Log::new());
    let log = ran.clone();
    let handle = pool.spawn(move || log.push(())).unwrap();
    let drained = pool.shutdown_now();
    assert!(handle.is_finished());
    drained.into_iter().for_each(Job::run);
    assert_eq!((handle.join(), ran.len()), (Err(JoinError::Drained), 1));
    latch.open();
}

#[test]
fn a_lost_job_has_resolved_before_on_loss_gets_it() {
    let (job, handle) = Job::with_handle(|| 7);
    let (handle, seen) = (Arc::new(handle), Log::new());
    let (log, kept) = (seen.clone(), Mutex::new(Vec::new()));
    let builder = sized(1, 1, 0).policy(Discard).on_loss(move |job, _| {
        log.push(handle.is_finished());
        kept.lock().unwrap().push(job);
    });
    let pool = builder.build().unwrap();
    let latch = occupy(&pool);
    pool.submit(job).unwrap();
    assert_eq!(seen.items(), [true]);
    latch.open();
}

#[test]
fn a_refused_job_keeps_its_handle_and_can_go_elsewhere() {
    let (closed, open) = (
        sized(1, 1, 1).build().unwrap(),
        sized(1, 1, 1).build().unwrap(),
    );
    closed.shutdown();
    let (job, handle) = Job::with_handle(|| 7);
    let job = closed.submit(job).unwrap_err().into_inner();
    assert!(!handle.is_finished());
    open.submit(job).unwrap();
    assert_eq!(handle.join(), Ok(7));
}

#[test]
fn cancelled_tasks_release_their_captures_at_once_and_never_run() {
    for builder in kinds(1, 1, 100) {
        let pool = builder.build().unwrap();
        let (latch, census) = (occupy(&pool), Census::default());
        let handles = Vec::from_iter((0..100).map(|_| {
            let token = census.token();
            pool.spawn(move || panic!("{token:?} ran")).unwrap()
        }));
        assert!(handles.iter().all(JoinHandle::cancel));
        assert!(!handles.iter().any(JoinHandle::cancel));
        assert_eq!((census.alive(), pool.stats().queued), (0, 100));
        for handle in handles {
            assert_eq!(handle.join(), Err(JoinError::Cancelled));
        }
        latch.open();
        let s = terminate(&pool);
        assert_eq!((s.cancelled, s.completed, s.panicked), (100, 1, 0));
    }
}

#[test]
fn a_running_task_outlasts_a_cancel_and_a_timed_join() {
    let pool = sized(1, 1, 1).build().unwrap();
    let (begun, latch) = (Latch::default(), Latch::default());
    let (begin, hold) = (begun.clone(), latch.clone());
    let handle = pool.spawn(move || {
        begin.open();
        hold.wait();
    });
    begun.wait();
    let handle = handle.unwrap().join_timeout(MS).unwrap_err();
    assert!(!handle.cancel() && !handle.is_finished());
    latch.open();
    assert_eq!(handle.join(), Ok(()));
}

#[test]
fn a_cancel_that_races_the_worker_wins_or_loses_wholly() {
    let pool = sized(2, 2, 4_000).build().unwrap();
    let (ran, mut survivors) = (Log::new(), Vec::new());
    for n in 0..4_000 {
        let log = ran.clone();
        let handle = pool.spawn(move || log.push(n)).unwrap();
        (0..n % 200).for_each(|_| std::hint::spin_loop());
        if handle.cancel() {
            assert_eq!(handle.join(), Err(JoinError::Cancelled));
        } else {
            assert_eq!(handle.join(), Ok(()));
            survivors.push(n);
        }
    }
    assert_eq!(terminate(&pool).cancelled, 4_000 - survivors.len() as u64);
    assert_eq!(ran.items(), survivors);
}

#[test]
fn dropping_a_handle_lets_the_task_run_and_frees_its_result() {
    let pool = sized(1, 1, 2).build().unwrap();
    let (latch, census) = (occupy(&pool), Census::default());
    let [early, late] = [census.token(), census.token()].map(|token| pool.spawn(move || token));
    drop(early);
    latch.open();
    assert_eq!((terminate(&pool).completed, census.alive()), (3, 1));
    drop(late);
    assert_eq!(census.alive(), 0);
}

#[test]
fn a_job_can_be_completed_with_a_value_of_its_own_type() {
    resolves(Ok(9), |job| {
        assert!(job.returns::<u32>() && !job.returns::<i32>());
        job.complete(9_u32);
    });
    resolves(Err(JoinError::Lost(Loss::Discarded)), |job| {
        job.complete("nine")
    });
    assert!(!Job::new(|| {}).returns::<()>());
}
