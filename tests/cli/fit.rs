use serde_json::{Value, json};

use crate::{
    COLUMNS, Dir, REAL_TRACE,
    replay::{model, random_arrivals},
    trace,
};

fn size(answer: &Value) -> Value {
    json!(["core", "max", "capacity"].map(|key| &answer[key]))
}

/// Tries every size in order, on a queue on paper.
fn smallest(arrivals: &[(u64, u64)], max_loss: f64, max_p99: u64) -> Value {
    let passes = |&(workers, capacity): &(usize, usize)| {
        let mut waits = model(arrivals, workers, capacity, "abort");
        waits.sort_unstable();
        let loss = (arrivals.len() - waits.len()) as f64 / arrivals.len() as f64;
        loss <= max_loss && waits[(waits.len() as f64 * 0.99).ceil() as usize - 1] <= max_p99
    };
    let mut sizes = (1..).flat_map(|workers| (0..60).map(move |capacity| (workers, capacity)));
    let (workers, capacity) = sizes.find(passes).unwrap();
    json!([workers, workers, capacity])
}

#[test]
fn the_answer_is_the_one_that_trying_every_size_gives() {
    for (seed, (service, max_loss, max_p99)) in (1..).zip([
        (5, 0.0, 100),
        (25, 0.0, 0),
        (25, 0.001, 40),
        (25, 0.05, 20),
        (60, 0.01, 150),
        (60, 0.2, 30),
        (110, 0.005, 60),
    ]) {
        let arrivals = random_arrivals(seed, 1000, 10, service);
        // Half a millisecond more keeps the histogram's rounding away from the limit.
        let answer = Dir::with_trace(trace(arrivals.clone())).json(&format!(
            "fit {COLUMNS} --max-loss {max_loss} --max-p99 {max_p99}.5ms"
        ));
        assert_eq!(
            size(&answer),
            smallest(&arrivals, max_loss, max_p99),
            "{seed}"
        );
    }
}

#[test]
fn workers_come_before_capacity() {
    // Twelve at once: with n workers, the last waits for ⌈12 ÷ n⌉ − 1 others.
    let dir = Dir::with_trace(trace([(0, 10); 12]));
    for (limits, workers, capacity) in [
        ("--max-p99 1s", 1, 11),
        ("--max-p99 25ms", 4, 8),
        ("--max-p99 0s", 12, 0),
        ("--max-p99 1s --max-capacity 3", 9, 3),
        ("--max-p99 1s --max-loss 50%", 1, 5),
        ("", 2, 10),
    ] {
        let answer = dir.json(&format!("fit {COLUMNS} {limits}"));
        assert_eq!(
            size(&answer),
            json!([workers, workers, capacity]),
            "{limits}"
        );
    }
}

#[test]
fn the_text_is_a_config_that_passes_a_replay() {
    let options = "trace.csv --service 200ms --max-loss 1% --max-p99 500ms";
    let dir = Dir::with_trace(REAL_TRACE);
    let fitted = dir.run(&format!("fit {options} --name api"));
    let dir = dir.with("pool.toml", fitted.stdout);
    let config = &dir.json(&format!("replay {options} --config pool.toml"))["runs"][0]["config"];
    assert_eq!(config["name"], "api");
    let less = config["capacity"].as_u64().unwrap() - 1;
    let smaller = dir.run(&format!(
        "replay {options} --config pool.toml --capacity {less}"
    ));
    assert_eq!(smaller.code, 1);
}

#[test]
fn a_column_name_cannot_leave_its_comment() {
    let dir = Dir::with_trace("\"time\nstamp\"\n1750000000\n");
    let text = dir.run("fit trace.csv --service 1ms").stdout;
    assert_eq!(
        text.parse::<toml::Table>().unwrap()["max"].as_integer(),
        Some(1)
    );
}

#[test]
fn no_pool_within_the_limits_exits_with_1() {
    let dir = Dir::with_trace(trace([(0, 10); 12]));
    for limits in [
        "--max-p99 5ms --max-workers 11",
        "--max-workers 3 --max-capacity 8",
    ] {
        let fit = format!("fit {COLUMNS} {limits}");
        let ended = dir.run(&format!("{fit} --report page.html"));
        assert_eq!(ended.code, 1);
        assert!(ended.stdout.parse::<toml::Table>().unwrap().is_empty());
        for output in [ended.stdout, ended.stderr, dir.read("page.html")] {
            assert!(output.contains("No pool of up to"), "{output}");
        }
        let answer = serde_json::from_str(&dir.run(&format!("{fit} --json")).stdout).unwrap();
        assert_eq!(size(&answer), json!([null, null, null]));
    }
}

#[test]
fn the_report_plots_loss_and_wait_against_size_and_has_the_warnings() {
    let rows = trace(random_arrivals(1, 200, 10, 25)) + "5,-\n";
    let options = COLUMNS.replace("trace.csv", "-");
    let fit = format!("fit {options} --missing-service 1ms --report page.html");
    let dir = Dir::new().with("stdin", rows);
    assert!(dir.run(&fit).stderr.contains("filled in: 1 of 201"));
    let page = dir.read("page.html");
    for text in [
        "Loss against workers",
        "Wait against workers",
        "Loss against capacity",
        "Wait against capacity",
        "Warning: rows with no service time were filled in",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert!(!page.contains("NaN"));
}
