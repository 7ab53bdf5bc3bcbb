//! `submit_async` and awaited handles: polled by hand, on tokio and on futures-executor.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use futures_executor::block_on;
use ringpool::policy::DiscardOldest;
use ringpool::{Job, Loss, Reason};
use tokio::time::{sleep, timeout};

use crate::common::{PATIENCE, wait_until};
use crate::rig::*;

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl Flag {
    fn is_raised(&self) -> bool {
        self.0.load(SeqCst)
    }

    #[track_caller]
    fn wait(&self) {
        wait_until("the future is woken", || self.is_raised());
    }
}

fn poll<F: Future + Unpin>(future: &mut F, waker: impl Into<Waker>) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(&waker.into()))
}

/// Polls a future that cannot be ready, and returns the flag that it will raise.
#[track_caller]
fn park(future: &mut (impl Future + Unpin)) -> Arc<Flag> {
    let flag = Arc::<Flag>::default();
    assert!(poll(future, flag.clone()).is_pending());
    flag
}

#[test]
fn a_future_dropped_after_its_wake_up_passes_the_room_on() {
    for builder in kinds(1, 1, 0).chain(kinds(1, 1, 1)) {
        let rig = Rig::new(builder);
        rig.fill(0..1 + rig.stats().capacity.unwrap() as u32);
        let [mut first, mut second, mut third] =
            [10, 11, 12].map(|id| rig.submit_async(rig.task(id)));
        let flags = [&mut first, &mut second, &mut third].map(park);
        rig.release(1);
        flags[0].wait();
        drop(first);
        flags[1].wait();
        assert_eq!(second.into_inner().unwrap().id, 11);
        flags[2].wait();
        block_on(third).unwrap();
        let end = rig.finish();
        assert_eq!(end.ran.last(), Some(&12));
        assert_eq!(end.lost, [(10, Loss::Discarded)]);
        assert_eq!((end.stats.discarded, end.stats.rejected), (1, 1));
    }
}

#[test]
fn a_future_that_is_never_polled_is_reported() {
    let rig = Rig::new(sized(1, 1, 1));
    drop(rig.submit_async(rig.task(0)));
    let end = rig.finish();
    assert_eq!((end.ran, end.lost), (vec![], vec![(0, Loss::Discarded)]));
}

#[test]
fn a_completed_future_has_no_task_to_lose() {
    let rig = Rig::new(sized(1, 1, 1));
    let mut future = rig.submit_async(rig.task(0));
    block_on(&mut future).unwrap();
    assert!(future.into_inner().is_none());
    assert_eq!(rig.finish().stats.submitted, 1);
}

#[test]
fn a_future_waits_rather_than_ask_the_policy_and_wakes_its_latest_waker() {
    let rig = Rig::holding(sized(1, 1, 1).policy(DiscardOldest), 0..2);
    let mut future = rig.submit_async(rig.task(2));
    let (stale, latest) = (park(&mut future), park(&mut future));
    rig.release(1);
    latest.wait();
    assert!(!stale.is_raised());
    block_on(future).unwrap();
    let end = rig.finish();
    assert_eq!((end.ran, end.stats.saturated), (vec![0, 1, 2], 1));
}

#[test]
fn a_future_that_loses_its_room_is_woken_again() {
    let rig = Rig::holding(sized(1, 1, 1), 0..2);
    let mut future = rig.submit_async(rig.task(9));
    let flag = park(&mut future);
    rig.release(1);
    flag.wait();
    rig.fill(2..3);
    let flag = park(&mut future);
    rig.release(1);
    flag.wait();
    block_on(future).unwrap();
    assert_eq!(rig.finish().ran, [0, 1, 2, 9]);
}

#[test]
fn a_shutdown_wakes_every_future_with_its_task() {
    let rig = Rig::holding(sized(1, 1, 1), 0..2);
    let mut futures = [10, 11].map(|id| rig.submit_async(rig.task(id)));
    let flags = futures.each_mut().map(park);
    rig.shutdown();
    flags.iter().for_each(|flag| flag.wait());
    let refused = futures.map(|future| refusal(block_on(future).unwrap_err()));
    assert_eq!(refused, [(10, Reason::Closing), (11, Reason::Closing)]);
}

#[test]
fn a_handle_wakes_its_latest_waker() {
    let pool = sized(1, 1, 1).build().unwrap();
    let latch = occupy(&pool);
    let mut handle = pool.spawn(|| 7).unwrap();
    let (stale, latest) = (park(&mut handle), park(&mut handle));
    latch.open();
    latest.wait();
    assert!(!stale.is_raised());
    assert_eq!(block_on(handle), Ok(7));
}

#[test]
fn a_waker_that_panics_does_not_break_the_pool() {
    struct Faulty;
    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            panic!("the waker fails");
        }
    }
    let rig = Rig::holding(sized(1, 1, 1), 0..2);
    let mut future = rig.submit_async(rig.task(2));
    assert!(poll(&mut future, Arc::new(Faulty)).is_pending());
    rig.open();
    wait_until("it has failed", || rig.stats().hook_panics == 1);
    block_on(future).unwrap();
    assert_eq!(rig.finish().ran, [0, 1, 2]);
}

#[tokio::test]
async fn select_keeps_the_task_by_reference_and_reports_it_by_value() {
    let rig = Rig::holding(sized(1, 1, 1), 0..2);
    let mut kept = rig.submit_async(rig.task(2));
    tokio::select! {
        biased;
        _ = &mut kept => panic!("the pool is full"),
        _ = rig.submit_async(rig.task(3)) => panic!("the pool is full"),
        () = sleep(MS) => {}
    }
    assert_eq!(kept.into_inner().unwrap().id, 2);
    assert_eq!(rig.finish().lost, [(3, Loss::Discarded)]);
}

#[tokio::test]
async fn waiting_does_not_block_a_single_threaded_runtime() {
    let rig = Rig::holding(sized(1, 1, 1), 0..2);
    let open = async {
        sleep(MS).await;
        rig.open();
    };
    let submit = timeout(PATIENCE, rig.submit_async(rig.task(2)));
    let (submitted, ()) = tokio::join!(submit, open);
    submitted.unwrap().unwrap();
    assert_eq!(rig.finish().ran, [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_tokio_tasks_share_a_small_pool_while_others_give_up() {
    for builder in kinds(2, 2, 0).chain(kinds(2, 2, 2)) {
        let pool = builder.build().unwrap();
        let clients = Vec::from_iter((0..20_u64).map(|_| {
            let pool = pool.submitter();
            tokio::spawn(async move {
                let mut sum = 0;
                for n in 0..50 {
                    tokio::select! {
                        biased;
                        outcome = pool.submit_async(Job::new(|| {})) => outcome.unwrap(),
                        () = tokio::task::yield_now() => {}
                    }
                    let (job, handle) = Job::with_handle(move || n);
                    pool.submit_async(job).await.unwrap();
                    sum += handle.await.unwrap();
                }
                sum
            })
        }));
        for client in clients {
            assert_eq!(timeout(PATIENCE, client).await.unwrap().unwrap(), 1225);
        }
        let s = terminate(&pool);
        assert_eq!(s.completed + s.discarded, 2_000);
    }
}
