//! The command's flags, the words that they take, and the keys of its JSON.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::assert_kept;

const PLAN: &str = "plan --rate 400 --service 200ms --wait 100ms --slowdown 300ms --timeout 10s \
    --task-memory 1KiB --memory-limit 1GiB --recover 5s --max-workers 500 --compute 10ms --cpus 4 \
    --name api";
const REPLAY: &str = "replay numbers.csv --time-column at --time-unit ms --decimal point \
    --service-column cost --service-scale 1ms --speed 10 --max-loss 50% --max-p99 1s \
    --workers 1,2 --capacity 8,16 --policy abort,block,caller-runs,discard,discard-oldest \
    --report page.html --hdr-logs logs";
const SWEEP: &str = "sweep --service 10ms --service-spread constant --gap-spread exponential \
    --from 100 --tasks 100 --max-loss 1% --max-p99 50ms --speed 100 --seed 7 --workers 2 \
    --capacity 4 --policy abort --report page.html --hdr-logs logs";

/// Runs the command with `--json`, and expects this exit code.
#[track_caller]
fn answer(arguments: &str, code: i32) -> Value {
    let directory = tempfile::tempdir().unwrap();
    for (name, contents) in [
        ("numbers.csv", "at,cost\n0,1\n1,1\n2,1\n"),
        ("one.csv", "timestamp\n0\n"),
        ("dates.csv", "timestamp\n01/03/2024 10:00:00\n"),
        ("pool.toml", "capacity = 4\n"),
    ] {
        fs::write(directory.path().join(name), contents).unwrap();
    }
    // `~` stands for a space within an argument.
    let words = arguments.split_whitespace().map(|it| it.replace('~', " "));
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringpool"));
    let command = command.args(words).arg("--json").current_dir(&directory);
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{arguments}: {errors}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Adds the path and type of each value within `value`, as in `replay.runs[].lost number`.
fn add_keys(path: &str, value: &Value, keys: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                add_keys(&format!("{path}.{key}"), field, keys);
            }
            return;
        }
        Value::Array(items) => {
            for item in items {
                add_keys(&format!("{path}[]"), item, keys);
            }
            return;
        }
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    keys.insert(format!("{path} {kind}"));
}

#[test]
fn released_flags_give_the_released_keys() {
    let mut present = BTreeSet::new();
    for (name, arguments, code) in [
        ("plan", PLAN, 0),
        ("replay", REPLAY, 0),
        ("sweep", SWEEP, 0),
        ("failure", "replay absent.csv --service 1ms --capacity 1", 2),
    ] {
        add_keys(name, &answer(arguments, code), &mut present);
    }
    assert_kept(include_str!("json.txt"), &present);
}

#[test]
fn the_other_released_flags_and_words_are_taken() {
    let pool = "--service 1ms --config pool.toml --core 1 --max 2";
    for trace in [
        "one.csv --time-unit ns",
        "one.csv --time-unit us",
        "one.csv --time-unit s",
        "one.csv --time-unit days",
        "one.csv --decimal comma",
        "dates.csv --time-format %d/%m/%Y~%H:%M:%S",
    ] {
        assert_eq!(answer(&format!("replay {trace} {pool}"), 0)["arrivals"], 1);
    }
    let spreads = "--service-spread exponential --gap-spread constant";
    let sweep = answer(&format!("sweep --tasks 100 {spreads} {pool}"), 0);
    assert_eq!(sweep["runs"][0]["config"]["max"], 2);
}
