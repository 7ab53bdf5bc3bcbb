//! Defaults, and settings that are refused.

use std::thread;

use ringpool::{Builder, Job, Pool, State};

use crate::common::{Log, PATIENCE};
use crate::rig::*;

fn base() -> Builder<Job> {
    Pool::builder("test").capacity(4)
}

#[test]
fn sizes_default_from_the_cpus_and_from_each_other() {
    let cpus = thread::available_parallelism().unwrap().get();
    let cases = [
        (base(), cpus, cpus),
        (base().workers(3), 3, 3),
        (base().core(3), 3, 3),
        (base().max(1), 1, 1),
        (base().max(cpus + 5), cpus, cpus + 5),
        (base().workers(2).max(5), 2, 5),
        (base().core(0).max(4096), 0, 4096),
    ];
    for (builder, core, max) in cases {
        let pool = builder.build().unwrap();
        let s = pool.stats();
        assert_eq!((s.core, s.max, s.workers), (core, max, core));
        assert_eq!(pool.state(), State::Running);
    }
}

#[test]
fn a_bad_setting_is_named_with_its_value() {
    let cases = [
        (Pool::builder("test"), "capacity", "not set"),
        (base().max(0), "max", "0"),
        (base().workers(0), "workers", "0"),
        (base().core(4).max(2), "max", "2"),
        (base().workers(4097), "workers", "4097"),
        (base().core(4097), "core", "4097"),
        (base().core(1).max(65_537), "max", "65537"),
        (base().max(usize::MAX), "max", "18446744073709551615"),
        (
            base().capacity(usize::MAX),
            "capacity",
            "18446744073709551615",
        ),
        (base().capacity(1 << 40), "capacity", "1099511627776"),
        (base().capacity((1 << 26) + 1), "capacity", "67108865"),
        (
            base().capacity(1 << 40).delays(true),
            "capacity",
            "1099511627776",
        ),
        (
            base().capacity(1 << 23).priorities(16),
            "capacity",
            "8388608",
        ),
        (base().max_batch(0), "max_batch", "0"),
        (base().priorities(0), "priorities", "0"),
        (base().priorities(17), "priorities", "17"),
        (base().capacity(0).priorities(2), "priorities", "2"),
        (base().capacity(0).delays(true), "delays", "true"),
        (base().pin([]), "pin", "[]"),
        (
            base().stack_size(1 << 60),
            "stack_size",
            "1152921504606846976",
        ),
        (
            base().stack_size(usize::MAX),
            "stack_size",
            "18446744073709551615",
        ),
        (Pool::single("a\0b", 1), "name", r#""a\0b""#),
        (Pool::cached("test", 0), "max", "0"),
    ];
    for (builder, name, value) in cases {
        let error = builder.build().unwrap_err();
        let text = error.to_string();
        assert_eq!(error.setting(), name, "{text}");
        assert!(text.contains(name) && text.contains(value), "{text}");
    }
}

#[test]
fn core_0_alone_is_refused_in_terms_of_max() {
    assert_eq!(base().core(0).build().unwrap_err().setting(), "max");
}

#[test]
fn the_ring_limit_is_in_bytes() {
    let large = Pool::single("test", 1 << 17).build_with(|_| |_: [u8; 1 << 15]| {});
    assert_eq!(large.unwrap_err().setting(), "capacity");
    let empty = Pool::single("test", usize::MAX).build_with(|_| |(): ()| {});
    assert_eq!(empty.unwrap_err().setting(), "capacity");
}

#[test]
fn core_workers_are_named_and_set_up_when_build_returns() {
    let made = Log::new();
    let log = made.clone();
    let builder = Pool::fixed("行情 \"feed\"", 3, 1);
    let _pool = builder.build_with(move |worker| {
        let name = thread::current().name().unwrap().to_owned();
        log.push((worker.index(), name, worker.cpu()));
        |(): ()| {}
    });
    let expected = (0..3).map(|i| (i, format!("行情 \"feed\"-{i}"), None));
    assert_eq!(sorted(made.items()), Vec::from_iter(expected));
}

#[test]
fn a_lazy_pool_starts_nothing_and_still_terminates() {
    let pool = base().lazy_start(true).build().unwrap();
    assert!(pool.flush(PATIENCE));
    assert_eq!(terminate(&pool).largest_workers, 0);
}

#[test]
fn stack_size_reaches_the_workers() {
    let pool = base().workers(1).stack_size(64 << 20).build().unwrap();
    let deep = pool.spawn(|| std::hint::black_box(&[1_u8; 1 << 10].map(|n| [n; 8 << 10])).len());
    assert_eq!(deep.unwrap().join(), Ok(1 << 10));
}

#[test]
fn a_tiny_stack_size_still_runs_tasks() {
    let pool = base().workers(1).stack_size(0).build().unwrap();
    assert_eq!(pool.spawn(|| 1).unwrap().join(), Ok(1));
}
