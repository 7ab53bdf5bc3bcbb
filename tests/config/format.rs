use std::time::Duration;

use ringpool::{
    Wait,
    config::{Capacity, Config, PolicyConfig, Shed},
};

use crate::config;

pub(crate) const EVERY_KEY: &str = r#"
    name = "io"
    core = 1
    max = 2
    capacity = "unbounded"
    keep_alive = "1m 30s"
    lazy_start = true
    start_paused = true
    capacity_for = { 0 = 100 }
    rate_limit = { tasks = 100, per = "1s" }
    eager_growth = true
    wait = { spin_then_park = "50us" }
    pin = [0]
    stack_size = 1048576
    max_batch = 8
    tick_every = "250ms"
    record_latency = true
    sample_latency = 64
    after_panic = "stop"
    max_capacity = 1024
    max_bytes = 1_000_000
    priorities = 3
    reserve = { 1 = 8, 2 = 4 }
    max_wait_for = { 0 = "5ms", 2 = "never" }
    delays = true
    deadlines = true
    max_wait = "1.5s"
    shed = { target = "5ms", interval = "100ms" }
    policy = ["abort", "discard_oldest"]
    batch = { size = 9, max_bytes = 99, linger = "1s", retry_for = "never", isolate_after = "1m", pause = "1ms", max_pause = "1s" }
"#;

#[test]
fn only_the_capacity_is_required() {
    assert_eq!(
        config("capacity = 8"),
        Config::new("pool", Capacity::Bounded(8))
    );
}

#[test]
fn values_are_read_as_written() {
    let config = config(EVERY_KEY);
    assert_eq!(config.capacity, Capacity::Unbounded);
    assert_eq!(config.keep_alive, Duration::from_secs(90));
    assert_eq!(config.max_wait, Some(Duration::from_millis(1500)));
    let [target, interval] = [5, 100].map(Duration::from_millis);
    assert_eq!(config.shed, Some(Shed::new(target, interval)));
    assert_eq!(config.wait, Wait::SpinThenPark(Duration::from_micros(50)));
    assert_eq!(
        config.policy,
        [PolicyConfig::Abort, PolicyConfig::DiscardOldest]
    );
}

#[test]
fn a_config_survives_being_written() {
    for time in [
        Duration::ZERO,
        Duration::from_nanos(1_001_001_001),
        Duration::MAX,
    ] {
        let mut original = config(EVERY_KEY);
        original.keep_alive = time;
        assert_eq!(config(&toml::to_string(&original).unwrap()), original);
        let json = serde_json::to_string(&original).unwrap();
        assert_eq!(serde_json::from_str::<Config>(&json).unwrap(), original);
    }
}

#[test]
fn an_error_names_the_key_and_the_value_in_any_format() {
    for (line, key, value) in [
        ("wrokers = 2", "wrokers", "workers"),
        ("workers = -2", "workers", "-2"),
        ("max = 'many'", "max", "many"),
        ("capacity = -1", "capacity", "-1"),
        ("capacity = 'lots'", "capacity", "lots"),
        ("keep_alive = 60", "keep_alive", "60"),
        ("keep_alive = '60'", "keep_alive", "60"),
        ("max_wait = '-1s'", "max_wait", "-1s"),
        ("lazy_start = 'yes'", "lazy_start", "yes"),
        ("pin = [1, -3]", "pin", "-3"),
        ("wait = 'sleep'", "wait", "sleep"),
        ("wait = { spin_then_park = 'soon' }", "wait", "soon"),
        ("shed = { target = '1ms' }", "shed", "interval"),
        (
            "shed = { target = '1ms', interval = '1s', extra = 1 }",
            "shed",
            "extra",
        ),
        ("policy = 'block'", "block", "needs settings"),
        ("policy.block.timeout = 5", "timeout", "5"),
        (
            "policy.block = { timeout = '1s', tries = 2 }",
            "tries",
            "timeout",
        ),
        (
            "policy = { block.timeout = '1s', sample.one_in = 2 }",
            "sample",
            "a list",
        ),
        ("after_panic = 'abort'", "after_panic", "stop"),
        ("after_panic = true", "after_panic", "true"),
        ("max_bytes = '1MB'", "max_bytes", "1MB"),
        ("reserve = 8", "reserve", "priority levels"),
        ("reserve = { high = 8 }", "reserve", "high"),
        ("reserve = { 256 = 8 }", "reserve", "256"),
        ("reserve = { 1 = 8, 01 = 9 }", "reserve", "twice"),
        ("max_wait_for = { 1 = 5 }", "max_wait_for", "5"),
        ("batch = { linger = '1s' }", "batch", "size"),
        ("batch = { size = 1, linger = 200 }", "linger", "200"),
        ("batch = { size = 1, lingre = '1s' }", "lingre", "linger"),
        ("rate_limit = { tasks = 100 }", "rate_limit", "per"),
        ("rate_limit = { tasks = -1, per = '1s' }", "tasks", "-1"),
        ("rate_limit = '100/s'", "rate_limit", "100/s"),
        ("policy = 'dorp'", "policy", "dorp"),
        ("policy = ['abort', 7]", "policy", "7"),
    ] {
        let mut table: toml::Table = line.parse().unwrap();
        table.entry("capacity").or_insert(1.into());
        let from_toml = toml::from_str::<Config>(&table.to_string()).unwrap_err();
        let from_json = serde_json::from_str::<Config>(&serde_json::to_string(&table).unwrap());
        for error in [from_toml.message(), &from_json.unwrap_err().to_string()] {
            assert!(
                error.contains(&format!("`{key}`")) && error.contains(value),
                "{line}: {error}"
            );
        }
    }
}
