//! Prints Markdown as the rows finish.

use std::env::consts::{ARCH, OS};

use crate::options::Options;
use crate::stats::Spread;
use crate::{clock, machine};

pub struct Report;

impl Report {
    pub fn begin(options: &Options) -> Self {
        let model = machine::cpu_model().unwrap_or_else(|| "Unknown CPU".into());
        let java = machine::version("java").unwrap_or_else(|| "no java, so no JDK rows".into());
        println!("{model}, CPUs {:?}, {ARCH} {OS}; {java}.", machine::cpus());
        println!(
            "Rounds: {}, of {:?} trials; slow rows have fewer and longer ones. A figure is the \
             median over rounds, with the least and greatest in brackets. A ratio is taken within \
             each round. Reading the clock costs {:.0} ns, which hand-offs and round trips exclude.",
            options.rounds,
            options.span,
            clock::cost()
        );
        if machine::cpus().len() <= 2 {
            println!("Scaling past two cores is unmeasured: this run has only two.");
        }
        if options.smoke || cfg!(debug_assertions) {
            println!("This is a smoke run or a debug build: its figures mean nothing.");
        }
        Self
    }

    pub fn row(&self, id: &str) {
        println!("\n### {id}");
    }

    pub fn text(&self, text: &str) {
        println!("\n{text}");
    }

    pub fn table(&self, header: &[&str], lines: &[Vec<String>]) {
        println!("\n| {} |", header.join(" | "));
        println!("|{}", "---|".repeat(header.len()));
        for cells in lines {
            println!("| {} |", cells.join(" | "));
        }
    }

    /// Warns against the figures of the present row.
    pub fn disturbed(&self, cause: &str) {
        self.text(&format!("**Disturbed**: {cause}. Run this row again."));
    }
}

#[derive(Clone, Copy)]
pub enum Unit {
    MillionsPerSecond,
    Nanoseconds,
    Percent,
    Times,
}

impl Unit {
    fn symbol(self) -> &'static str {
        match self {
            Self::MillionsPerSecond => " M/s",
            Self::Nanoseconds => " ns",
            Self::Percent => "%",
            Self::Times => "×",
        }
    }

    pub fn one(self, value: f64) -> String {
        let (scale, symbol) = match self {
            Self::Nanoseconds if value >= 1e6 => (1e6, " ms"),
            Self::Nanoseconds if value >= 1e3 => (1e3, " µs"),
            _ => (1.0, self.symbol()),
        };
        let value = value / scale;
        let decimals = match value {
            99.95.. => 0,
            9.995.. => 1,
            0.9995.. => 2,
            _ => 3,
        };
        format!("{value:.decimals$}{symbol}")
    }

    pub fn spread(self, spread: Spread) -> String {
        self.within(spread.median, spread)
    }

    /// A figure with the range of `spread`, whose unit is left out where it is the figure's.
    pub fn within(self, figure: f64, spread: Spread) -> String {
        let [figure, min, max] = [figure, spread.min, spread.max].map(|it| self.one(it));
        let symbol = figure.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        match (min.strip_suffix(symbol), max.strip_suffix(symbol)) {
            (Some(min), Some(max)) => format!("{figure} ({min}–{max})"),
            _ => format!("{figure} ({min}–{max})"),
        }
    }
}
