use serde_json::{Value, json};

use crate::{COLUMNS, Dir, poisson, trace};

const LOAD: &str = "plan --rate 400 --service 200ms";

#[test]
fn the_reference_results() {
    for (options, capacity, needed, advice) in [
        ("--wait 100ms", 64, 40, "queue"),
        ("--slowdown 500ms", 128, 120, "queue"),
        ("--slowdown 2s --timeout 1s", 32, 720, "reject"),
    ] {
        let plan = Dir::new().json(&format!("{LOAD} {options}"));
        let found = ["core", "capacity", "needed", "advice"].map(|key| &plan[key]);
        assert_eq!(json!(found), json!([80, capacity, needed, advice]));
        assert_eq!(plan["max"], plan["config"]["max"]);
    }
}

#[test]
fn caller_runs_is_advised_only_when_callers_may_block() {
    let policy = |options| Dir::new().json(&format!("{LOAD} {options}"))["config"]["policy"].take();
    assert_eq!(
        ["", "--callers-may-block"].map(policy),
        ["abort", "caller_runs"]
    );
}

#[test]
fn the_text_shows_the_arithmetic() {
    let ended = Dir::new().run(&format!(
        "{LOAD} --slowdown 2s --timeout 1s --compute 20ms --cpus 8"
    ));
    for text in [
        "400/s × 2s − 80 workers = 720 slots",
        "reject rather than queue",
        "8 CPUs × (1 + 180ms wait ÷ 20ms compute) = 80, capacity 160, max 320",
    ] {
        assert!(ended.stdout.contains(text), "{}", ended.stdout);
    }
}

#[test]
fn the_printed_config_rides_out_the_hiccup_it_was_planned_for() {
    let config = Dir::new()
        .run(&format!("{LOAD} --wait 100ms --timeout 1s"))
        .stdout;
    // 400 a second, but those of one 100 ms stretch all come at its end.
    let due = |i: u64| {
        if (400..440).contains(&i) {
            1100
        } else {
            i * 5 / 2
        }
    };
    let dir = Dir::with_trace(trace((0..1600).map(|i| (due(i), 200)))).with("pool.toml", config);
    let run = &dir.json(&format!("replay {COLUMNS} --config pool.toml"))["runs"][0];
    assert_eq!(run["stats"]["completed"], 1600);
    assert!(run["wait_ms"]["max"].as_f64().unwrap() <= 100.0, "{run}");
}

#[test]
fn a_limit_that_cannot_be_met_exits_with_1() {
    for options in ["--max-workers 80", "--task-memory 1MiB --memory-limit 10MB"] {
        let ended = Dir::new().run(&format!("{LOAD} {options}"));
        assert_eq!(ended.code, 1);
        assert!(ended.stdout.contains("OVER"), "{}", ended.stdout);
    }
}

#[test]
fn bad_options_exit_with_2() {
    let dir = Dir::new();
    dir.fails("plan --rate 400 --service 200", 2, "'200' for '--service");
    dir.fails("plan --rate nan --service 1s", 2, "above 0");
    dir.fails(&format!("{LOAD} --task-memory 3lb"), 2, "give a size");
    let ended = dir.run("plan --rate 1e9 --service 1s --json");
    let error: Value = serde_json::from_str(&ended.stdout).unwrap();
    assert_eq!(ended.code, 2);
    assert!(error["error"].as_str().unwrap().contains("at most 4096"));
}

#[test]
fn too_few_cpus_exit_with_1() {
    let ended = Dir::new().run(&format!("{LOAD} --compute 20ms --cpus 7 --json"));
    let plan: Value = serde_json::from_str(&ended.stdout).unwrap();
    let cpus = json!({ "value": 8.0, "limit": 7.0, "holds": false });
    assert_eq!((ended.code, &plan["limits"]["cpus"]), (1, &cpus));
}

#[test]
fn every_plan_passes_a_replay_of_random_arrivals() {
    const TASKS: usize = 20_000;
    for (seed, (rate, service, options, limit)) in (1..).zip([
        (0.5, 0.1, "", 0.001),
        (5.0, 0.15, "", 0.001),
        (100.0, 0.02, "", 0.001),
        (100.0, 0.02, "--max-loss 2%", 0.02),
        (100.0, 0.02, "--max-workers 4", 0.001),
        (100.0, 0.02, "--wait 0s", 0.001),
        (1000.0, 0.01, "--wait 2ms", 0.001),
        (20_000.0, 0.0001, "--wait 1ms", 0.001),
        (400.0, 0.2, "--slowdown 2s --timeout 1s", 0.001),
    ]) {
        let plan = format!("plan --rate {rate} --service {service}s {options}");
        let mut rng = fastrand::Rng::with_seed(100 + seed);
        let row = |due| format!("{due:.9},{:.9}\n", -(1.0 - rng.f64()).ln());
        let rows: String = poisson(seed, rate, TASKS).map(row).collect();
        let dir = Dir::with_trace(format!("timestamp,factor\n{rows}"))
            .with("pool.toml", Dir::new().run(&plan).stdout);
        for times in ["--service", "--service-column factor --service-scale"] {
            let answer = dir.json(&format!(
                "replay trace.csv --time-unit s {times} {service}s --config pool.toml --policy abort"
            ));
            let loss = answer["runs"][0]["loss"].as_f64().unwrap();
            assert!(loss <= limit, "{plan}, {times}: {loss}");
        }
    }
}
