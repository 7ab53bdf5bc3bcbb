//! Open-loop latency at several rates: a table, a percentile plot and HdrHistogram logs.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::{Row, closures};
use crate::contenders::{jdk, ours, queues, single};
use crate::measures::OpenLoop;
use crate::options::Options;
use crate::plot;
use crate::report::{Report, Unit};
use crate::rounds::{self, Series};
use crate::stats::Spread;

const STRETCH: u32 = 4;
const HEADER: [&str; 8] = [
    "Contender",
    "Tasks",
    "p50",
    "p90",
    "p99",
    "p99.9",
    "p99.99",
    "Max",
];
const QUANTILES: [f64; 6] = [0.5, 0.9, 0.99, 0.999, 0.9999, 1.0];

pub fn rows() -> Vec<Row> {
    let row = |(id, rate)| {
        Row::new(format!("latency/{id}"), move |options, report| {
            run(id, rate, options, report)
        })
    };
    [("10k", 10_000), ("100k", 100_000), ("500k", 500_000)]
        .map(row)
        .into()
}

fn run(id: &str, rate: u32, options: &Options, report: &Report) -> Result<()> {
    let period = Duration::from_secs(1) / rate;
    let [bare, _] = queues::bare(OpenLoop::<1>(period));
    let [disruptor, _] = single::disruptor(OpenLoop::<1>(period));
    let contenders: Vec<_> = [ours::spinning(OpenLoop::<1>(period)), bare, disruptor]
        .into_iter()
        .chain(closures::contenders(OpenLoop::<3>(period)))
        .chain(jdk::open_loop(period))
        .collect();
    report.text(&format!(
        "Time from when a task was due to its start, at {rate} tasks a second, with the clock's \
         cost. Spinning contenders carry a `u64` and the others 24 bytes. Each figure is over the \
         tasks of all rounds; the brackets hold its range over single rounds."
    ));
    let all = rounds::run(&contenders, options, STRETCH, report)?;
    let all: Vec<_> = all.into_iter().map(histograms).collect::<Result<_>>()?;
    let totals: Vec<_> = all.iter().map(total).collect::<Result<_>>()?;
    let lines = all
        .iter()
        .zip(&totals)
        .map(|(series, (_, total))| line(series, total));
    report.table(&HEADER, &lines.collect::<Vec<_>>());

    let out = &options.out;
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    let (svg, log) = (format!("latency-{id}.svg"), format!("latency-{id}.hlog"));
    let title = format!("Due to started, at {id} tasks a second");
    plot::percentiles(&out.join(&svg), &title, &totals).context(svg.clone())?;
    write_log(&out.join(&log), &all, options.span * STRETCH).context(log.clone())?;
    report.text(&format!("Plot: `{svg}`. Log: `{log}`."));
    Ok(())
}

fn histograms(series: Series<Vec<u64>>) -> Result<Series<Histogram<u64>>> {
    let histogram = |samples: Vec<u64>| {
        let mut histogram = Histogram::new(3)?;
        samples
            .into_iter()
            .try_for_each(|it| histogram.record(it))?;
        Ok(histogram)
    };
    Ok(Series {
        name: series.name,
        rounds: series
            .rounds
            .into_iter()
            .map(histogram)
            .collect::<Result<_>>()?,
    })
}

fn total(series: &Series<Histogram<u64>>) -> Result<(&'static str, Histogram<u64>)> {
    let mut total = Histogram::new(3)?;
    series
        .rounds
        .iter()
        .try_for_each(|round| total.add(round))?;
    Ok((series.name, total))
}

fn line(series: &Series<Histogram<u64>>, total: &Histogram<u64>) -> Vec<String> {
    let cell = |quantile| {
        let at = |histogram: &Histogram<u64>| histogram.value_at_quantile(quantile) as f64;
        let rounds = Spread::of(series.rounds.iter().map(at));
        Unit::Nanoseconds.within(at(total), rounds)
    };
    let mut cells = vec![series.name.to_owned(), total.len().to_string()];
    cells.extend(QUANTILES.map(cell));
    cells
}

fn write_log(path: &Path, all: &[Series<Histogram<u64>>], span: Duration) -> Result<()> {
    let (mut file, mut serializer) = (File::create(path)?, V2DeflateSerializer::new());
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Nanoseconds from due to started. A tag is a contender, an interval a round.")
        .begin_log_with(&mut file, &mut serializer)?;
    for series in all {
        let tag = series.name.replace(',', "").replace(' ', "-");
        for (round, histogram) in (0..).zip(&series.rounds) {
            log.write_histogram(histogram, span * round, span, Tag::new(&tag))
                .map_err(|error| anyhow!("{error}"))?;
        }
    }
    Ok(())
}
