use serde_json::{Value, json};

use crate::{COLUMNS, Dir, trace};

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
    let run = &dir.json(&format!("replay {COLUMNS} --config pool.toml --speed 50"))["runs"][0];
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
