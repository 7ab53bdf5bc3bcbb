//! The percentile plot.

use std::path::Path;

use anyhow::Result;
use hdrhistogram::Histogram;
use plotters::prelude::*;

const TICKS: [&str; 5] = ["0", "90", "99", "99.9", "99.99"];
const DECADES: [&str; 10] = [
    "1 ns", "10 ns", "100 ns", "1 µs", "10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s",
];
/// One for each contender, in the order of the table.
const COLOURS: [u32; 11] = [
    0xcc3311, 0x888888, 0x332288, 0x000000, 0x88ccee, 0x117733, 0x44aa99, 0x999933, 0xaa4499,
    0xddcc77, 0xcc6677,
];

/// Draws latency against the number of nines in the percentile, both on logarithmic axes.
pub fn percentiles(path: &Path, title: &str, curves: &[(&str, Histogram<u64>)]) -> Result<()> {
    const WIDTH: u32 = 720;
    let points = |histogram: &Histogram<u64>| -> Vec<(f64, f64)> {
        let point = |nines: f64| {
            let nanos = histogram.value_at_quantile(1.0 - 0.1_f64.powf(nines));
            (nines, (nanos.max(10) as f64).log10())
        };
        (1..=80).map(|step| point(f64::from(step) / 20.0)).collect()
    };
    let heights = curves.iter().flat_map(|(_, histogram)| points(histogram));
    let top = heights.map(|(_, y)| y).fold(3.0, f64::max).ceil();
    let label = |labels: &[&str], at: f64| labels.get(at.round() as usize).map(|it| it.to_string());

    let root = SVGBackend::new(path, (WIDTH + 200, 480)).into_drawing_area();
    root.fill(&WHITE)?;
    let (plot, legend) = root.split_horizontally(WIDTH);
    let mut chart = ChartBuilder::on(&plot)
        .caption(title, ("sans-serif", 22))
        .margin(20)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..4.0, 1.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_desc("Percentile")
        .x_labels(TICKS.len())
        .x_label_formatter(&|x| label(&TICKS, *x).unwrap_or_default())
        .y_labels(top as usize)
        .y_label_formatter(&|y| label(&DECADES, *y).unwrap_or_default())
        .draw()?;
    for ((y, (name, histogram)), colour) in (60..).step_by(24).zip(curves).zip(COLOURS) {
        let [_, red, green, blue] = colour.to_be_bytes();
        let width = if name.starts_with("ringpool") { 4 } else { 2 };
        let style = RGBColor(red, green, blue).stroke_width(width);
        chart.draw_series(LineSeries::new(points(histogram), style))?;
        legend.draw(&PathElement::new([(0, y + 6), (24, y + 6)], style))?;
        legend.draw(&Text::new(*name, (32, y), ("sans-serif", 16)))?;
    }
    Ok(root.present()?)
}
