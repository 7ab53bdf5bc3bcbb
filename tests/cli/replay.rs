use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use serde_json::{Value, json};

use crate::{COLUMNS, Dir, REAL_TRACE, assert_close, trace};

/// A queue on paper: the waits of the tasks that run, in the unit of `arrivals`.
fn model(arrivals: &[(u64, u64)], workers: usize, capacity: usize, policy: &str) -> Vec<u64> {
    let mut free: BinaryHeap<_> = (0..workers).map(|_| Reverse(0)).collect();
    let mut queue = VecDeque::new();
    let mut waits = Vec::new();
    let mut serve = |queue: &mut VecDeque<(u64, u64)>, now: u64| {
        while free.peek().unwrap().0 <= now {
            let Some((due, service)) = queue.pop_front() else {
                break;
            };
            let start = free.pop().unwrap().0.max(due);
            free.push(Reverse(start + service));
            waits.push(start - due);
        }
    };
    for &(due, service) in arrivals {
        serve(&mut queue, due);
        queue.push_back((due, service));
        serve(&mut queue, due);
        if queue.len() > capacity {
            match policy {
                "discard_oldest" => queue.pop_front(),
                // Waiting for room moves the queue into the caller, and keeps its order.
                "block" => None,
                _ => queue.pop_back(),
            };
        }
    }
    serve(&mut queue, u64::MAX);
    waits
}

#[track_caller]
fn assert_matches_model(run: &Value, arrivals: &[(u64, u64)], units_in_a_ms: f64) {
    let config = &run["config"];
    let size = |key: &str| config[key].as_u64().unwrap() as usize;
    let policy = config["policy"].as_str().unwrap_or("block");
    let mut waits = model(arrivals, size("workers"), size("capacity"), policy);
    waits.sort_unstable();
    assert_eq!(run["stats"]["submitted"], arrivals.len(), "{config}");
    assert_eq!(run["stats"]["completed"], waits.len(), "{config}");
    assert_eq!(run["lost"], arrivals.len() - waits.len(), "{config}");
    let mean = waits.iter().sum::<u64>() as f64 / waits.len() as f64;
    let p99 = waits[(waits.len() as f64 * 0.99).ceil() as usize - 1];
    assert_close(&run["wait_ms"]["mean"], mean / units_in_a_ms);
    assert_close(&run["wait_ms"]["p99"], p99 as f64 / units_in_a_ms);
}

#[test]
fn the_real_trace_gives_the_figures_of_a_queue_on_paper() {
    let time = |line: &str| line[..27].parse::<jiff::civil::DateTime>().unwrap();
    let times: Vec<_> = REAL_TRACE.lines().skip(1).map(time).collect();
    let since = |time: &jiff::civil::DateTime| time.duration_since(times[0]).as_nanos() as u64;
    let arrivals: Vec<_> = times
        .iter()
        .map(|time| (since(time), 200_000_000))
        .collect();
    let answer = Dir::with_trace(REAL_TRACE).json(
        "replay trace.csv --time-column TIMESTAMP --service 200ms --speed 1000 --workers 1 --capacity 16",
    );
    assert_eq!(answer["arrivals"], 8819);
    assert_eq!(answer["runs"][0]["peak_depth"], 16);
    assert_matches_model(&answer["runs"][0], &arrivals, 1e6);
}

fn random_arrivals(seed: u64, rows: usize, gap: u64, service: u64) -> Vec<(u64, u64)> {
    let (mut rng, mut due) = (fastrand::Rng::with_seed(seed), 0);
    let mut arrivals = vec![(0, service)];
    arrivals.resize_with(rows, || {
        due += rng.u64(0..=2 * gap);
        (due, rng.u64(0..=2 * service))
    });
    arrivals.sort_unstable();
    arrivals
}

#[test]
fn every_combination_gives_the_figures_of_a_queue_on_paper() {
    let arrivals = random_arrivals(1, 150, 10, 25);
    let answer = Dir::with_trace(trace(arrivals.clone())).json(&format!(
        "replay {COLUMNS} --speed 500 --workers 1,3 --capacity 0,1,5 --policy abort,discard-oldest,block"
    ));
    let runs = answer["runs"].as_array().unwrap();
    assert_eq!(runs.len(), 18);
    for run in runs {
        assert_matches_model(run, &arrivals, 1.0);
    }
}

#[test]
fn more_workers_than_cpus_give_right_figures() {
    let arrivals: Vec<_> = random_arrivals(2, 2000, 2, 0)
        .iter()
        .map(|&(due, _)| (due, 200))
        .collect();
    let answer = Dir::with_trace(trace(arrivals.clone())).json(&format!(
        "replay {COLUMNS} --speed 10 --workers 80 --capacity 64"
    ));
    assert_ne!(answer["runs"][0]["lost"], 0);
    assert_matches_model(&answer["runs"][0], &arrivals, 1.0);
}

#[test]
fn a_stall_shows_in_every_arrival_that_it_held_up() {
    // One task a millisecond, and one of them takes 100 ms: 99 wait, for 99 ms down to 1 ms.
    let dir = Dir::with_trace(trace((0..500).map(|i| (i, if i == 100 { 100 } else { 0 }))));
    let answer = dir.json(&format!(
        "replay {COLUMNS} --workers 1 --capacity 0,4,128 --policy block"
    ));
    for run in answer["runs"].as_array().unwrap() {
        assert_eq!(run["wait_ms"]["count"], 500);
        for (key, expected) in [("max", 99.0), ("p99", 94.0), ("p90", 49.0), ("mean", 9.9)] {
            assert_close(&run["wait_ms"][key], expected);
        }
    }
}

#[test]
fn a_caller_that_runs_a_task_holds_up_the_arrivals_behind_it() {
    let dir = Dir::with_trace(trace([(0, 50), (10, 100), (20, 5)]));
    let answer = dir.json(&format!(
        "replay {COLUMNS} --workers 1 --capacity 0 --policy caller-runs"
    ));
    let run = &answer["runs"][0];
    assert_eq!(
        (&run["stats"]["ran_in_caller"], &run["lost"]),
        (&json!(1), &json!(0))
    );
    assert_close(&run["wait_ms"]["max"], 90.0);
    assert_close(&run["latency_ms"]["max"], 100.0);
}

#[test]
fn a_pool_grows_by_its_admission_rules() {
    let dir =
        Dir::with_trace(trace([(0, 100); 15])).with("pool.toml", "core = 2\nmax = 4\ncapacity = 8");
    let stats = &dir.json(&format!("replay {COLUMNS} --config pool.toml"))["runs"][0]["stats"];
    let found = ["accepted", "rejected", "largest_workers"].map(|key| &stats[key]);
    assert_eq!(json!(found), json!([12, 3, 4]));
}

#[test]
fn the_timeline_shows_when_the_queue_filled_and_tasks_were_lost() {
    let burst = [(1000, 500); 10];
    let dir = Dir::with_trace(trace([&[(0, 1)], &burst[..], &[(3000, 1)]].concat()));
    let answer = dir.json(&format!(
        "replay {COLUMNS} --speed 100 --workers 1 --capacity 2"
    ));
    let timeline = &answer["runs"][0]["timeline"];
    assert_eq!(timeline["step_ms"], 10.0);
    let at = |key: &str| json!([99, 100, 160, 210].map(|step| &timeline[key][step]));
    assert_eq!(
        (at("depth"), at("lost")),
        (json!([0, 2, 1, 0]), json!([0, 7, 7, 7]))
    );
}

#[test]
fn the_pools_timers_are_compressed_too() {
    // The second task waits 100 s, against a `max_wait` of 50 s.
    let dir = Dir::with_trace(trace([(0, 100_000), (1, 1)]))
        .with("pool.toml", "workers = 1\ncapacity = 8\nmax_wait = '50s'");
    assert_eq!(on_schedule(&dir, 500.0)["stats"]["expired"], 1);
}

/// The run of a pool with timers, slowed down until this machine keeps up with it.
fn on_schedule(dir: &Dir, speed: f64) -> Value {
    for speed in [1.0, 3.0, 10.0, 30.0, 100.0].map(|divisor| speed / divisor) {
        let ended = dir.run(&format!(
            "replay {COLUMNS} --config pool.toml --speed {speed} --json"
        ));
        if ended.code != 3 {
            assert_eq!(ended.code, 0, "{}", ended.stderr);
            return serde_json::from_str::<Value>(&ended.stdout).unwrap()["runs"][0].take();
        }
    }
    panic!("this machine kept up at no speed");
}

#[test]
fn spare_workers_retire_by_the_traces_time() {
    // Three tasks make a second worker. The later pair finds it only within its keep-alive.
    for (later, waits) in [(60_050, 1.0), (60_150, 2.0)] {
        let dir = Dir::with_trace(trace([0, 0, 0, later, later].map(|due| (due, 100))));
        let answer = dir.json(&format!(
            "replay {COLUMNS} --core 1 --max 2 --capacity 1 --speed 1e6"
        ));
        assert_close(&answer["runs"][0]["wait_ms"]["mean"], waits * 100.0 / 5.0);
    }
}

#[test]
fn a_schedule_that_cannot_be_kept_gives_no_figures() {
    let dir = Dir::with_trace(REAL_TRACE).with(
        "pool.toml",
        "workers = 1\ncapacity = 16\nmax_wait = '100ms'",
    );
    let replay = "replay trace.csv --service 200ms --config pool.toml";
    dir.fails(&format!("{replay} --speed 1e9"), 3, "cannot keep up");
    dir.fails(&format!("{replay} --speed 300000"), 3, "`max_wait` lasts");
}

#[test]
fn a_run_past_the_limits_is_refused() {
    let dir = Dir::with_trace(trace([(0, 1), (86_400_000, 1)]));
    dir.fails(
        &format!("replay {COLUMNS} --capacity 1"),
        2,
        "--speed 13 or more",
    );
    dir.fails(
        "replay trace.csv --time-unit ns --service 9999999h --capacity 1",
        2,
        "ten years",
    );
}

#[test]
fn timers_that_no_run_can_keep_are_refused() {
    for (line, text) in [
        ("max_wait = '0s'", "`max_wait` has a time of 0s"),
        ("policy.retry = { attempts = 1, pause = '3h' }", "2 hours"),
    ] {
        Dir::with_trace(trace([(0, 1); 3]))
            .with("pool.toml", format!("workers = 1\ncapacity = 0\n{line}"))
            .fails(&format!("replay {COLUMNS} --config pool.toml"), 2, text);
    }
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn workers_that_cannot_start_give_no_figures() {
    let config = format!(
        "core = 0\nmax = 2\ncapacity = 1\nstack_size = {}",
        1_u64 << 60
    );
    let dir = Dir::with_trace(trace([(0, 1); 3])).with("pool.toml", config);
    for policy in ["abort", "discard", "block"] {
        let replay = format!("replay {COLUMNS} --config pool.toml --policy {policy}");
        dir.fails(&replay, 3, "only 0 of the 2 workers");
    }
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    let config = |text: &str| {
        let dir = Dir::with_trace(trace([(0, 1)])).with("pool.toml", text);
        dir.json(&format!("replay {COLUMNS} --config pool.toml"))["runs"][0]["config"].take()
    };
    let clean = "name = 'café'\nworkers = 1\ncapacity = 1_024\n";
    let saved = config(&format!("\u{feff}{}", clean.replace('\n', "\r\n")));
    assert_eq!(saved, config(clean));
    assert_eq!(saved["name"], "café");
}

#[test]
fn limits_set_the_exit_code() {
    let dir = Dir::with_trace(trace([(0, 10); 4]));
    let code = |limit| {
        dir.run(&format!(
            "replay {COLUMNS} --workers 1 --capacity 2 {limit}"
        ))
        .code
    };
    assert_eq!(["--max-loss 25%", "--max-loss 0.2"].map(code), [0, 1]);
    assert_eq!(["--max-p99 20ms", "--max-p99 19ms"].map(code), [0, 1]);
}

#[test]
fn a_bad_pool_is_named() {
    let dir = Dir::with_trace(trace([(0, 1)])).with("pool.toml", "capacity = 1\nwrokers = 2");
    dir.fails(
        &format!("replay {COLUMNS} --config pool.toml"),
        2,
        "wrokers",
    );
    dir.fails(
        &format!("replay {COLUMNS} --config none.toml"),
        2,
        "none.toml",
    );
    dir.fails(
        &format!("replay {COLUMNS} --capacity 1 --workers 0"),
        2,
        "`workers` (0)",
    );
    dir.fails(
        &format!("replay {COLUMNS} --capacity 1 --policy dorp"),
        2,
        "dorp",
    );
}

#[test]
fn policies_with_timers_run_in_the_traces_time() {
    // The worker is busy for 100 s when the second task arrives.
    let run = |policy| {
        let dir = Dir::with_trace(trace([(0, 100_000), (0, 100_001)])).with(
            "pool.toml",
            format!("workers = 1\ncapacity = 0\npolicy.{policy}"),
        );
        on_schedule(&dir, 1000.0)
    };
    assert_eq!(run("block.timeout = '30s'")["stats"]["rejected"], 1);
    assert_eq!(
        run("retry_later = { attempts = 1, pause = '30s', capacity = 1 }")["lost"],
        1
    );
    for policy in [
        "retry = { attempts = 1, pause = '200s' }",
        "retry_later = { attempts = 1, pause = '200s', capacity = 1 }",
    ] {
        let run = run(policy);
        assert_eq!(run["stats"]["completed"], 2);
        assert!(
            run["wait_ms"]["max"].as_f64().unwrap() >= 199_000.0,
            "{run}"
        );
    }
}
