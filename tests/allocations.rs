//! What allocates and what does not, by a counting allocator.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::thread;

use common::{Latch, PATIENCE, wait_until};
use ringpool::policy::{Abort, CallerRuns, Discard, DiscardOldest, Inline, Policy};
use ringpool::{Builder, Job, Pool, Wait};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Counts on a new thread, so that anything set up at a thread's first submit counts too.
fn allocations(work: impl FnOnce() + Send) -> u64 {
    let count = || {
        let before = ALLOCATIONS.get();
        work();
        ALLOCATIONS.get() - before
    };
    thread::scope(|scope| scope.spawn(count).join().unwrap())
}

fn closure<const BYTES: usize>() -> impl FnOnce() + Send {
    let bytes = [7_u8; BYTES];
    move || _ = black_box(bytes)
}

fn kinds<T: 'static>() -> [Builder<T>; 5] {
    let base = || Pool::single("test", 8).wait(Wait::Park).on_loss(|_, _| {});
    [
        base(),
        base().capacity(0),
        base().record_latency(true),
        base().priorities(3),
        base().delays(true),
    ]
}

/// Wakes the worker and holds it, fills the queue, overflows it, and submits after shutdown.
fn submit_everywhere<T: Send + 'static, P: Policy<T>>(builder: Builder<T, P>, task: fn() -> T) {
    let latch = Latch::default();
    let hold = latch.clone();
    let pool = builder.build_with(move |_| {
        let hold = hold.clone();
        move |_| hold.wait()
    });
    let pool = pool.unwrap();
    let submit = || {
        for _ in 0..2_000 {
            drop(pool.submit(task()));
            drop(pool.try_submit(task()));
            drop(pool.submit_batch(&mut std::iter::repeat_with(task).take(2)));
        }
    };
    let open = allocations(submit);
    let stats = pool.stats();
    pool.shutdown();
    let closed = allocations(submit);
    latch.open();
    assert!(stats.accepted > 0 && stats.saturated > 5_000, "{stats:?}");
    assert_eq!((open, closed), (0, 0), "{}", std::any::type_name::<P>());
}

fn under<T: Send + 'static, P: Policy<T> + Copy>(policy: P, task: fn() -> T) {
    for builder in kinds() {
        submit_everywhere(builder.policy(policy), task);
    }
}

#[test]
fn typed_submits_allocate_nothing_accepted_or_refused() {
    let task = || [7_u64; 16];
    under(Abort, task);
    under(Inline(drop), task);
    under(Discard, task);
    under(DiscardOldest, task);
}

#[test]
fn a_48_byte_closure_allocates_nothing_accepted_or_refused() {
    let job = || Job::new(closure::<48>());
    under(Abort, job);
    under(CallerRuns, job);
    under(Discard, job);
    under(DiscardOldest, job);
}

#[test]
fn execute_boxes_only_an_oversized_closure_and_spawn_allocates_once() {
    let pool = Pool::single("test", 8).build().unwrap();
    assert_eq!(allocations(|| drop(pool.execute(closure::<48>()))), 0);
    assert_eq!(allocations(|| drop(pool.execute(closure::<49>()))), 1);
    assert_eq!(allocations(|| drop(pool.spawn(|| {}))), 1);
    assert_eq!(allocations(|| drop(pool.spawn(closure::<1000>()))), 1);
    let joined = allocations(|| {
        let handle = pool.spawn(|| [7_u8; 1000]).unwrap();
        wait_until("it has run", || handle.is_finished());
        assert_eq!(handle.join(), Ok([7; 1000]));
    });
    assert_eq!(joined, 1);
    assert_eq!(pool.stats().accepted, 5);
}

#[test]
fn a_worker_allocates_nothing_between_tasks() {
    for builder in kinds() {
        let pool = builder.build().unwrap();
        let run = |job| pool.submit_timeout(job, PATIENCE).unwrap();
        let count_after = |tasks| {
            (0..tasks).for_each(|_| run(Job::new(closure::<48>())));
            let (job, count) = Job::with_handle(|| ALLOCATIONS.get());
            run(job);
            count.join().unwrap()
        };
        assert_eq!(count_after(0), count_after(1_000));
    }
}
