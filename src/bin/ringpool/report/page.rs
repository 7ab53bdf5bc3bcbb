//! One self-contained HTML page. Every text passes through `escape`, and no name enters a plot.

use std::time::Duration;

use super::plot::{self, Axis, Line, Plot};
use crate::{
    answer::Table,
    run::{Outcome, Point, Times},
};

pub(crate) struct Page(String);

impl Page {
    pub(crate) fn new(title: &str) -> Self {
        let (title, style) = (escape(title), include_str!("page.css"));
        Self(format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n\
             <meta http-equiv=\"Content-Security-Policy\" \
             content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n"
        ))
    }

    pub(crate) fn paragraph(self, text: &str) -> Self {
        self.html(&element("p", text))
    }

    pub(crate) fn paragraphs(self, texts: &[String]) -> Self {
        texts.iter().fold(self, |page, text| page.paragraph(text))
    }

    pub(crate) fn table(self, table: &Table) -> Self {
        let row = |tag, cells: &[String]| {
            format!(
                "<tr>{}</tr>\n",
                cells
                    .iter()
                    .map(|cell| element(tag, cell))
                    .collect::<String>()
            )
        };
        let body: String = table.rows.iter().map(|cells| row("td", cells)).collect();
        self.html(&format!(
            "<div><table>\n{}{body}</table></div>",
            row("th", &table.header)
        ))
    }

    /// The plots that compare `runs`.
    pub(crate) fn runs(self, runs: &[&Outcome]) -> Self {
        let names: Vec<_> = runs.iter().map(|run| run.name.as_str()).collect();
        let together = |plot: Plot| legend(names.iter().copied().enumerate()) + &plot.svg(None);
        // Depths jump between empty and full, so lines in one plot would hide each other.
        let apart = |plot: Plot| {
            let strip = |(line, &name)| legend([(line, name)]) + &plot.strip(line);
            names.iter().enumerate().map(strip).collect::<String>()
        };
        let by_percentile = |pick: fn(&Outcome) -> &Times| {
            let longest = runs.iter().map(|run| pick(run).quantile(1.0)).max();
            Plot {
                x: Axis::Percentile,
                y: Axis::time(longest.unwrap_or_default()),
                lines: runs.iter().map(|run| percentile_line(pick(run))).collect(),
            }
        };
        let over_time = |pick: fn(&Point) -> u64| {
            let end = runs.iter().map(|run| run.timeline.end()).max();
            Plot {
                x: Axis::time(end.unwrap_or_default()),
                y: Axis::Count,
                lines: runs.iter().map(|run| time_line(run, pick)).collect(),
            }
        };
        self.figure(
            "Latency by percentile",
            "From when a task was due until it ended. Lost tasks are not in it.",
            &together(by_percentile(|run| &run.latency)),
        )
        .figure(
            "Wait by percentile",
            "From when a task was due until it started.",
            &together(by_percentile(|run| &run.wait)),
        )
        .figure(
            "Depth over time",
            "The most tasks queued at once in each interval.",
            &apart(over_time(|point| point.depth)),
        )
        .figure(
            "Losses over time",
            "The tasks rejected or dropped so far.",
            &together(over_time(|point| point.lost)),
        )
    }

    /// The plots that show the knee.
    pub(crate) fn against_rate(self, rates: &[f64], runs: &[Outcome], knee: Option<f64>) -> Self {
        let p99 = |run: &Outcome| run.wait.quantile(0.99);
        let draw = |name, y: Axis, pick: &dyn Fn(&Outcome) -> f64| {
            let curve = rates.iter().copied().zip(runs.iter().map(pick)).collect();
            let plot = Plot {
                x: Axis::Rate,
                y,
                lines: vec![curve],
            };
            let names = [name].into_iter().chain(knee.map(|_| "knee"));
            legend(names.enumerate()) + &plot.svg(knee)
        };
        let longest = runs.iter().map(p99).max().unwrap_or(Duration::ZERO);
        self.figure(
            "Wait against load",
            "The p99 wait at each rate.",
            &draw("p99 wait", Axis::time(longest), &|run| {
                p99(run).as_secs_f64()
            }),
        )
        .figure(
            "Loss against load",
            "The share of arrivals rejected or dropped at each rate.",
            &draw("loss", Axis::Share, &Outcome::loss),
        )
    }

    pub(super) fn finish(self) -> String {
        self.0 + "</html>\n"
    }

    fn figure(self, title: &str, caption: &str, plots: &str) -> Self {
        let (title, caption) = (element("h2", title), element("p", caption));
        self.html(&format!("<section>{title}{caption}\n{plots}</section>"))
    }

    fn html(self, html: &str) -> Self {
        Self(self.0 + html + "\n")
    }
}

/// Names, each beside the colour of its line.
fn legend<'a>(names: impl IntoIterator<Item = (usize, &'a str)>) -> String {
    let key = |(line, name)| {
        let (color, name) = (plot::css_color(line), escape(name));
        format!("<li><i style=\"background:{color}\"></i>{name}</li>")
    };
    let keys: String = names.into_iter().map(key).collect();
    format!("<ul>{keys}</ul>\n")
}

/// Points of (nines, seconds), as far into the tail as there are samples.
fn percentile_line(times: &Times) -> Line {
    let nines = (times.count().max(10) as f64).log10().ceil();
    let point = |i| {
        let x = nines * f64::from(i) / 200.0;
        (x, times.quantile(1.0 - 10_f64.powf(-x)).as_secs_f64())
    };
    (0..=200).map(point).collect()
}

fn time_line(run: &Outcome, pick: fn(&Point) -> u64) -> Line {
    let step = run.timeline.step().as_secs_f64();
    let interval = |(i, point)| [i, i + 1].map(|i: usize| (i as f64 * step, pick(point) as f64));
    run.timeline
        .points()
        .iter()
        .enumerate()
        .flat_map(interval)
        .collect()
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", escape(text))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
