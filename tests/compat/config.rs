//! The keys and words of a config file.

use ringpool::config::Config;
use toml::Table;

/// No value is a default, which would be left out when the config is written.
const EVERY_KEY: &str = r#"
    name = "api"
    workers = 3
    core = 2
    max = 8
    capacity = 64
    keep_alive = "30s"
    lazy_start = true
    eager_growth = true
    wait = { spin_then_park = "7ms" }
    pin = [0, 1]
    stack_size = 65536
    max_batch = 16
    tick_every = "1s"
    record_latency = true
    priorities = 3
    delays = true
    deadlines = true
    max_wait = "2s"
    shed = { target = "5ms", interval = "100ms" }
    policy = [
        { breaker = { threshold = 0.5, window = "1s", cool_down = "5s", min_submits = 9, probes = 2 } },
        { block = { timeout = "250ms" } },
        { retry = { attempts = 3, pause = "1ms", max_pause = "20ms" } },
        { retry_later = { attempts = 4, pause = "2ms", max_pause = "30ms", capacity = 100 } },
        { sample = { one_in = 10 } },
        "abort",
        "caller_runs",
        "discard",
        "discard_oldest",
    ]
"#;

#[test]
fn released_keys_are_read_and_written_back() {
    for file in [
        EVERY_KEY,
        "capacity = 'unbounded'",
        "capacity = 1\npolicy = 'discard'",
        "capacity = 1\npolicy = { retry = { attempts = 1, pause = '1ms' } }",
        "capacity = 1\nwait = 'spin'",
        "capacity = 1\nwait = 'yield'",
        "capacity = 1\nwait = 'park'",
    ] {
        let config: Config = toml::from_str(file).unwrap();
        let written = Table::try_from(&config).unwrap();
        for (key, value) in file.parse::<Table>().unwrap() {
            assert_eq!(written.get(&key), Some(&value), "{key}");
        }
    }
}
