use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use serde_json::{Value, json};

use crate::{COLUMNS, Dir, REAL_TRACE, assert_close, trace, utf16};

/// A queue on paper: the waits of the tasks that run, in the unit of `arrivals`.
pub(crate) fn model(
    arrivals: &[(u64, u64)],
    workers: usize,
    capacity: usize,
    policy: &str,
) -> Vec<u64> {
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
    let answer = Dir::with_trace(REAL_TRACE)
        .json("replay trace.csv --time-column TIMESTAMP --service 200ms --workers 1 --capacity 16");
    assert_eq!(answer["arrivals"], arrivals.len());
    assert_eq!(answer["runs"][0]["peak_depth"], 16);
    assert_matches_model(&answer["runs"][0], &arrivals, 1e6);
}

pub(crate) fn random_arrivals(seed: u64, rows: usize, gap: u64, service: u64) -> Vec<(u64, u64)> {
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
        "replay {COLUMNS} --workers 1,3 --capacity 0,1,5 --policy abort,discard-oldest,block"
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
    let answer = Dir::with_trace(trace(arrivals.clone()))
        .json(&format!("replay {COLUMNS} --workers 80 --capacity 64"));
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
    let answer = dir.json(&format!("replay {COLUMNS} --workers 1 --capacity 2"));
    let timeline = &answer["runs"][0]["timeline"];
    assert_eq!(timeline["step_ms"], 10.0);
    let at = |key: &str| json!([99, 100, 160, 210].map(|step| &timeline[key][step]));
    assert_eq!(
        (at("depth"), at("lost")),
        (json!([0, 2, 1, 0]), json!([0, 7, 7, 7]))
    );
}

/// The run of a pool with one worker, and these further lines in its config.
fn with_config(rows: impl IntoIterator<Item = (u64, u64)>, lines: &str) -> Value {
    let dir = Dir::with_trace(trace(rows)).with("pool.toml", format!("workers = 1\n{lines}"));
    dir.json(&format!("replay {COLUMNS} --config pool.toml"))["runs"][0].take()
}

#[test]
fn max_wait_runs_in_the_traces_time() {
    // The second task would wait 100 s.
    for (max_wait, expired) in [("99s 999ms", 1), ("100s 1ms", 0)] {
        let config = format!("capacity = 8\nmax_wait = '{max_wait}'");
        let run = with_config([(0, 100_001), (1, 1)], &config);
        assert_eq!(run["stats"]["expired"], expired);
    }
}

#[test]
fn shedding_starts_after_its_interval_in_the_traces_time() {
    // Twice what the worker can serve for an hour, which leaves an hour's backlog.
    let shed = |interval| {
        let config =
            format!("capacity = 9999\nshed = {{ target = '5s', interval = '{interval}' }}");
        with_config((0..3600).map(|i| (i * 1000, 2000)), &config)
    };
    assert_eq!(shed("3h")["lost"], 0);
    let run = shed("10s");
    assert!(
        run["stats"]["shed"].as_u64().unwrap() > 1500,
        "{}",
        run["stats"]
    );
}

#[test]
fn a_breaker_cools_down_in_the_traces_time() {
    // A burst opens it, and the pool is idle again long before the last task.
    let lost = |last| {
        let burst = (0..20).map(|i| (i * 100, 3000));
        let config = "capacity = 0\npolicy.breaker = \
                      { threshold = 0.5, window = '1s', cool_down = '1h', min_submits = 2 }";
        with_config(burst.chain([(last, 1)]), config)["lost"].take()
    };
    assert_eq!([3_500_000, 3_700_000].map(lost), [20, 19]);
}

#[test]
fn spare_workers_retire_by_the_traces_time() {
    // Three tasks make a second worker. The later pair finds it only within its keep-alive.
    for (later, waits) in [(60_050, 1.0), (60_150, 2.0)] {
        let dir = Dir::with_trace(trace([0, 0, 0, later, later].map(|due| (due, 100))));
        let answer = dir.json(&format!("replay {COLUMNS} --core 1 --max 2 --capacity 1"));
        assert_close(&answer["runs"][0]["wait_ms"]["mean"], waits * 100.0 / 5.0);
    }
}

#[test]
fn timers_and_jitter_give_the_same_figures_in_every_run() {
    for lines in [
        "max_wait = '100ms'",
        "shed = { target = '50ms', interval = '500ms' }",
        "policy.retry = { attempts = 3, pause = '20ms', max_pause = '1s' }",
        "policy.retry_later = { attempts = 3, pause = '20ms', max_pause = '1s', capacity = 9 }",
    ] {
        let config = format!("core = 1\nmax = 2\nkeep_alive = '5s'\ncapacity = 16\n{lines}");
        let dir = Dir::with_trace(REAL_TRACE).with("pool.toml", config);
        let replay = "replay trace.csv --service 200ms --config pool.toml";
        let [run, again] = [(); 2].map(|()| dir.json(replay)["runs"][0].take());
        assert_eq!(run, again, "{lines}");
        let [lost, ran] = [&run["lost"], &run["wait_ms"]["count"]].map(|n| n.as_u64().unwrap());
        assert_eq!((lost + ran) as usize, REAL_TRACE.lines().count() - 1);
        assert_ne!(lost, 0, "{lines}");
    }
}

#[test]
fn only_a_run_of_over_ten_years_is_refused() {
    let dir = Dir::with_trace(trace([(0, 1), (365 * 86_400_000, 1)]));
    let answer = dir.json(&format!("replay {COLUMNS} --capacity 1"));
    assert_eq!(answer["runs"][0]["stats"]["completed"], 2);
    dir.fails(
        "replay trace.csv --time-unit ns --service 9999999h --capacity 1",
        2,
        "ten years",
    );
    // Here the few tasks that are kept are the long ones.
    let rows = (0..5000).map(|i| (i, if i < 200 { 365 * 86_400_000 } else { 0 }));
    let replay = format!("replay {COLUMNS} --workers 1 --capacity 200");
    Dir::with_trace(trace(rows)).fails(&replay, 2, "ten years");
}

#[test]
fn settings_of_the_target_machine_change_no_figure() {
    let run = |lines| {
        let mut run = with_config([(0, 10); 3], &format!("capacity = 1\n{lines}"));
        run["config"].take();
        run
    };
    let machine = "stack_size = 1_000_000_000\npin = [999]\nwait = 'spin'\ntick_every = '1ns'";
    assert_eq!(run(machine), run(""));
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    let config = |text: &[u8]| {
        let dir = Dir::with_trace(trace([(0, 1)])).with("pool.toml", text);
        dir.json(&format!("replay {COLUMNS} --config pool.toml"))["runs"][0]["config"].take()
    };
    let clean = "name = 'café'\nworkers = 1\ncapacity = 1_024\n";
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for saved in [marked.into_bytes(), utf16(clean)] {
        assert_eq!(config(&saved), config(clean.as_bytes()));
        assert_eq!(config(&saved)["name"], "café");
    }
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
fn a_config_that_only_has_feeds_needs_a_capacity_to_be_replayed() {
    let dir = Dir::with_trace(trace([(0, 1)])).with("pool.toml", "capacity = 'feeds_only'");
    let replay = format!("replay {COLUMNS} --config pool.toml");
    dir.fails(&replay, 2, "`--capacity`");
    let answer = dir.json(&format!("{replay} --workers 1 --capacity 8"));
    assert_eq!(answer["runs"][0]["stats"]["completed"], 1);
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
        let config = format!("capacity = 0\npolicy.{policy}");
        with_config([(0, 100_000), (0, 100_001)], &config)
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
        assert_eq!(run["wait_ms"]["max"], 200_000.0);
    }
}
