//! The `tracing` feature: a task runs in its submitter's span, where the pool asks for that.

use std::sync::{Once, mpsc};

use common::{Latch, PATIENCE, wait_until};
use ringpool::policy::{Block, DiscardOldest, Policy};
use ringpool::{Builder, Job, Lanes, Pool};
use tracing::{Id, Span, info_span};
use tracing_subscriber::layer::{Identity, SubscriberExt};
use tracing_subscriber::{Registry, registry::LookupSpan};

fn new_span() -> Span {
    static SUBSCRIBER: Once = Once::new();
    // A registry forgets closed spans only under a layer.
    let subscriber = || Registry::default().with(Identity::new());
    SUBSCRIBER.call_once(|| tracing::subscriber::set_global_default(subscriber()).unwrap());
    let span = info_span!("request");
    assert!(span.id().is_some());
    span
}

fn current() -> Option<Id> {
    Span::current().id()
}

fn is_open(span: &Id) -> bool {
    tracing::dispatcher::get_default(|subscriber| {
        subscriber
            .downcast_ref::<Registry>()
            .unwrap()
            .span(span)
            .is_some()
    })
}

/// Submits jobs, every third outside any span. Returns where each was submitted, and where it ran.
fn spans_through(mut submit: impl FnMut(Box<dyn FnOnce() + Send>)) -> Vec<[Option<Id>; 2]> {
    let (ran, heard) = mpsc::channel();
    for n in 0..60 {
        let span = if n % 3 == 2 { Span::none() } else { new_span() };
        let (ran, submitted_in) = (ran.clone(), span.id());
        span.in_scope(|| {
            submit(Box::new(move || {
                ran.send([submitted_in, current()]).unwrap()
            }))
        });
    }
    (0..60)
        .map(|_| heard.recv_timeout(PATIENCE).unwrap())
        .collect()
}

#[track_caller]
fn assert_propagates(submit: impl FnMut(Box<dyn FnOnce() + Send>)) {
    for [submitted_in, ran_in] in spans_through(submit) {
        assert_eq!(ran_in, submitted_in);
    }
}

fn traced(builder: Builder<Job>) -> Pool<Job, impl Policy<Job>> {
    builder
        .propagate_spans(true)
        .policy(Block::up_to(PATIENCE))
        .build()
        .unwrap()
}

#[test]
fn every_way_to_submit_keeps_the_span() {
    let pool = traced(Pool::fixed("io", 2, 4));
    assert_propagates(|job| _ = pool.execute(job).unwrap());
    assert_propagates(|job| drop(pool.spawn(job).unwrap()));
    assert_propagates(|job| pool.submit_timeout(Job::new(job), PATIENCE).unwrap());
    assert_propagates(|job| futures_executor::block_on(pool.submit_async(Job::new(job))).unwrap());
    let roomy = traced(Pool::single("roomy", 64));
    assert_propagates(|job| roomy.submit_from(&mut vec![Job::new(job)]).unwrap());
}

#[test]
fn every_way_to_a_worker_keeps_the_span() {
    for builder in [
        Pool::fixed("hand-off", 2, 0),
        Pool::cached("new-workers", 4),
        Pool::builder("unbounded").workers(1).unbounded(),
        Pool::single("levels", 4).priorities(3),
        Pool::single("conflating", 4).conflate(1, |_| None),
    ] {
        let pool = traced(builder);
        assert_propagates(|job| _ = pool.execute(job).unwrap());
    }
    let pool = traced(Pool::single("delays", 64).delays(true));
    let delay = std::time::Duration::from_millis(1);
    assert_propagates(|job| _ = pool.submit_after(Job::new(job), delay).unwrap());
}

#[test]
fn lanes_keep_the_span() {
    let lanes = Lanes::builder("books", 2)
        .capacity(64)
        .propagate_spans(true);
    let (lanes, mut keys) = (lanes.build().unwrap(), 0..);
    assert_propagates(|job| _ = lanes.execute(keys.next(), job).unwrap());
}

#[test]
fn other_pools_do_not() {
    for builder in [
        Pool::single("plain", 64),
        Pool::single("levels", 64).priorities(2),
    ] {
        let pool = builder.build().unwrap();
        let spans = spans_through(|job| _ = pool.execute(job).unwrap());
        assert!(spans.iter().all(|[_, ran_in]| ran_in.is_none()));
    }
}

#[test]
fn a_span_is_left_after_a_panic_and_closed_after_a_loss() {
    let builder = Pool::single("io", 1).propagate_spans(true);
    let pool = builder.policy(DiscardOldest).build().unwrap();
    let latch = Latch::default();
    let held = latch.clone();
    let fail = move || {
        held.wait();
        std::panic::resume_unwind(Box::new(()));
    };
    new_span().in_scope(|| pool.execute(fail)).unwrap();
    wait_until("it starts", || pool.remote().workers()[0].busy);

    let lost = new_span().in_scope(|| pool.execute(|| ()).map(|_| current()));
    let lost = lost.unwrap().unwrap();
    assert!(is_open(&lost));
    let last = pool.spawn(current).unwrap();
    assert!(!is_open(&lost));
    latch.open();
    assert_eq!(last.join().unwrap(), None);
}
