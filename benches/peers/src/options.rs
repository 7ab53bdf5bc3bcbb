//! The command line.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use lexopt::prelude::*;

const USAGE: &str = "\
Usage: peers [OPTIONS] [FILTER]...

Runs the rows whose names contain a FILTER, or every row. A name is GROUP/ROW.

  --list        Print the names of the rows
  --rounds N    Trials of each contender; slow rows use a half or a third [default: 21]
  --millis N    Length of a trial; slow rows use a multiple [default: 20]
  --patience N  Seconds a row may spend repeating trials that lost time to a hypervisor [default: 3]
  --only NAME   Run just this contender, for instance under a profiler; repeatable
  --out DIR     Where plots and HdrHistogram logs go [default: target/report in this crate]
  --smoke       One round of 1 ms: checks that everything runs

The producer gets the first CPU that the process may use, and the worker the second. Choose them
with taskset if those two share a core.";

pub struct Options {
    pub filters: Vec<String>,
    pub list: bool,
    pub rounds: usize,
    pub span: Duration,
    pub patience: Duration,
    pub only: Vec<String>,
    pub out: PathBuf,
    pub smoke: bool,
}

impl Options {
    pub fn from_env() -> Result<Self> {
        let mut options = Self {
            filters: Vec::new(),
            list: false,
            rounds: 21,
            span: Duration::from_millis(20),
            patience: Duration::from_secs(3),
            only: Vec::new(),
            out: concat!(env!("CARGO_MANIFEST_DIR"), "/target/report").into(),
            smoke: false,
        };
        let mut parser = lexopt::Parser::from_env();
        while let Some(arg) = parser.next()? {
            match arg {
                Value(filter) => options.filters.push(filter.string()?),
                Long("list") => options.list = true,
                Long("rounds") => options.rounds = parser.value()?.parse::<NonZero<_>>()?.get(),
                Long("millis") => {
                    options.span = Duration::from_millis(parser.value()?.parse::<u16>()?.into());
                }
                Long("patience") => {
                    options.patience = Duration::from_secs(parser.value()?.parse()?)
                }
                Long("only") => options.only.push(parser.value()?.string()?),
                Long("out") => options.out = parser.value()?.into(),
                Long("smoke") => {
                    options.smoke = true;
                    options.rounds = 1;
                    options.patience = Duration::ZERO;
                    options.span = Duration::from_millis(1);
                }
                Short('h') | Long("help") => {
                    println!("{USAGE}");
                    std::process::exit(0);
                }
                _ => return Err(arg.unexpected().into()),
            }
        }
        Ok(options)
    }

    pub fn selects(&self, row: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| row.contains(filter))
    }

    pub fn admits(&self, contender: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == contender)
    }
}
