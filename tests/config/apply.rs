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
    new.keep_alive = std::time::Duration::ZERO;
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
