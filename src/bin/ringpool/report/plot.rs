//! Line plots, as SVG.

use plotters::{
    coord::{Shift, types::RangedCoordf64},
    prelude::*,
};

use super::axis::Scale;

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

/// The colour of what is not one of the lines that are compared.
const GREY: RGBColor = RGBColor(110, 120, 135);
/// The place in the palette of an upright mark.
pub(super) const MARK: usize = 6;
const WIDTH: u32 = 920;

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// Lines on shared axes. The colour of each comes from its place among them.
pub(super) struct Plot {
    pub(super) x: Scale,
    pub(super) y: Scale,
    pub(super) lines: Vec<Line>,
}

impl Plot {
    /// All the lines together.
    pub(super) fn svg(&self) -> String {
        render(280, |area| self.draw(area, |chart| self.draw_lines(chart)))
    }

    /// One line in a low plot, to the scale of them all.
    pub(super) fn strip(&self, line: usize) -> String {
        render(130, |area| {
            self.draw(area, |chart| {
                self.draw_line(chart, &self.lines[line], color(line))
            })
        })
    }

    /// With a dot at each point, a dashed `limit`, and an upright `mark`.
    pub(super) fn dotted(&self, limit: Option<f64>, mark: Option<f64>) -> String {
        let draw = |chart: &mut Chart<'_, '_>| {
            if let Some(y) = limit.map(|limit| self.y.position(limit)) {
                let ends = [(0.0, y), (chart.x_range().end, y)];
                chart.draw_series(DashedLineSeries::new(ends, 8, 6, GREY.stroke_width(2)))?;
            }
            if let Some(x) = mark.map(|mark| self.x.position(mark)) {
                let ends = [(x, 0.0), (x, chart.y_range().end)];
                chart.draw_series(LineSeries::new(ends, stroke(color(MARK))))?;
            }
            for (place, line) in self.lines.iter().enumerate() {
                let dot = |point| Circle::new(self.position(point), 3, color(place).filled());
                chart.draw_series(line.iter().map(dot))?;
            }
            self.draw_lines(chart)
        };
        render(280, |area| self.draw(area, draw))
    }

    /// Below the one line of `cause`, in grey.
    pub(super) fn below(&self, cause: &Self) -> String {
        render(440, |area| {
            let (upper, lower) = area.split_vertically(190);
            cause.draw(&upper, |chart| {
                cause.draw_line(chart, &cause.lines[0], GREY)
            })?;
            self.draw(&lower, |chart| self.draw_lines(chart))
        })
    }

    fn draw(&self, area: &Area<'_>, content: impl FnOnce(&mut Chart<'_, '_>) -> Drawn) -> Drawn {
        let Self { x, y, .. } = self;
        let mut chart = ChartBuilder::on(area)
            .margin(10)
            .margin_right(36)
            .x_label_area_size(26)
            .y_label_area_size(72)
            .build_cartesian_2d(0.0..x.end(), 0.0..y.end() * 1.05)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(229, 232, 237))
            .label_style(("sans-serif", 16))
            .x_labels(x.ticks(12))
            .y_labels(y.ticks(area.dim_in_pixel().1 as usize / 40 + 2))
            .x_label_formatter(&|&position| x.label(position))
            .y_label_formatter(&|&position| y.label(position))
            .draw()?;
        content(&mut chart)
    }

    fn draw_lines(&self, chart: &mut Chart<'_, '_>) -> Drawn {
        let mut lines = self.lines.iter().enumerate();
        lines.try_for_each(|(place, line)| self.draw_line(chart, line, color(place)))
    }

    fn draw_line(&self, chart: &mut Chart<'_, '_>, line: &Line, color: RGBColor) -> Drawn {
        let points = line.iter().map(|point| self.position(point));
        chart.draw_series(LineSeries::new(points, stroke(color)))?;
        Ok(())
    }

    fn position(&self, &(x, y): &(f64, f64)) -> (f64, f64) {
        (self.x.position(x), self.y.position(y))
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

fn stroke(color: RGBColor) -> ShapeStyle {
    color.mix(0.8).stroke_width(2)
}

fn render(height: u32, draw: impl FnOnce(&Area<'_>) -> Drawn) -> String {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    let drawn = draw(&area).and_then(|()| area.present());
    drawn.expect("drawing into a string does no I/O");
    drop(area);
    // Inline SVG needs no namespace, and the page then holds no address at all.
    svg.replace(" xmlns=\"http://www.w3.org/2000/svg\"", "")
}
