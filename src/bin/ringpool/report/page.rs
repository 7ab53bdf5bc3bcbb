//! One self-contained HTML page. Every text passes through `escape`, and no name enters a plot.

use std::time::Duration;

use super::plot::{self, Axis, Line};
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
        let by_percentile = |pick: fn(&Outcome) -> &Times| {
            let longest = runs.iter().map(|run| pick(run).quantile(1.0)).max();
            let y = Axis::time(longest.unwrap_or_default());
            let lines: Vec<_> = runs.iter().map(|run| percentile_line(pick(run))).collect();
            plot::lines(&Axis::Percentile, &y, &lines)
        };
        let over_time = |pick: fn(&Point) -> u64| {
            let end = runs.iter().map(|run| run.timeline.end()).max();
            let lines: Vec<_> = runs.iter().map(|run| time_line(run, pick)).collect();
            plot::lines(&Axis::time(end.unwrap_or_default()), &Axis::Count, &lines)
        };
        self.figure(
            "Latency by percentile",
            "From when a task was due until it ended. Lost tasks are not in it.",
            &names,
            &by_percentile(|run| &run.latency),
        )
        .figure(
            "Wait by percentile",
            "From when a task was due until it started.",
            &names,
            &by_percentile(|run| &run.wait),
        )
        .figure(
            "Depth over time",
            "The most tasks queued at once in each interval.",
            &names,
            &over_time(|point| point.depth),
        )
        .figure(
            "Losses over time",
            "The tasks rejected or dropped so far.",
            &names,
            &over_time(|point| point.lost),
        )
    }

    /// The plots that show the knee.
    pub(crate) fn against_rate(self, rates: &[f64], runs: &[Outcome], knee: Option<f64>) -> Self {
        let p99 = |run: &Outcome| run.wait.quantile(0.99);
        let draw = |y: Axis, pick: &dyn Fn(&Outcome) -> f64| {
            let curve: Line = rates.iter().copied().zip(runs.iter().map(pick)).collect();
            let top = curve.iter().map(|&(_, y)| y).fold(0.0, f64::max);
            let marker = knee.map_or(Vec::new(), |rate| vec![(rate, 0.0), (rate, top)]);
            plot::lines(&Axis::Rate, &y, &[curve, marker])
        };
        let longest = runs.iter().map(p99).max().unwrap_or(Duration::ZERO);
        self.figure(
            "Wait against load",
            "The p99 wait at each rate.",
            &["p99 wait", "knee"],
            &draw(Axis::time(longest), &|run| p99(run).as_secs_f64()),
        )
        .figure(
            "Loss against load",
            "The share of arrivals rejected or dropped at each rate.",
            &["loss", "knee"],
            &draw(Axis::Share, &Outcome::loss),
        )
    }

    pub(super) fn finish(self) -> String {
        self.0 + "</html>\n"
    }

    fn figure(self, title: &str, caption: &str, names: &[&str], svg: &str) -> Self {
        let key = |(index, name): (usize, &&str)| {
            format!(
                "<li><i style=\"background:{}\"></i>{}</li>",
                plot::css_color(index),
                escape(name)
            )
        };
        let legend: String = names.iter().enumerate().map(key).collect();
        let (title, caption) = (element("h2", title), element("p", caption));
        self.html(&format!(
            "<section>{title}{caption}<ul>{legend}</ul>\n{svg}</section>"
        ))
    }

    fn html(self, html: &str) -> Self {
        Self(self.0 + html + "\n")
    }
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
