//! `Job` holds a closure of any size and alignment, and drops it exactly once.

use std::cell::Cell;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ringpool::Job;

use crate::rig::*;

thread_local! {
    static DROPS: Cell<u32> = const { Cell::new(0) };
}

/// `N` bytes with the alignment of `A`. It counts its drops without taking any room for that.
struct Capture<A, const N: usize>([A; 0], [u8; N]);

impl<A, const N: usize> Capture<A, N> {
    fn pattern() -> [u8; N] {
        std::array::from_fn(|at| at as u8 ^ 0xa5)
    }

    fn check(&self) {
        assert!(black_box(&raw const *self).is_aligned());
        assert_eq!(self.1, Self::pattern());
    }
}

impl<A, const N: usize> Drop for Capture<A, N> {
    fn drop(&mut self) {
        self.check();
        DROPS.set(DROPS.get() + 1);
    }
}

fn drops_once<A: Send + 'static, const N: usize>() {
    let capture = || Capture::<A, N>([], Capture::<A, N>::pattern());
    let work = |fails: bool| {
        let capture = capture();
        if fails {
            Job::new(move || {
                capture.check();
                panic!("the job fails");
            })
        } else {
            Job::new(move || capture.check())
        }
    };
    // A job moves between addresses of every alignment on its way.
    let moved = |job| Vec::from([(0_u64, job)]).remove(0).1;
    let ends: [&dyn Fn(); 5] = [
        &|| moved(work(false)).run(),
        &|| drop(moved(work(false))),
        &|| drop(catch_unwind(AssertUnwindSafe(|| work(true).run())).unwrap_err()),
        &|| {
            let capture = capture();
            let (job, handle) = Job::with_handle(move || capture);
            moved(job).run();
            handle.join().unwrap().check();
        },
        &|| {
            let capture = capture();
            let (job, handle) = Job::with_handle(move || capture.check());
            assert!(handle.cancel());
            job.run();
        },
    ];
    for (way, end) in ends.into_iter().enumerate() {
        DROPS.set(0);
        end();
        assert_eq!(
            DROPS.get(),
            1,
            "{N} bytes aligned to {}, way {way}",
            align_of::<A>()
        );
    }
}

fn at_every_size<A: Send + 'static>() {
    drops_once::<A, 0>();
    drops_once::<A, 1>();
    drops_once::<A, 32>();
    drops_once::<A, 47>();
    drops_once::<A, 48>();
    drops_once::<A, 49>();
    drops_once::<A, 1000>();
}

#[test]
fn a_closure_is_intact_aligned_and_dropped_once() {
    #[repr(align(32))]
    struct Vector;
    #[repr(align(4096))]
    struct Page;
    at_every_size::<u8>();
    at_every_size::<u64>();
    at_every_size::<u128>();
    at_every_size::<Vector>();
    at_every_size::<Page>();
}

#[test]
fn a_job_and_its_stamp_fill_one_cache_line() {
    assert!(size_of::<(usize, Job)>() <= 64);
}

#[test]
fn typed_tasks_of_any_shape_cross_the_queue_and_the_hand_off() {
    fn cross<A: Send + 'static, const N: usize>() {
        for builder in kinds(1, 1, 0).chain(kinds(1, 1, 3)) {
            let pool = builder
                .build_with(|_| |task: Capture<A, N>| task.check())
                .unwrap();
            for _ in 0..20 {
                let task = Capture([], Capture::<A, N>::pattern());
                pool.submit_timeout(task, crate::common::PATIENCE).unwrap();
            }
            assert_eq!(terminate(&pool).completed, 20);
        }
    }
    #[repr(align(256))]
    struct Wide;
    cross::<u8, 0>();
    cross::<Wide, 1000>();
}
