//! Any two settings work together, or the build refuses the pair by name.

use ringpool::policy::{Backoff, Pending, Policy, RetryLater, Verdict};
use ringpool::{AfterPanic, BuildError, Builder, Driver, Pool};

use crate::recorder::*;

type Setting = (&'static str, fn(Builder<u32>) -> Builder<u32>);

const SETTINGS: [Setting; 18] = [
    ("capacity", |b| b.capacity(0)),
    ("unbounded", Builder::unbounded),
    ("max_capacity", |b| b.max_capacity(16)),
    ("max_bytes", |b| b.max_bytes(99, |&task| task as usize)),
    ("priorities", |b| b.priorities(2)),
    ("reserve", |b| b.priorities(2).reserve(1, 1)),
    ("conflate", |b| b.conflate(9, |&task| Some(task as usize))),
    ("delays", |b| b.delays(true)),
    ("deadlines", |b| b.deadlines(true)),
    ("max_wait", |b| b.max_wait(HOUR)),
    ("max_wait_for", |b| b.max_wait_for(0, HOUR)),
    ("shed", |b| b.shed(HOUR, HOUR)),
    ("sample_latency", |b| b.sample_latency(2)),
    ("record_latency", |b| b.record_latency(true)),
    ("eager_growth", |b| b.eager_growth(true)),
    ("lazy_start", |b| b.lazy_start(true)),
    ("tick_every", |b| b.tick_every(SECOND)),
    ("after_panic", |b| b.after_panic(AfterPanic::Stop)),
];

/// Each in the order of [`SETTINGS`], with the other name that its error must give.
const REFUSED: [(&str, &str, &str); 12] = [
    ("capacity", "max_capacity", "max_capacity"),
    ("capacity", "max_bytes", "max_bytes"),
    ("capacity", "priorities", "priorities"),
    ("capacity", "reserve", "priorities"),
    ("capacity", "conflate", "conflate"),
    ("capacity", "delays", "delays"),
    ("unbounded", "max_capacity", "max_capacity"),
    ("unbounded", "reserve", "reserve"),
    ("max_bytes", "conflate", "conflate"),
    ("priorities", "conflate", "conflate"),
    ("conflate", "delays", "delays"),
    ("conflate", "reserve", "priorities"),
];

fn build<P: Policy<u32>>(builder: Builder<u32, P>) -> Result<Pool<u32, P>, BuildError> {
    builder.build_with(Recorder::new().factory())
}

#[test]
fn every_pair_runs_its_tasks_in_order_or_is_refused_by_name() {
    for (at, (first, set_first)) in SETTINGS.into_iter().enumerate() {
        for &(second, set_second) in &SETTINGS[at + 1..] {
            println!("{first} and {second}");
            let builder = set_second(set_first(single(4)));
            let is_this = |&&(a, b, _): &&_| [(a, b), (b, a)].contains(&(first, second));
            if let Some((one, _, other)) = REFUSED.iter().find(is_this) {
                assert_names(
                    build(builder),
                    &[&format!("`{one}`"), &format!("`{other}`")],
                );
                continue;
            }
            let rig = Rig::driven(builder);
            (0..9).for_each(|task| rig.wait(task, HOUR).unwrap());
            assert!(rig.flush(HOUR));
            assert_eq!(rig.stats().completed, 9);
            assert_eq!(rig.finish(), Vec::from_iter(0..9));
        }
    }
}

#[test]
fn a_value_out_of_range_is_refused_by_name() {
    let levels = || single(4).priorities(2);
    for (builder, words) in [
        (single(4).max_bytes(0, |_| 0), &["`max_bytes`"][..]),
        (single(4).conflate(0, |_| None), &["`conflate`"]),
        (single(4).conflate(usize::MAX, |_| None), &["`conflate`"]),
        (single(4).sample_latency(0), &["`sample_latency`"]),
        (single(4).max_capacity(3), &["`max_capacity`", "`capacity`"]),
        (single(4).max_capacity(usize::MAX), &["`max_capacity`"]),
        (single(4).reserve(1, 1), &["`reserve`", "`priorities`"]),
        (levels().reserve(0, 1), &["`reserve`"]),
        (levels().reserve(1, 4), &["`reserve`", "`capacity`"]),
        (levels().reserve(1, usize::MAX), &["`reserve`"]),
        (levels().max_wait_for(2, MS), &["`max_wait_for`"]),
        (single(4).pin([0]), &["`pin`", "`driver`"]),
    ] {
        assert_names(build(builder.driver(&Driver::new())), words);
    }
}

#[test]
fn a_policy_that_stores_tasks_is_refused_under_conflation_or_a_virtual_clock() {
    struct Stores;

    impl Policy<u32> for Stores {
        fn on_full<'a>(&self, task: Pending<'a, u32>) -> Verdict<'a, u32> {
            Err(task)
        }

        fn wants_receipts(&self) -> bool {
            true
        }
    }

    let stores = || single(4).policy(Stores);
    assert_names(
        build(stores().conflate(1, |_| None)),
        &["spill", "`conflate`"],
    );
    assert_names(
        build(stores().driver(&Driver::new())),
        &["spill", "`driver`"],
    );
    build(stores().lazy_start(true).driver(&Driver::real_time())).unwrap();
}

#[test]
fn a_retry_queue_too_large_for_memory_is_an_error() {
    for capacity in [usize::MAX, 1 << 40] {
        let policy = RetryLater::new(3, Backoff::fixed(MS), capacity);
        assert_names(build(single(4).policy(policy)), &["retry_later"]);
    }
}
