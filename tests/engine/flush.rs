//! `flush` waits for what came before it, and for nothing after.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::Duration;

use ringpool::policy::DiscardOldest;
use ringpool::{Handler, Job, Submitter};

use crate::common::{PATIENCE, assert_ledger};
use crate::rig::*;

/// Adds up its tasks, and publishes the sum only at the end of a batch.
struct Buffer {
    held: u32,
    written: Arc<AtomicU32>,
}

impl Handler<u32> for Buffer {
    fn handle(&mut self, task: u32) {
        self.held += task;
    }

    fn end_of_batch(&mut self) {
        self.written
            .fetch_add(std::mem::take(&mut self.held), SeqCst);
    }
}

#[test]
fn it_covers_every_earlier_task_and_its_end_of_batch_under_steady_load() {
    let churning = kinds(0, 3, 2).map(|builder| builder.keep_alive(Duration::ZERO));
    let eager = kinds(1, 3, 8).map(|builder| builder.eager_growth(true));
    for builder in kinds(2, 2, 64)
        .chain(kinds(2, 2, 0))
        .chain(churning)
        .chain(eager)
    {
        let (written, done) = (Arc::new(AtomicU32::new(0)), AtomicBool::new(false));
        let sink = written.clone();
        let buffer = move |_: &_| Buffer {
            held: 0,
            written: sink.clone(),
        };
        let pool = builder.max_batch(usize::MAX).build_with(buffer).unwrap();
        let seen = thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    drop(pool.submit_timeout(0, MS));
                }
            });
            let seen = Vec::from_iter((0..30).map_while(|_| {
                pool.submit_timeout(1, PATIENCE).ok()?;
                pool.flush(PATIENCE).then(|| written.load(SeqCst))
            }));
            done.store(true, SeqCst);
            seen
        });
        assert_eq!(seen, Vec::from_iter(1..=30));
    }
}

#[test]
fn it_returns_although_the_queue_is_never_empty() {
    fn breed(pool: Submitter<Job>) {
        let again = pool.clone();
        drop(pool.execute(move || breed(again)));
    }
    for builder in kinds(1, 1, 8) {
        let pool = builder.build().unwrap();
        (0..4).for_each(|_| breed(pool.submitter()));
        let marker = pool.spawn(|| {}).unwrap();
        assert!(pool.flush(PATIENCE) && marker.is_finished());
    }
}

#[test]
fn it_times_out_on_a_task_in_hand_or_queued() {
    for builder in kinds(2, 2, 2) {
        let rig = Rig::holding(builder, 0..4);
        for _ in 0..4 {
            assert!(!rig.flush(2 * MS));
            rig.release(1);
        }
        assert!(rig.flush(PATIENCE));
        assert_ledger(&rig.stats());
    }
}

#[test]
fn it_counts_evicted_and_drained_tasks_as_ended() {
    for builder in kinds(1, 1, 2) {
        let rig = Rig::holding(builder.policy(DiscardOldest), 0..9);
        rig.release(3);
        assert!(rig.flush(PATIENCE));
        rig.fill(9..12);
        assert_eq!(rig.shutdown_now().len(), 2);
        assert!(!rig.flush(MS));
        rig.open();
        assert!(rig.flush(PATIENCE));
    }
}

#[test]
fn without_a_queue_a_submit_after_it_is_never_refused() {
    for wait in WAITS {
        let pool = sized(1, 1, 0).wait(wait).build().unwrap();
        for _ in 0..100 {
            pool.execute(|| {}).unwrap();
            assert!(pool.flush(PATIENCE));
        }
        assert_eq!(pool.stats().completed, 100);
    }
}

#[test]
fn several_threads_can_flush_at_once() {
    let pool = sized(2, 2, 8).build().unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..200 {
                    let handle = pool.spawn(thread::yield_now).unwrap();
                    assert!(pool.flush(PATIENCE) && handle.is_finished());
                }
            });
        }
    });
}
