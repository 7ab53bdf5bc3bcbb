//! The `ringpool` command: sizes a pool by arithmetic, by replaying a trace, or by raising the load.
//! It also looks into the store of a spill.

mod answer;
mod failure;
mod fit;
mod goals;
mod plan;
mod pools;
mod replay;
mod report;
mod run;
mod spill;
mod sweep;
mod trace;
mod units;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use serde_json::json;

use answer::Answer;
use failure::Failure;

const EXIT_CODES: &str = "Exit codes:
  0  answered
  1  answered, and a limit is not met
  2  bad option, config, trace or store
  4  a result could not be written";

/// Size a worker pool: by arithmetic, by replaying your arrivals, or by raising the load
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
struct Cli {
    /// Print one JSON object instead of text
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Turn a rate and a service time into workers, capacity and a policy
    Plan(plan::Args),
    /// Find the smallest pool that meets limits on loss and wait for the arrivals in a trace
    Fit(fit::Args),
    /// Drive a pool with the arrivals in a trace, and compare policies or configs
    Replay(replay::Args),
    /// Raise the load on a pool until it no longer keeps up
    Sweep(sweep::Args),
    /// Look into the store of a spill, and requeue or remove its dead letters
    Spill(spill::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let answer = match &cli.command {
        Command::Plan(args) => plan::run(args),
        Command::Fit(args) => fit::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Sweep(args) => sweep::run(args),
        Command::Spill(args) => spill::run(args),
    };
    ExitCode::from(
        answer
            .and_then(|answer| show(&answer, cli.json))
            .unwrap_or_else(|failure| {
                // Nothing more can be done about a stream that does not take the error.
                let _ = writeln!(io::stderr(), "error: {failure}");
                if cli.json {
                    let _ = print(&json!({ "error": failure.to_string() }).to_string());
                }
                failure.exit_code()
            }),
    )
}

fn show(answer: &Answer, json: bool) -> Result<u8, Failure> {
    if json {
        print(&spill::harmless_json(&format!("{:#}", answer.json)))?;
    } else {
        print(answer.text.trim_end())?;
    }
    for warning in &answer.warnings {
        let _ = writeln!(io::stderr(), "warning: {warning}");
    }
    for limit in &answer.broken_limits {
        let _ = writeln!(io::stderr(), "{limit}");
    }
    Ok(if answer.broken_limits.is_empty() {
        0
    } else {
        failure::OVER_LIMIT
    })
}

fn print(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::writing("the standard output".as_ref(), &error))
        }
        _ => Ok(()),
    }
}
