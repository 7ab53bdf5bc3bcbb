//! Counts the instructions of a submit, by running this program again under callgrind.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Row;
use crate::machine;
use crate::measures::BURST;

/// A row that counts one burst of each of the `contenders` in the row `timed`.
pub fn row(id: &str, timed: &'static str, contenders: Vec<&'static str>) -> Row {
    Row::new(id, move |options, report| {
        let Some(valgrind) = machine::version("valgrind") else {
            report.text("Not measured: valgrind is not installed.");
            return Ok(());
        };
        report.text(&format!(
            "Instructions for one submit of `{timed}`, with the loop around it: the mean of \
             {BURST} under the callgrind of {valgrind}."
        ));
        let line = |name: &&str| {
            let each = count(timed, name)? as f64 / BURST as f64;
            Ok(vec![name.to_string(), format!("{each:.1}")])
        };
        let admitted = contenders.iter().filter(|name| options.admits(name));
        let lines: Vec<_> = admitted.map(line).collect::<Result<_>>()?;
        report.table(&["Contender", "Instructions"], &lines);
        Ok(())
    })
}

fn count(row: &str, contender: &str) -> Result<u64> {
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
        .args(["--fair-sched=yes", "--toggle-collect=*offer_burst*"])
        .arg(env::current_exe()?)
        .args([
            row,
            "--only",
            contender,
            "--rounds=1",
            "--millis=0",
            "--patience=0",
        ])
        .output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{contender} failed under callgrind:\n{log}"
    );
    let total = log.lines().find_map(|line| line.split_once("Collected : "));
    let total = total
        .with_context(|| format!("callgrind gave no total:\n{log}"))?
        .1
        .parse()?;
    ensure!(
        total >= BURST,
        "callgrind counted {total} instructions in `offer_burst`"
    );
    Ok(total)
}
