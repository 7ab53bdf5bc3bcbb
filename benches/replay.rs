//! Times `ringpool replay` and `ringpool fit` on generated traces, from start to exit.
//!
//! `cargo bench --bench replay --features cli`. `docs/sizing.md` has the results.

use std::{fs, process::Command, time::Instant};

use jiff::{SignedDuration, civil::date};

const ROUNDS: usize = 3;
const POOL: &str = "--workers 4 --capacity 16 --report page.html";

/// ISO times in shuffled rows: 100 Poisson arrivals a second, and 1 to 70 ms of service.
fn trace(rows: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut time = date(2025, 1, 2).at(0, 0, 0, 0);
    let row = |_| {
        time += SignedDuration::from_secs_f64(-(1.0 - rng.f64()).ln() / 100.0);
        format!("{time:.6},{}\n", rng.u8(1..=70))
    };
    let mut rows: Vec<_> = (0..rows).map(row).collect();
    rng.shuffle(&mut rows);
    format!("timestamp,ms\n{}", rows.concat())
}

fn main() -> anyhow::Result<()> {
    // `cargo test` runs this too, without the flag.
    let is_bench = std::env::args().any(|argument| argument == "--bench");
    let sizes: &[usize] = if is_bench {
        &[10_000, 100_000, 1_000_000]
    } else {
        &[1_000]
    };
    let dir = tempfile::tempdir()?;
    for &rows in sizes {
        fs::write(dir.path().join("trace.csv"), trace(rows))?;
        for (command, options) in [
            ("replay", format!("--service-scale 1ms {POOL}")),
            (
                "replay",
                "--service-scale 100ms --workers 400 --capacity 16".to_owned(),
            ),
            ("fit", "--service-scale 1ms".to_owned()),
        ] {
            let mut times = Vec::new();
            for _ in 0..ROUNDS {
                let start = Instant::now();
                let output = Command::new(env!("CARGO_BIN_EXE_ringpool"))
                    .args([command, "trace.csv", "--service-column", "ms"])
                    .args(options.split(' '))
                    .current_dir(&dir)
                    .output()?;
                times.push(start.elapsed());
                let errors = String::from_utf8_lossy(&output.stderr);
                anyhow::ensure!(output.status.success(), "{command}: {errors}");
            }
            times.sort();
            println!(
                "{rows:>9} rows  {:>9.2?}  {command} {options}",
                times[ROUNDS / 2]
            );
        }
    }
    Ok(())
}
