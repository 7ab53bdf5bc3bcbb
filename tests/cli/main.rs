//! The `ringpool` command, run as a user runs it.

mod doubts;
mod fit;
mod formats;
mod manual;
mod plan;
mod replay;
mod report;
mod spill;
mod sweep;
mod throttle;
mod times;
mod tools;
mod traces;

use std::{
    fs::{self, File},
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

const REAL_TRACE: &str = include_str!("../../examples/data/azure-llm-code-2023.csv");

/// A directory to run the command in.
struct Dir(TempDir);

struct Ended {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Dir {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with_trace(trace: impl AsRef<[u8]>) -> Self {
        Self::new().with("trace.csv", trace)
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Arguments are split at spaces; `~` stands for a space within one. A file called `stdin`
    /// is the standard input.
    fn run(&self, arguments: &str) -> Ended {
        let stdin = File::open(self.0.path().join("stdin")).map_or(Stdio::null(), Stdio::from);
        let output = Command::new(env!("CARGO_BIN_EXE_ringpool"))
            .args(
                arguments
                    .split_whitespace()
                    .map(|word| word.replace('~', " ")),
            )
            .current_dir(&self.0)
            .stdin(stdin)
            .output()
            .unwrap();
        Ended {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        let ended = self.run(&format!("{arguments} --json"));
        assert_eq!(ended.code, 0, "{arguments}: {}", ended.stderr);
        serde_json::from_str(&ended.stdout).unwrap()
    }

    /// Asserts the exit code, that no figure is printed, and that the error has `text`.
    #[track_caller]
    fn fails(&self, arguments: &str, code: i32, text: &str) {
        let ended = self.run(arguments);
        assert_eq!((ended.code, &*ended.stdout), (code, ""), "{}", ended.stderr);
        assert!(
            ended.stderr.contains(text),
            "{text:?} is not in: {}",
            ended.stderr
        );
    }
}

/// A trace of (due, service) in milliseconds. [`COLUMNS`] reads it.
fn trace(rows: impl IntoIterator<Item = (u64, u64)>) -> String {
    let row = |(due, service)| format!("{due},{service}\n");
    "timestamp,ms\n".to_owned() + &rows.into_iter().map(row).collect::<String>()
}

const COLUMNS: &str =
    "trace.csv --time-unit ms --no-spread --service-column ms --service-scale 1ms";

/// Within the three digits of a histogram.
#[track_caller]
fn assert_close(value: &Value, expected: f64) {
    let value = value.as_f64().unwrap();
    assert!(
        (value - expected).abs() <= expected * 1e-3,
        "{value} is not {expected}"
    );
}

/// Poisson arrivals at `rate`, as seconds from the start.
fn poisson(seed: u64, rate: f64, count: usize) -> impl Iterator<Item = f64> {
    let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), 0.0);
    (0..count).map(move |_| {
        now -= (1.0 - rng.f64()).ln() / rate;
        now
    })
}

const POOL: &str = "--workers 1 --capacity 4";

/// A replay of one file. The name `stdin` is the standard input.
#[track_caller]
fn read(name: &str, contents: impl AsRef<[u8]>, options: &str) -> Value {
    let dir = Dir::new().with(name, contents);
    let name = if name == "stdin" { "-" } else { name };
    dir.json(&format!("replay {name} {options} {POOL}"))
}

#[track_caller]
fn refused(name: &str, contents: impl AsRef<[u8]>, options: &str, text: &str) {
    let dir = Dir::new().with(name, contents);
    let name = if name == "stdin" { "-" } else { name };
    dir.fails(&format!("replay {name} {options} {POOL}"), 2, text);
}

/// The arrivals, their span and their mean service time.
fn figures(answer: &Value) -> Value {
    json!(["arrivals", "span_ms", "mean_service_ms"].map(|key| &answer[key]))
}

/// As Windows saves "Unicode" text.
fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
