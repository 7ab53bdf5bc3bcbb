//! A row in which each trial gives one number.

use std::fmt;

use anyhow::Result;

use crate::contenders::Contender;
use crate::options::Options;
use crate::report::{Report, Unit};
use crate::rounds::{self, Series};
use crate::rows::Row;
use crate::stats::Spread;

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Bound {
    pub fn holds(self, value: f64) -> bool {
        match self {
            Self::AtLeast(limit) => value >= limit,
            Self::AtMost(limit) => value <= limit,
            Self::Under(limit) => value < limit,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(limit) => write!(f, "at least {limit}"),
            Self::AtMost(limit) => write!(f, "at most {limit}"),
            Self::Under(limit) => write!(f, "under {limit}"),
        }
    }
}

/// The first contender is the subject of any target.
pub struct Comparison {
    title: String,
    unit: Unit,
    contenders: Vec<Contender<f64>>,
    stretch: u32,
    baselines: &'static [&'static str],
    bound: Option<Bound>,
}

impl Comparison {
    pub fn new(
        title: impl Into<String>,
        unit: Unit,
        contenders: impl IntoIterator<Item = Contender<f64>>,
    ) -> Self {
        Self {
            title: title.into(),
            unit,
            contenders: contenders.into_iter().collect(),
            stretch: 1,
            baselines: &[],
            bound: None,
        }
    }

    /// Makes each trial this many times as long.
    pub fn stretch(self, stretch: u32) -> Self {
        Self { stretch, ..self }
    }

    /// Takes ratios to the best of the contenders whose names begin with one of these.
    pub fn against(self, baselines: &'static [&'static str]) -> Self {
        Self { baselines, ..self }
    }

    /// Bounds the subject's ratio, or its own figure if there is nothing to compare it against.
    pub fn target(self, bound: Bound) -> Self {
        let bound = Some(bound);
        Self { bound, ..self }
    }

    pub fn row(self, id: impl Into<String>) -> Row {
        Row::new(id, move |options, report| self.run(options, report))
    }

    fn run(&self, options: &Options, report: &mut Report) -> Result<()> {
        report.text(&self.title);
        let all = rounds::run(&self.contenders, options, self.stretch, report)?;
        let baseline = self.baseline(&all);
        let line = |series: &Series<f64>| {
            let mut cells = vec![series.name.to_owned(), self.unit.spread(figure(series))];
            cells.extend(baseline.map(|baseline| Unit::Times.spread(ratio(series, baseline))));
            cells
        };
        let ratio_header = baseline.map(|baseline| format!("Ratio to {}", baseline.name));
        let mut header = vec!["Contender", "Result"];
        header.extend(ratio_header.as_deref());
        report.table(&header, &all.iter().map(line).collect::<Vec<_>>());

        // `--only` may have left out the subject, or the best of its rivals.
        let Some(bound) = self.bound.filter(|_| options.only.is_empty()) else {
            return Ok(());
        };
        let own = figure(&all[0]);
        if let Some(baseline) = baseline {
            let ratio = ratio(&all[0], baseline);
            let measured = format!(
                "{}, {} against {}",
                Unit::Times.spread(ratio),
                self.unit.one(own.median),
                self.unit.one(figure(baseline).median)
            );
            let target = format!("{bound}× {}", baseline.name);
            report.target(target, measured, bound.holds(ratio.median));
        } else {
            let target = format!("{bound}{}", self.unit.symbol());
            report.target(target, self.unit.spread(own), bound.holds(own.median));
        }
        Ok(())
    }

    fn baseline<'a>(&self, all: &'a [Series<f64>]) -> Option<&'a Series<f64>> {
        let cost = |series| match self.unit {
            Unit::MillionsPerSecond => -figure(series).median,
            _ => figure(series).median,
        };
        all.iter()
            .filter(|series| self.baselines.iter().any(|it| series.name.starts_with(it)))
            .min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }
}

fn figure(series: &Series<f64>) -> Spread {
    Spread::of(series.rounds.iter().copied())
}

fn ratio(series: &Series<f64>, baseline: &Series<f64>) -> Spread {
    let pairs = series.rounds.iter().zip(&baseline.rounds);
    Spread::of(pairs.map(|(own, other)| own / other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_baseline_is_the_best_named_rival() {
        let all = [
            ("ours", 9.0),
            ("a, slow", 2.0),
            ("a, fast", 4.0),
            ("b", 1.0),
        ]
        .map(|(name, value)| Series {
            name,
            rounds: vec![value],
        });
        let best = |unit| Comparison::new("", unit, []).against(&["a"]).baseline(&all);
        assert_eq!(best(Unit::MillionsPerSecond).unwrap().name, "a, fast");
        assert_eq!(best(Unit::Nanoseconds).unwrap().name, "a, slow");
    }
}
