//! Each key reaches the pool, on a clock that the test moves.

use std::time::Duration;

use ringpool::policy::Policy;
use ringpool::{Admission, Driver, Loss, Options, Pool, Reason};

use crate::common::Log;
use crate::config;

struct Paused {
    pool: Pool<u32, Box<dyn Policy<u32>>>,
    driver: Driver,
    lost: Log<(u32, Loss)>,
}

/// A paused pool of one worker, whose handler panics on `u32::MAX`.
fn paused(text: &str) -> Paused {
    let (driver, lost) = (Driver::new(), Log::new());
    let log = lost.clone();
    let builder = config(&format!("workers = 1\nstart_paused = true\n{text}"))
        .builder()
        .unwrap();
    let builder = builder
        .driver(&driver)
        .on_loss(move |task, why| log.push((task, why)));
    let pool = builder
        .build_with(|_| |task| assert_ne!(task, u32::MAX))
        .unwrap();
    Paused { pool, driver, lost }
}

fn level(level: u8) -> Options {
    Options::new().priority(level)
}

#[test]
fn a_reserve_keeps_room_and_evict_lower_takes_only_a_lower_task() {
    let text = "capacity = 3\npriorities = 2\nreserve = { 1 = 2 }\npolicy = 'evict_lower'";
    let Paused { pool, lost, .. } = paused(text);
    let got_in = [(1, 0), (2, 0), (3, 1), (4, 1), (5, 1), (6, 1)]
        .map(|(task, priority)| pool.submit_with(task, level(priority)).is_ok());
    assert_eq!(got_in, [true, false, true, true, true, false]);
    assert_eq!(lost.items(), [(1, Loss::Evicted)]);
}

#[test]
fn a_level_has_a_capacity_of_its_own() {
    let Paused { pool, .. } =
        paused("capacity = 'unbounded'\npriorities = 2\ncapacity_for = { 0 = 2 }");
    let got_in = [0, 0, 0, 1, 1, 1].map(|priority| pool.submit_with(0, level(priority)).is_ok());
    assert_eq!(got_in, [true, true, false, true, true, true]);
}

#[test]
fn a_pool_that_only_has_feeds_needs_no_number_for_its_capacity() {
    let text = "capacity = 'feeds_only'\nmax_wait = '1s'";
    let Paused { pool, .. } = paused(text);
    pool.feed(1).unwrap().try_submit(1).unwrap();
    assert_eq!(pool.submit(2).unwrap_err().reason(), Reason::Unsupported);
    assert_eq!(pool.drain(), [1]);

    let current = config(text);
    assert_eq!(config(&toml::to_string(&current).unwrap()), current);
    let longer = config(&text.replace("1s", "2s"));
    longer.apply(&pool, &current).unwrap();
    assert_eq!(pool.stats().max_wait, Some(Duration::from_secs(2)));
    let error = config("capacity = 0").apply(&pool, &longer).unwrap_err();
    assert_eq!(error.setting(), "capacity");
}

#[test]
fn a_rate_limit_paces_the_pool_and_changes_live() {
    let text = |tasks| format!("capacity = 100\nrate_limit = {{ tasks = {tasks}, per = '1s' }}");
    let Paused { pool, driver, .. } = paused(&text(3));
    (0..100).for_each(|n| _ = pool.submit(n).unwrap());
    pool.resume();
    driver.advance(Duration::from_millis(1500));
    assert_eq!(pool.stats().completed, 6);

    let [current, new] = [3, 10].map(|tasks| config(&format!("workers = 1\n{}", text(tasks))));
    new.apply(&pool, &current).unwrap();
    driver.advance(Duration::from_secs(2));
    let before = pool.stats().completed;
    driver.advance(Duration::from_secs(2));
    assert_eq!(pool.stats().completed - before, 20);
}

#[test]
fn a_level_has_a_max_wait_of_its_own() {
    let text = "capacity = 8\npriorities = 3\nmax_wait = '1s'";
    let Paused { pool, driver, lost } = paused(&format!(
        "{text}\nmax_wait_for = {{ 1 = '1h', 2 = 'never' }}"
    ));
    (0..3).for_each(|n| _ = pool.submit_with(n.into(), level(n)).unwrap());
    driver.advance(Duration::from_secs(60));
    pool.resume();
    driver.run_until_idle();
    assert_eq!(lost.items(), [(0, Loss::Expired)]);
    assert_eq!(pool.stats().completed, 2);
}

#[test]
fn a_panic_stops_the_pool_if_the_file_says_so() {
    for (action, completed) in [("replace", 1), ("stop", 0)] {
        let Paused { pool, driver, .. } =
            paused(&format!("capacity = 8\nafter_panic = '{action}'"));
        pool.submit(u32::MAX).unwrap();
        pool.submit(1).unwrap();
        pool.resume();
        driver.run_until_idle();
        assert_eq!(pool.stats().completed, completed, "{action}");
    }
}

#[test]
fn latency_is_sampled() {
    let Paused { pool, driver, .. } = paused("capacity = 100\nsample_latency = 10");
    (0..100).for_each(|n| _ = pool.submit(n).unwrap());
    pool.resume();
    driver.run_until_idle();
    assert!((9..=11).contains(&pool.latency().wait().count()));
}

#[test]
fn a_random_sample_keeps_some_of_two_sources_that_take_turns() {
    for (at_random, sources) in [(false, 1), (true, 2)] {
        let policy = format!("policy.sample = {{ one_in = 10, at_random = {at_random} }}");
        let Paused { pool, .. } = paused(&format!("capacity = 1\n{policy}"));
        pool.submit(0).unwrap();
        let is_kept = |n: &u32| pool.submit(*n).unwrap() == Admission::Accepted;
        let kept = (0..1000).filter(is_kept).map(|n| n % 2);
        assert_eq!(std::collections::BTreeSet::from_iter(kept).len(), sources);
    }
}

fn weigh(task: &u32) -> usize {
    *task as usize
}

#[test]
fn max_bytes_needs_its_function() {
    let config = config("workers = 1\ncapacity = 8\nmax_bytes = 10\npolicy = 'discard'");
    let error = config.builder::<u32>().unwrap_err();
    assert_eq!(error.setting(), "max_bytes");

    let builder = config.builder_with_weigh(weigh).unwrap();
    let pool = builder.build_with(|_| drop).unwrap();
    pool.pause();
    let outcomes = [6, 6, 11].map(|n| pool.submit(n).map_err(|e| e.reason()));
    assert_eq!(
        outcomes,
        [
            Ok(Admission::Accepted),
            Ok(Admission::Discarded),
            Err(Reason::TooLarge)
        ]
    );
}

#[test]
fn max_bytes_beside_caller_runs_is_refused_by_name_unless_tasks_are_closures() {
    let config = config("workers = 1\ncapacity = 8\nmax_bytes = 10\npolicy = 'caller_runs'");
    let error = config.builder_with_inline(drop::<u32>).unwrap_err();
    assert_eq!(error.setting(), "max_bytes");
    let error = config.builder_with_weigh(weigh).unwrap_err();
    assert_eq!(error.setting(), "policy");
    assert!(error.to_string().contains("max_bytes"), "{error}");

    let builder = config.builder_with_weigh(|_| 6).unwrap();
    let pool = builder.driver(&ringpool::Driver::new()).build().unwrap();
    let outcomes = [(); 3].map(|()| pool.execute(|| ()).unwrap());
    assert_eq!(outcomes[1..], [Admission::Accepted, Admission::RanInCaller]);
}
