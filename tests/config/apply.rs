use std::time::Duration;

use ringpool::{Remote, config::Config};

use crate::config;

const CURRENT: &str = "core = 1\nmax = 2\ncapacity = 8";

#[test]
fn sizes_change_on_a_live_pool() {
    let current = config(CURRENT);
    let pool = current.builder().unwrap().build().unwrap();
    config("workers = 3\ncapacity = 8")
        .apply(&pool.remote(), &current)
        .unwrap();
    let stats = pool.stats();
    assert_eq!((stats.core, stats.max, stats.workers), (3, 3, 3));
}

#[test]
fn a_new_keep_alive_reaches_idle_workers() {
    let current = config("core = 0\nmax = 1\ncapacity = 8\nkeep_alive = '10h'");
    let pool = current.builder().unwrap().build().unwrap();
    pool.spawn(|| ()).unwrap().join().unwrap();
    assert_eq!(pool.stats().workers, 1);
    let mut new = current.clone();
    new.keep_alive = Duration::ZERO;
    new.apply(&pool.remote(), &current).unwrap();
    crate::common::wait_until("the worker retires", || pool.stats().workers == 0);
}

#[test]
fn a_config_that_cannot_apply_changes_nothing() {
    let current = config(CURRENT);
    let pool = current.builder().unwrap().build().unwrap();
    for (text, key) in [
        ("workers = 3\ncapacity = 9", "capacity"),
        ("workers = 3\ncapacity = 8\npolicy = 'discard'", "policy"),
        ("workers = 3\ncapacity = 8\nwait = 'park'", "wait"),
        ("workers = 3\ncapacity = 8\npin = [0]", "pin"),
        ("workers = 3\ncapacity = 8\nmax = 4", "workers"),
        ("workers = 0\ncapacity = 8", "workers"),
        ("core = 4\nmax = 3\ncapacity = 8", "max"),
    ] {
        assert_eq!(
            config(text)
                .apply(&pool.remote(), &current)
                .unwrap_err()
                .setting(),
            key
        );
        assert_eq!((pool.stats().core, pool.stats().max), (1, 2));
    }
}

#[test]
fn another_pools_config_is_refused() {
    let pool = config(CURRENT).builder().unwrap().build().unwrap();
    for (text, key) in [
        ("name = 'other'\ncapacity = 8", "name"),
        ("capacity = 9", "capacity"),
    ] {
        let other = config(text);
        assert_eq!(
            other.apply(&pool.remote(), &other).unwrap_err().setting(),
            key
        );
    }
}

const LIVE: &str = "max_capacity = 16\npriorities = 2\nreserve = { 1 = 2 }\n";

fn live(text: &str) -> Config {
    config(&format!("{LIVE}{text}"))
}

fn limits(pool: &Remote) -> (usize, Option<usize>, Option<Duration>) {
    let stats = pool.stats();
    (stats.max, stats.capacity, stats.max_wait)
}

#[test]
fn capacity_and_max_wait_change_live_and_a_removed_max_wait_is_no_limit() {
    let mut current = live("workers = 1\ncapacity = 4\nmax_wait = '1h'");
    let pool = current.builder().unwrap().build().unwrap();
    pool.pause();
    let minute = Duration::from_secs(60);
    for (text, capacity, max_wait) in [
        ("capacity = 16\nmax_wait = '1m'", 16, minute),
        ("capacity = 3", 3, Duration::MAX),
        ("capacity = 3\nmax_wait = '1m'", 3, minute),
    ] {
        let new = live(&format!("workers = 1\n{text}"));
        new.apply(&pool.remote(), &current).unwrap();
        current = new;
        assert_eq!(limits(&pool.remote()), (1, Some(capacity), Some(max_wait)));
        while pool.execute(|| ()).is_ok() {}
        // All but the reserve fill at the first step, and lowering the capacity drops none.
        assert_eq!(pool.stats().queued, 14, "{text}");
    }
}

#[test]
fn one_bad_limit_keeps_every_other_from_changing() {
    let current = live("workers = 1\ncapacity = 4\nmax_wait = '1h'");
    let pool = current.builder().unwrap().build().unwrap();
    let before = limits(&pool.remote());
    for (text, key, cause) in [
        (
            "workers = 2\ncapacity = 17",
            "capacity",
            "`max_capacity`, 16",
        ),
        ("workers = 2\ncapacity = 2", "capacity", "`reserve`"),
        (
            "workers = 2\ncapacity = 'unbounded'",
            "capacity",
            "`max_capacity`",
        ),
        ("core = 3\nmax = 2\ncapacity = 8", "max", "`core`"),
        (
            "capacity = 8\nmax_wait_for = { 0 = '1s' }",
            "max_wait_for",
            "new pool",
        ),
    ] {
        let new = live(&format!("max_wait = '1s'\n{text}"));
        let error = new.apply(&pool.remote(), &current).unwrap_err();
        assert_eq!(error.setting(), key);
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(limits(&pool.remote()), before, "{text}");
        assert_eq!(pool.stats().largest_workers, 1, "{text}");
    }
}

#[test]
fn a_limit_that_the_pool_was_built_without_is_refused_by_name() {
    let current = config(CURRENT);
    let pool = current.builder().unwrap().build().unwrap();
    for (text, key, needs) in [
        ("capacity = 4", "capacity", "`max_capacity`"),
        ("capacity = 8\nmax_capacity = 9", "max_capacity", "new pool"),
        (
            "capacity = 8\nmax_wait = '1s'",
            "max_wait",
            "built with a `max_wait`",
        ),
    ] {
        let new = config(&format!("workers = 3\n{text}"));
        let error = new.apply(&pool.remote(), &current).unwrap_err();
        assert_eq!(error.setting(), key);
        assert!(error.to_string().contains(needs), "{error}");
        assert_eq!(limits(&pool.remote()), (2, Some(8), None));
    }
}

#[test]
fn limits_that_the_program_added_to_the_builder_hold() {
    let (current, hour) = (config(CURRENT), Duration::from_secs(3600));
    let builder = current.builder().unwrap().max_capacity(16).max_wait(hour);
    let pool = builder.priorities(2).reserve(1, 4).build().unwrap();
    let apply = |text| config(text).apply(&pool.remote(), &current);
    assert_eq!(
        apply("workers = 3\ncapacity = 4").unwrap_err().setting(),
        "capacity"
    );
    assert_eq!(limits(&pool.remote()), (2, Some(8), Some(hour)));
    apply("workers = 3\ncapacity = 5").unwrap();
    assert_eq!(limits(&pool.remote()), (3, Some(5), Some(hour)));
}

#[test]
fn an_unchanged_max_wait_leaves_the_programs_own_alone() {
    let (current, hour) = (
        live("capacity = 4\nmax_wait = '1s'"),
        Duration::from_secs(3600),
    );
    let pool = current.builder().unwrap().max_wait(hour).build().unwrap();
    let new = live("capacity = 8\nmax_wait = '1s'");
    new.apply(&pool.remote(), &current).unwrap();
    let stats = pool.stats();
    assert_eq!((stats.capacity, stats.max_wait), (Some(8), Some(hour)));
}

#[test]
fn a_pool_that_cannot_be_resized_still_takes_new_limits() {
    let current = live("workers = 1\ncapacity = 4");
    let pool = current
        .builder()
        .unwrap()
        .build_with_handler(drop::<u32>)
        .unwrap();
    let apply = |text| live(text).apply(&pool.remote(), &current);
    assert_eq!(
        apply("workers = 2\ncapacity = 8").unwrap_err().setting(),
        "workers"
    );
    assert_eq!(pool.stats().capacity, Some(4));
    apply("workers = 1\ncapacity = 8").unwrap();
    assert_eq!(pool.stats().capacity, Some(8));
}

#[test]
fn a_rate_limit_that_cannot_apply_changes_nothing() {
    let limit = |tasks| format!("rate_limit = {{ tasks = {tasks}, per = '1s' }}");
    for (before, after, cause) in [
        (String::new(), limit(5), "built with"),
        (limit(5), String::new(), "raise it"),
        (limit(5), limit(0), "at least 1"),
    ] {
        let current = config(&format!("{CURRENT}\n{before}"));
        let pool = current.builder().unwrap().build().unwrap();
        let limit = pool.stats().rate_limit;
        let new = config(&format!("workers = 3\ncapacity = 8\n{after}"));
        let error = new.apply(&pool, &current).unwrap_err();
        assert_eq!(error.setting(), "rate_limit");
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!((pool.stats().max, pool.stats().rate_limit), (2, limit));
    }
}

#[test]
fn a_conflating_pool_keeps_its_one_worker_if_the_file_names_no_size() {
    let config = config("capacity = 8");
    let builder = config.builder().unwrap().conflate(4, |_: &u32| Some(0));
    let pool = builder.build_with(|_| drop).unwrap();
    config.apply(&pool, &config).unwrap();
    assert_eq!(pool.stats().max, 1);
}
