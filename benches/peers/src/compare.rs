//! A row in which each trial gives one number.

use std::iter::zip;

use anyhow::Result;

use crate::contenders::Contender;
use crate::options::Options;
use crate::report::{Report, Unit};
use crate::rounds::{self, Series};
use crate::rows::Row;
use crate::stats::Spread;

pub struct Comparison {
    title: String,
    unit: Unit,
    contenders: Vec<Contender<f64>>,
    stretch: u32,
    baselines: &'static [&'static str],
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
        }
    }

    /// Makes each trial this many times as long.
    pub fn stretch(self, stretch: u32) -> Self {
        Self { stretch, ..self }
    }

    /// Takes ratios to the best, in each round, of the contenders whose names begin with one of these.
    pub fn against(self, baselines: &'static [&'static str]) -> Self {
        Self { baselines, ..self }
    }

    pub fn row(self, id: impl Into<String>) -> Row {
        Row::new(id, move |options, report| self.run(options, report))
    }

    fn run(&self, options: &Options, report: &Report) -> Result<()> {
        report.text(&self.title);
        let all = rounds::run(&self.contenders, options, self.stretch, report)?;
        // `--only` may have left out some of the baselines.
        let rivals = Vec::from_iter(all.iter().filter(|it| self.is_baseline(it.name)));
        let best = best_in_each_round(&rivals, self.unit);
        let ratio_header = match rivals[..] {
            [] => None,
            [only] => Some(format!("Ratio to {}", only.name)),
            _ => Some(format!(
                "Ratio to the best of: {}",
                self.baselines.join(", ")
            )),
        };
        let singles = self.contenders.iter().filter(|it| it.single_producer);
        let singles = Vec::from_iter(singles.map(|it| it.name));

        let mut header = vec!["Contender"];
        header.extend((!singles.is_empty()).then_some("Producers allowed"));
        header.push("Result");
        header.extend(ratio_header.as_deref());
        let line = |Series { name, rounds }: &Series<f64>| {
            let mut cells = vec![name.to_string()];
            if !singles.is_empty() {
                cells.push(
                    if singles.contains(name) {
                        "One"
                    } else {
                        "Many"
                    }
                    .into(),
                );
            }
            cells.push(self.unit.spread(Spread::of(rounds.iter().copied())));
            if let Some(best) = &best {
                let ratios = rounds.iter().zip(best).map(|(own, best)| own / best);
                cells.push(Unit::Times.spread(Spread::of(ratios)));
            }
            cells
        };
        report.table(&header, &all.iter().map(line).collect::<Vec<_>>());
        Ok(())
    }

    fn is_baseline(&self, name: &str) -> bool {
        self.baselines.iter().any(|it| name.starts_with(it))
    }
}

fn best_in_each_round(rivals: &[&Series<f64>], unit: Unit) -> Option<Vec<f64>> {
    let better = match unit {
        Unit::MillionsPerSecond => f64::max,
        _ => f64::min,
    };
    let all = rivals.iter().map(|rival| rival.rounds.clone());
    all.reduce(|best, next| zip(best, next).map(|(a, b)| better(a, b)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_rival_is_chosen_anew_in_each_round() {
        let [a, b] = [vec![1.0, 8.0], vec![2.0, 4.0]].map(|rounds| Series { name: "", rounds });
        let best = |unit| best_in_each_round(&[&a, &b], unit).unwrap();
        assert_eq!(best(Unit::MillionsPerSecond), [2.0, 8.0]);
        assert_eq!(best(Unit::Nanoseconds), [1.0, 4.0]);
    }
}
