//! The sizing arithmetic.

use std::time::Duration;

use ringpool::plan::{Advice, Load, WhenFull, plan};

fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

fn reference() -> Load {
    Load::new(400.0, ms(200))
}

#[test]
fn a_hiccup_needs_the_arrivals_during_it() {
    let sized = plan(&reference().wait(ms(100))).unwrap();
    assert_eq!(
        (sized.core, sized.needed, sized.capacity, sized.max),
        (80, 40, 64, 87)
    );
    assert_eq!(
        (sized.advice, sized.policy),
        (Advice::Queue, WhenFull::Abort)
    );
    assert_eq!(sized.drain.value, ms(160));
    assert!(sized.within_limits());
}

#[test]
fn a_task_runs_in_its_caller_only_if_that_may_block_and_has_no_timeout() {
    let load = reference().callers_may_block(true);
    assert_eq!(plan(&load).unwrap().policy, WhenFull::CallerRuns);
    let load = load.timeout(ms(1000));
    assert_eq!(plan(&load).unwrap().policy, WhenFull::Abort);
}

#[test]
fn a_slowdown_needs_what_the_workers_do_not_hold() {
    let sized = plan(
        &reference()
            .slowdown(ms(500))
            .wait(ms(100))
            .timeout(ms(1000)),
    )
    .unwrap();
    assert_eq!((sized.needed, sized.capacity), (120, 128));
    assert_eq!(
        (sized.advice, sized.policy),
        (Advice::Queue, WhenFull::Abort)
    );
}

#[test]
fn a_backlog_that_outlasts_the_timeout_is_rejected() {
    let slow = reference().slowdown(ms(2000));
    assert_eq!(plan(&slow).unwrap().capacity, 1024);
    let sized = plan(&slow.timeout(ms(1000))).unwrap();
    assert_eq!((sized.core, sized.needed, sized.capacity), (80, 720, 32));
    assert_eq!(
        (sized.advice, sized.policy),
        (Advice::Reject, WhenFull::Abort)
    );
    assert_eq!(sized.drain.value, ms(800));
}

#[test]
fn rounding_up_never_breaks_a_limit() {
    let sized = plan(&reference().slowdown(ms(500)).timeout(ms(750))).unwrap();
    assert_eq!((sized.capacity, sized.advice), (120, Advice::Queue));
}

#[test]
fn memory_cuts_the_queue() {
    let load = reference().wait(ms(1000)).task_memory(1 << 20);
    let sized = plan(&load.clone().memory_limit(256 << 20)).unwrap();
    assert_eq!(
        (sized.needed, sized.capacity, sized.advice),
        (400, 128, Advice::Reject)
    );
    assert!(sized.within_limits());
    // The running tasks alone are too many.
    assert!(!plan(&load.memory_limit(10 << 20)).unwrap().within_limits());
}

#[test]
fn a_pool_with_no_spare_worker_never_recovers() {
    let sized = plan(&reference().max_workers(80)).unwrap();
    assert_eq!((sized.max, sized.recovery.value), (80, Duration::MAX));
    assert!(!sized.within_limits());
}

#[test]
fn the_rule_of_thumb_follows_wait_over_compute() {
    let rule = plan(&reference().cpus(8).compute(ms(20)))
        .unwrap()
        .rule_of_thumb;
    assert_eq!((rule.core, rule.capacity, rule.max), (80, 160, 320));
    let short = plan(&reference().cpus(2).compute(ms(20))).unwrap();
    assert!(short.to_string().contains("computes on 8 CPUs"), "{short}");
}

#[test]
fn more_cpus_than_were_given_is_a_limit_not_met() {
    let load = reference().compute(ms(20));
    let on = |cpus| plan(&load.clone().cpus(cpus)).unwrap().within_limits();
    assert_eq!([7, 8].map(on), [false, true]);
    // Without both figures, the need or the machine is only assumed.
    for load in [reference().compute(ms(200)), reference().cpus(1)] {
        let sized = plan(&load).unwrap();
        assert!(sized.cpus.is_none() && sized.within_limits(), "{sized}");
    }
}

/// The chance of a full pool, from the balance of each pair of neighbouring states.
fn chance_of_full(busy: f64, workers: usize, capacity: usize) -> f64 {
    let (mut weight, mut total) = (1.0, 1.0);
    for tasks in 1..=workers + capacity {
        weight *= busy / tasks.min(workers) as f64;
        total += weight;
    }
    weight / total
}

#[test]
fn the_margin_adds_the_fewest_workers_and_leaves_core_alone() {
    for (rate, service) in [(100.0, 20), (5.0, 150), (0.1, 10), (2000.0, 10)] {
        let load = Load::new(rate, ms(service));
        let floor = plan(&load.clone().max_loss(1.0)).unwrap();
        let busy = rate * service as f64 / 1000.0;
        for limit in [0.01, 0.001, 1e-6] {
            let sized = plan(&load.clone().max_loss(limit)).unwrap();
            assert_eq!((sized.core, sized.capacity), (floor.core, floor.capacity));
            let chance = |workers| chance_of_full(busy, workers, sized.capacity);
            assert!((sized.loss.value / chance(sized.max) - 1.0).abs() < 1e-9);
            assert!(chance(sized.max) <= limit / 2.0, "{sized}");
            let is_fewest = sized.max == floor.max || chance(sized.max - 1) > limit / 2.0;
            assert!(sized.max >= floor.max && is_fewest, "{sized}");
            assert!(sized.within_limits(), "{sized}");
        }
    }
}

#[test]
fn the_margin_adds_slots_when_workers_are_limited_and_breaks_no_limit() {
    let load = Load::new(100.0, ms(20)).max_workers(4);
    let sized = plan(&load).unwrap();
    let fewest = (0..).find(|&slots| chance_of_full(2.0, 4, slots) <= 0.0005);
    assert_eq!((sized.max, Some(sized.capacity)), (4, fewest));
    assert!(sized.within_limits(), "{sized}");

    for (tight, capacity) in [
        (load.clone().timeout(ms(40)), 4),
        (load.clone().recover(ms(50)), 5),
        (load.task_memory(1).memory_limit(7), 3),
    ] {
        let sized = plan(&tight).unwrap();
        assert_eq!((sized.max, sized.capacity), (4, capacity), "{sized}");
        assert!(!sized.loss.holds() && !sized.within_limits(), "{sized}");
        assert_eq!(sized.to_string().matches("OVER").count(), 1, "{sized}");
    }
}

#[test]
fn whole_products_are_not_rounded_up() {
    for millis in 1..=2000 {
        assert_eq!(
            plan(&Load::new(1000.0, ms(millis))).unwrap().core as u64,
            millis
        );
    }
}

#[test]
fn bad_inputs_are_named() {
    for (load, text) in [
        (Load::new(f64::NAN, ms(1)), "rate is NaN"),
        (Load::new(-1.0, ms(1)), "rate is -1"),
        (Load::new(1.0, ms(0)), "service is 0s"),
        (Load::new(1e6, ms(200)), "needs 200000 workers"),
        (reference().slowdown(ms(100)), "slowdown is 100ms"),
        (reference().timeout(ms(100)), "timeout is 100ms"),
        (reference().compute(ms(300)), "compute is 300ms"),
        (reference().max_workers(0), "max workers is 0"),
        (reference().cpus(0), "cpus is 0"),
        (reference().max_loss(0.0), "max loss is 0"),
        (reference().max_loss(f64::NAN), "max loss is NaN"),
    ] {
        let error = plan(&load).unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
}

#[test]
fn any_load_gives_a_sound_plan_or_an_error() {
    let times = [0, 1, 50_000, 7_000_000, 200_000_000, 3_000_000_000].map(Duration::from_nanos);
    let times = [&times[..], &[Duration::MAX]].concat();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut planned = 0;
    for _ in 0..50_000 {
        let rate = rng.choice([1e-300, 0.3, 400.0, 1e6, 1e300]).unwrap();
        let mut load = Load::new(rate, *rng.choice(&times).unwrap());
        for set in [
            Load::wait,
            Load::slowdown,
            Load::timeout,
            Load::recover,
            Load::compute,
        ] {
            if rng.bool() {
                load = set(load, *rng.choice(&times).unwrap());
            }
        }
        let memory = rng.choice([0, 1, 1 << 20, u64::MAX]).unwrap();
        let Ok(sized) = plan(&load.clone().task_memory(memory)) else {
            continue;
        };
        planned += 1;
        assert!(
            1 <= sized.core && sized.core <= sized.max && sized.max <= 4096,
            "{load:?}"
        );
        assert!(sized.drain.holds(), "{load:?}");
        assert!((0.0..=1.0).contains(&sized.loss.value), "{load:?}");
        assert!(
            sized.recovery.holds() || sized.to_string().contains("held to"),
            "{load:?}"
        );
    }
    assert!(planned > 1000);
}
