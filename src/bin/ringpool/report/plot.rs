//! Line plots, as SVG.

use std::time::Duration;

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

pub(super) fn css_color(line: usize) -> String {
    let RGBColor(r, g, b) = COLORS[line % COLORS.len()];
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

    fn label(&self, value: f64) -> String {
        match self {
            Self::Time(_, name) => format!("{} {name}", units::figure(value)),
            Self::Percentile | Self::Count if (value - value.round()).abs() > 1e-6 => String::new(),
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

pub(super) fn lines(x: &Axis, y: &Axis, lines: &[Line]) -> String {
    let mut svg = String::new();
    draw(&mut svg, x, y, lines).expect("drawing into a string does no I/O");
    // Inline SVG needs no namespace, and the page then holds no address at all.
    svg.replace(" xmlns=\"http://www.w3.org/2000/svg\"", "")
}

fn draw(
    svg: &mut String,
    x: &Axis,
    y: &Axis,
    lines: &[Line],
) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
    let scale = |&(across, up): &(f64, f64)| (across / x.unit(), up / y.unit());
    let reach = |pick: fn((f64, f64)) -> f64| {
        let most = lines
            .iter()
            .flatten()
            .map(scale)
            .map(pick)
            .fold(0.0, f64::max);
        if most > 0.0 { most } else { 1.0 }
    };
    let area = SVGBackend::with_string(svg, (920, 280)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .margin_right(36)
        .x_label_area_size(26)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..reach(|p| p.0), 0.0..reach(|p| p.1) * 1.05)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(RGBColor(229, 232, 237))
        .label_style(("sans-serif", 16))
        .x_labels(if matches!(x, Axis::Percentile) {
            reach(|p| p.0) as usize + 2
        } else {
            12
        })
        .y_labels(7)
        .x_label_formatter(&|&value| x.label(value))
        .y_label_formatter(&|&value| y.label(value))
        .draw()?;
    for (line, color) in lines.iter().zip(COLORS.iter().cycle()) {
        chart.draw_series(LineSeries::new(
            line.iter().map(scale),
            color.mix(0.8).stroke_width(2),
        ))?;
    }
    area.present()
}
