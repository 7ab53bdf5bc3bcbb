//! Line plots, as SVG.

use std::{ops::Range, time::Duration};

use plotters::prelude::*;

use crate::units;

pub(super) type Line = Vec<(f64, f64)>;

/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLORS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

/// Past the palette, hues step by the golden angle, so that none repeats.
fn color(line: usize) -> RGBColor {
    COLORS.get(line).copied().unwrap_or_else(|| {
        let (r, g, b) = HSLColor((line as f64 * 0.382).fract(), 0.6, 0.35).rgb();
        RGBColor(r, g, b)
    })
}

pub(super) fn css_color(line: usize) -> String {
    let RGBColor(r, g, b) = color(line);
    format!("#{r:02x}{g:02x}{b:02x}")
}

/// What the values along an axis are.
pub(super) enum Axis {
    /// Seconds, shown in a unit of this length and name.
    Time(f64, &'static str),
    /// Nines: 2 is the 99th percentile.
    Percentile,
    Count,
    Rate,
    Share,
}

impl Axis {
    pub(super) fn time(longest: Duration) -> Self {
        let (seconds, name) = units::unit_for(longest);
        Self::Time(seconds, name)
    }

    /// Ticks fall on round numbers of this unit.
    fn unit(&self) -> f64 {
        match *self {
            Self::Time(seconds, _) => seconds,
            Self::Share => 0.01,
            _ => 1.0,
        }
    }

    /// The most ticks from 0 to `end`, so that none falls between whole numbers that must be whole.
    fn ticks(&self, end: f64, room: usize) -> usize {
        match self {
            Self::Percentile | Self::Count => room.min(end as usize + 1),
            _ => room,
        }
    }

    fn label(&self, value: f64) -> String {
        match self {
            Self::Time(_, name) => format!("{} {name}", units::figure(value)),
            Self::Percentile => {
                let decimals = (value.round() as usize).saturating_sub(2);
                format!("{:.decimals$}%", 100.0 - 10_f64.powf(2.0 - value))
            }
            Self::Count => format!("{value:.0}"),
            Self::Rate => format!("{}/s", units::figure(value)),
            Self::Share => format!("{}%", units::figure(value)),
        }
    }
}

/// Lines on shared axes. The colour of each comes from its place among them.
pub(super) struct Plot {
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) lines: Vec<Line>,
}

impl Plot {
    /// All the lines together. A `mark` is an upright line, in the colour after theirs.
    pub(super) fn svg(&self, mark: Option<f64>) -> String {
        self.render(280, 0..self.lines.len(), mark)
    }

    /// One line in a low plot, to the scale of them all.
    pub(super) fn strip(&self, line: usize) -> String {
        self.render(120, line..line + 1, None)
    }

    fn render(&self, height: u32, shown: Range<usize>, mark: Option<f64>) -> String {
        let mut svg = String::new();
        self.draw(
            SVGBackend::with_string(&mut svg, (920, height)),
            shown,
            mark,
        )
        .expect("drawing into a string does no I/O");
        // Inline SVG needs no namespace, and the page then holds no address at all.
        svg.replace(" xmlns=\"http://www.w3.org/2000/svg\"", "")
    }

    fn draw(
        &self,
        backend: SVGBackend<'_>,
        shown: Range<usize>,
        mark: Option<f64>,
    ) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
        let Self { x, y, lines } = self;
        let scale = |&(across, up): &(f64, f64)| (across / x.unit(), up / y.unit());
        let reach = |pick: fn((f64, f64)) -> f64| {
            let points = lines.iter().flatten().map(scale);
            let most = points.map(pick).fold(0.0, f64::max);
            if most > 0.0 { most } else { 1.0 }
        };
        let (right, top) = (reach(|p| p.0), reach(|p| p.1) * 1.05);
        let area = backend.into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(10)
            .margin_right(36)
            .x_label_area_size(26)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..right, 0.0..top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(229, 232, 237))
            .label_style(("sans-serif", 16))
            .x_labels(x.ticks(right, 12))
            .y_labels(y.ticks(top, area.dim_in_pixel().1 as usize / 60 + 3))
            .x_label_formatter(&|&value| x.label(value))
            .y_label_formatter(&|&value| y.label(value))
            .draw()?;
        let style = |line| color(line).mix(0.8).stroke_width(2);
        for line in shown {
            chart.draw_series(LineSeries::new(lines[line].iter().map(scale), style(line)))?;
        }
        if let Some(at) = mark.map(|at| at / x.unit()) {
            chart.draw_series(LineSeries::new([(at, 0.0), (at, top)], style(lines.len())))?;
        }
        area.present()
    }
}
