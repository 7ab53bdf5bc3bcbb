//! `Duration::ZERO` and `Duration::MAX` work wherever a duration is taken.

use std::thread;
use std::time::Duration;

use ringpool::{Builder, Job, Loss, Reason, Wait};

use crate::common::PATIENCE;
use crate::rig::*;

const EXTREMES: [Duration; 3] = [Duration::ZERO, Duration::from_nanos(1), Duration::MAX];

#[test]
fn in_every_setting() {
    type Setting = fn(Builder<Job>, Duration) -> Builder<Job>;
    let settings: [(Setting, bool); 6] = [
        (Builder::keep_alive, false),
        (Builder::tick_every, false),
        (
            |builder, span| builder.wait(Wait::SpinThenPark(span)),
            false,
        ),
        (Builder::max_wait, true),
        (|builder, span| builder.shed(span, span), true),
        (|builder, span| builder.shed(Duration::ZERO, span), true),
    ];
    for (set, loses) in settings {
        for span in EXTREMES {
            for capacity in [0, 2] {
                let pool = set(sized(0, 2, capacity), span).build().unwrap();
                for _ in 0..10 {
                    pool.submit_timeout(Job::new(|| {}), PATIENCE).unwrap();
                }
                assert!(pool.flush(PATIENCE));
                let s = terminate(&pool);
                assert_eq!(s.completed + s.expired + s.shed, 10);
                assert!(s.completed == 10 || loses && span != Duration::MAX);
            }
        }
    }
}

#[test]
fn zero_tries_once() {
    let rig = Rig::holding(sized(1, 1, 1), 0..1);
    assert!(!rig.flush(Duration::ZERO) && !rig.await_termination(Duration::ZERO));
    rig.submit_timeout(rig.task(1), Duration::ZERO).unwrap();
    let full = rig.submit_timeout(rig.task(2), Duration::ZERO);
    assert_eq!(full.map_err(refusal), Err((2, Reason::Saturated)));
    rig.open();
    terminate(&rig);
    assert!(rig.flush(Duration::ZERO) && rig.await_termination(Duration::ZERO));

    let (job, handle) = Job::with_handle(|| 7);
    let handle = handle.join_timeout(Duration::ZERO).unwrap_err();
    job.run();
    assert_eq!(handle.join_timeout(Duration::ZERO).unwrap(), Ok(7));
}

#[test]
fn max_waits_for_as_long_as_it_takes() {
    let rig = Rig::holding(sized(1, 1, 1), 0..2);
    let (job, handle) = Job::with_handle(|| 7);
    thread::scope(|scope| {
        let blocked = Blocked::new();
        let submit =
            scope.spawn(blocked.in_call(|| rig.submit_timeout(rig.task(2), Duration::MAX)));
        scope.spawn(blocked.in_call(|| assert!(rig.flush(Duration::MAX))));
        scope.spawn(blocked.in_call(|| assert!(rig.await_termination(Duration::MAX))));
        scope.spawn(
            blocked.in_call(|| assert_eq!(handle.join_timeout(Duration::MAX).unwrap(), Ok(7))),
        );
        blocked.wait_for(4);
        job.run();
        rig.open();
        let submitted = submit.join();
        rig.shutdown();
        submitted.unwrap().unwrap();
    });
}

#[test]
fn as_a_delay() {
    let rig = Rig::new(sized(1, 1, 2).delays(true));
    rig.submit_after(rig.task(0), Duration::MAX).unwrap();
    rig.submit_after(rig.task(1), Duration::ZERO).unwrap();
    let end = rig.finish();
    assert_eq!((end.ran, end.lost), (vec![1], vec![(0, Loss::Closing)]));
}
