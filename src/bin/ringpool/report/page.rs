//! One self-contained HTML page. Every text passes through `escape`, and no name enters a plot.

use std::time::Duration;

use super::{
    axis::{Axis, Scale},
    plot::{self, Line, Plot},
};
use crate::{
    answer::Table,
    goals::Goals,
    run::{Outcome, Point, Times},
    trace::{self, Arrival},
    units,
};

/// The arrival rate is the mean over each of this many intervals.
const RATE_INTERVALS: u32 = 300;

/// How pools fare as one quantity changes.
pub(crate) struct Curve {
    pub(crate) name: String,
    /// That quantity, the loss and the p99 wait.
    pub(crate) points: Vec<(f64, f64, Duration)>,
}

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

    pub(crate) fn warnings(self, warnings: &[String]) -> Self {
        let aside = |warning| element("aside", &format!("Warning: {warning}"));
        self.html(&warnings.iter().map(aside).collect::<String>())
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

    /// The plots that compare `runs`, with the rate of the `arrivals` if they share those.
    pub(crate) fn runs(self, runs: &[&Outcome], arrivals: Option<&[Arrival]>) -> Self {
        let names = || runs.iter().map(|run| run.name.as_str()).enumerate();
        let by_percentile = |pick: fn(&Outcome) -> &Times| {
            let lines: Vec<_> = runs.iter().map(|run| percentile_line(pick(run))).collect();
            let x = Scale::new(
                Axis::Percentile,
                most(lines.iter().flatten().map(|p| p.0)),
                [],
            );
            legend(names()) + &compare(x, Axis::Time, lines).svg()
        };
        let end = most(runs.iter().map(|run| run.timeline.end().as_secs_f64()));
        let over_time = |y, lines| compare(Scale::new(Axis::Time, end, []), y, lines);
        let counts = |pick: fn(&Point) -> u64| {
            let line = |run: &&Outcome| {
                let counts = run.timeline.points().iter().map(|point| pick(point) as f64);
                stairs(run.timeline.step(), counts)
            };
            over_time(Axis::Count, runs.iter().map(line).collect())
        };
        // Depths jump between empty and full, so lines in one plot would hide each other.
        let (depths, losses) = (counts(|point| point.depth), counts(|point| point.lost));
        let strip = |(line, name)| legend([(line, name)]) + &depths.strip(line);

        let page = self
            .figure(
                "Latency by percentile",
                "From when a task was due until it ended. Lost tasks are not in it.",
                &by_percentile(|run| &run.latency),
            )
            .figure(
                "Wait by percentile",
                "From when a task was due until it started.",
                &by_percentile(|run| &run.wait),
            );
        let page = match arrivals.and_then(rate_line) {
            Some((step, rate)) => page.figure(
                "Arrival rate and losses over time",
                &format!(
                    "Above, the arrivals a second in each {}. Below, the tasks rejected or \
                     dropped so far.",
                    units::time(step)
                ),
                &(legend(names()) + &losses.below(&over_time(Axis::Rate, vec![rate]))),
            ),
            None => page.figure(
                "Losses over time",
                "The tasks rejected or dropped so far.",
                &(legend(names()) + &losses.svg()),
            ),
        };
        page.figure(
            "Depth over time",
            "The most tasks queued at once in each interval.",
            &names().map(strip).collect::<String>(),
        )
    }

    /// Loss and wait against `quantity`, with their limits and a named `mark` on that quantity.
    pub(crate) fn against(
        self,
        quantity: &str,
        x: Axis,
        curves: &[Curve],
        mark: Option<(&str, f64)>,
        goals: &Goals,
    ) -> Self {
        let draw = |y, limit: Option<f64>, pick: fn(f64, Duration) -> f64| {
            let point = |&(x, loss, wait): &_| (x, pick(loss, wait));
            let line = |curve: &Curve| curve.points.iter().map(point).collect();
            let lines: Vec<Line> = curves.iter().map(line).collect();
            let xs = || lines.iter().flatten().map(|point| point.0);
            let ys = || lines.iter().flatten().map(|point| point.1).chain(limit);
            // What matters is how a pool stands to the limit, or to a limit of 0.
            let near = ys().filter(|&y| limit.is_none_or(|limit| y >= limit));
            let plot = Plot {
                x: Scale::new(x, most(xs()), []),
                y: Scale::new(y, most(ys()), near),
                lines,
            };
            let names = curves.iter().map(|curve| curve.name.as_str());
            let names = names
                .enumerate()
                .chain(mark.map(|(name, _)| (plot::MARK, name)));
            legend(names) + &plot.dotted(limit, mark.map(|(_, at)| at))
        };
        let p99 = goals.p99_wait.map(|limit| limit.as_secs_f64());
        self.figure(
            &format!("Loss against {quantity}"),
            "The share of arrivals rejected or dropped. The dashed line is the limit.",
            &draw(Axis::Share, goals.loss, |loss, _| loss),
        )
        .figure(
            &format!("Wait against {quantity}"),
            "The p99 wait. The dashed line is the limit.",
            &draw(Axis::Time, p99, |_, wait| wait.as_secs_f64()),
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

/// The length of an interval, and the rate in each. A lone burst has no rate.
fn rate_line(arrivals: &[Arrival]) -> Option<(Duration, Line)> {
    let span = Some(trace::span(arrivals)).filter(|span| !span.is_zero())?;
    // Each interval should hold several arrivals, or the line would only show where they fell.
    let intervals = (arrivals.len() as u32 / 10).clamp(1, RATE_INTERVALS);
    let step = span / intervals + Duration::from_nanos(1);
    let before = |i| arrivals.partition_point(|arrival| arrival.due < step * i);
    let rate = |i| (before(i + 1) - before(i)) as f64 / step.as_secs_f64();
    Some((step, stairs(step, (0..intervals).map(rate))))
}

/// A line that holds each of `values` for one `step`.
fn stairs(step: Duration, values: impl Iterator<Item = f64>) -> Line {
    let stair = |(i, value)| [i, i + 1].map(|i: usize| (i as f64 * step.as_secs_f64(), value));
    values.enumerate().flat_map(stair).collect()
}

/// A plot on which the highest of `lines` does not flatten the others.
fn compare(x: Scale, y: Axis, lines: Vec<Line>) -> Plot {
    let peaks = || {
        lines
            .iter()
            .map(|line| most(line.iter().map(|point| point.1)))
    };
    let y = Scale::new(y, most(peaks()), peaks());
    Plot { x, y, lines }
}

fn most(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, f64::max)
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
