//! Sizing a pool that has a rate limit.

use crate::{COLUMNS, Dir, assert_close, trace};

/// Thirty tasks of 1 ms, one every 2 ms.
fn burst() -> Dir {
    Dir::with_trace(trace((0..30).map(|n| (2 * n, 1))))
}

#[test]
fn replay_compares_limits() {
    let pool = "--workers 1 --capacity 100 --rate-limit 10/s,15/200ms,30/min";
    let answer = burst().json(&format!("replay {COLUMNS} {pool}"));
    assert_eq!(
        answer["runs"][0]["name"],
        "1 worker, capacity 100, 10 per 1s, abort"
    );
    // The first task of the last group came 40 or 30 ms after the first of all.
    for (run, longest) in [1960.0, 170.0, 0.0].into_iter().enumerate() {
        assert_eq!(answer["runs"][run]["stats"]["completed"], 30);
        assert_close(&answer["runs"][run]["wait_ms"]["max"], longest);
    }
}

#[test]
fn fit_finds_the_queue_behind_a_limit_and_keeps_the_limit_in_its_config() {
    let dir = burst();
    let fit = format!("fit {COLUMNS} --rate-limit 10/s --max-loss 0");
    let answer = dir.json(&format!("{fit} --max-p99 2s"));
    assert_eq!(
        (&answer["max"], &answer["capacity"]),
        (&1.into(), &20.into())
    );

    let config = dir.run(&format!("{fit} --max-p99 2s")).stdout;
    let dir = dir.with("pool.toml", format!("start_paused = true\n{config}"));
    let replayed = dir.json(&format!("replay {COLUMNS} --config pool.toml"));
    assert_eq!(replayed["runs"][0]["wait_ms"], answer["runs"][0]["wait_ms"]);

    let too_tight = dir.run(&format!("{fit} --max-p99 1s --max-workers 8"));
    assert_eq!(too_tight.code, 1, "{}", too_tight.stderr);
}

#[test]
fn a_sweeps_knee_is_at_the_limit_and_not_at_the_workers() {
    let pool = "--workers 4 --capacity 1000 --rate-limit 5/100ms";
    let answer = Dir::new().json(&format!(
        "sweep --service 1ms --gap-spread constant --tasks 200 {pool}"
    ));
    assert_close(&answer["ceiling"], 50.0);
    let knee = answer["knee"].as_f64().unwrap();
    assert!((48.0..=50.1).contains(&knee), "{knee}");
}

#[test]
fn a_limit_that_is_malformed_or_endless_is_refused() {
    let dir = burst();
    let replay =
        |limit| format!("replay {COLUMNS} --workers 1 --capacity 100 --rate-limit {limit}");
    for limit in ["100", "0/s", "5/0s", "1.5/s", "5/soon", "5/", "/s"] {
        dir.fails(&replay(limit), 2, "such as 100/s");
    }
    dir.fails(&replay("1/90000h"), 2, "ten years");
}
