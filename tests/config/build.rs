use std::sync::mpsc::{self, Sender};

use ringpool::{Admission, Executor, Job, Pool, Reason, policy::Policy};

use crate::common::Latch;
use crate::config;

type Configured = Executor<Box<dyn Policy<Job>>>;

/// A pool whose one worker is busy and whose one slot is taken, until the sender is dropped.
fn full(policy: &str) -> (Configured, Sender<()>) {
    let config = config(&format!(
        "workers = 1\ncapacity = 1\nlazy_start = true\npolicy = {policy}"
    ));
    let pool = config.builder().unwrap().build().unwrap();
    let (release, held) = mpsc::channel();
    pool.try_submit(Job::new(move || held.recv().unwrap_or(())))
        .unwrap();
    pool.try_submit(Job::new(|| ())).unwrap();
    (pool, release)
}

#[test]
fn each_policy_does_what_it_says() {
    for (policy, expected) in [
        ("'abort'", Err(Reason::Saturated)),
        ("[]", Err(Reason::Saturated)),
        ("'caller_runs'", Ok(Admission::RanInCaller)),
        ("{ block = { timeout = '1ms' } }", Err(Reason::Saturated)),
        (
            "{ retry = { attempts = 2, pause = '1ms', max_pause = '2ms' } }",
            Err(Reason::Saturated),
        ),
        (
            "{ retry_later = { attempts = 2, pause = '1h', capacity = 4 } }",
            Ok(Admission::Deferred),
        ),
        ("{ sample = { one_in = 2 } }", Ok(Admission::Accepted)),
        (
            "[{ block = { timeout = '1ms' } }, 'caller_runs']",
            Ok(Admission::RanInCaller),
        ),
        ("'discard'", Ok(Admission::Discarded)),
        ("'discard_oldest'", Ok(Admission::Accepted)),
        (
            "['abort', 'discard', 'caller_runs']",
            Ok(Admission::Discarded),
        ),
    ] {
        let (pool, _release) = full(policy);
        assert_eq!(
            pool.execute(|| ()).map_err(|rejected| rejected.reason()),
            expected,
            "{policy}"
        );
    }
}

#[test]
fn sizes_default_as_the_builders_do() {
    let builder = || Pool::builder("pool").capacity(1);
    for (text, builder) in [
        ("", builder()),
        ("core = 3", builder().core(3)),
        ("max = 1", builder().max(1)),
        ("max = 1000", builder().max(1000)),
    ] {
        let expected = builder.build().unwrap().stats();
        let config = config(&format!("capacity = 1\n{text}"));
        assert_eq!(
            config.sizes().unwrap(),
            (expected.core, expected.max),
            "{text}"
        );
    }
}

#[test]
fn a_value_out_of_range_names_its_key() {
    for (text, key) in [
        ("workers = 0", "workers"),
        ("workers = 2\ncore = 1", "workers"),
        ("core = 4\nmax = 2", "max"),
        ("pin = []", "pin"),
        ("pin = [1024]", "pin"),
        ("priorities = 0", "priorities"),
        ("policy.sample.one_in = 0", "sample.one_in"),
        (
            "policy.retry = { attempts = 0, pause = '1s' }",
            "retry.attempts",
        ),
        (
            "policy.breaker = { threshold = 50, window = '1s', cool_down = '1s' }",
            "breaker.threshold",
        ),
        ("max_batch = 0", "max_batch"),
        ("max_capacity = 0", "max_capacity"),
        ("max_bytes = 9", "max_bytes"),
        ("sample_latency = 0", "sample_latency"),
        ("reserve = { 1 = 1 }", "reserve"),
        ("max_wait_for = { 1 = '1s' }", "max_wait_for"),
    ] {
        let built = config(&format!("capacity = 1\n{text}"))
            .builder()
            .and_then(|b| b.build());
        assert_eq!(built.unwrap_err().setting(), key, "{text}");
    }
}

#[test]
fn typed_tasks_run_in_their_caller_only_with_a_function() {
    let config = config("workers = 1\ncapacity = 0\nlazy_start = true\npolicy = 'caller_runs'");
    assert_eq!(config.builder::<u32>().unwrap_err().setting(), "policy");

    let (ran, in_caller) = mpsc::channel();
    let builder = config.builder_with_inline(move |task: u32| ran.send(task).unwrap());
    let latch = Latch::default();
    let held = latch.clone();
    let hold = move |_| held.wait();
    let pool = builder.unwrap().build_with(move |_| hold.clone()).unwrap();
    assert_eq!(pool.submit(1).unwrap(), Admission::Accepted);
    assert_eq!(pool.submit(2).unwrap(), Admission::RanInCaller);
    assert_eq!(in_caller.try_recv(), Ok(2));
    latch.open();
}

#[test]
fn a_breaker_in_a_chain_still_screens() {
    let (pool, _release) = full(
        "[{ breaker = { threshold = 0.5, window = '1ms', cool_down = '1h', min_submits = 1 } }, 'abort']",
    );
    crate::common::wait_until("the breaker opens", || {
        pool.execute(|| ()).unwrap_err().reason() == Reason::BreakerOpen
    });
}
