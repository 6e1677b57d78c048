//! The chart that the README shows.

use crate::{
    report::size_name,
    trials::{Entrant, Times},
};
use anyhow::Result;
use plotters::prelude::*;
use std::path::Path;

const COLOURS: [RGBColor; 3] = [RGBColor(0, 90, 181), RGBColor(220, 50, 32), RGBColor(230, 159, 0)];

/// Bus bandwidth against size, for a two-rank all-reduce.
pub fn draw(times: &Times, path: &Path) -> Result<()> {
    let bandwidths = |column: &[f64]| -> Vec<(u32, f64)> {
        times
            .cases
            .iter()
            .zip(column)
            .map(|(case, time)| (case.bytes.ilog2(), case.bytes as f64 / time / 1e3))
            .collect()
    };
    let lines: Vec<_> = times
        .columns
        .iter()
        .filter(|(entrant, _)| *entrant != Entrant::Floor)
        .map(|(it, column)| (it.name(), bandwidths(column)))
        .collect();
    let (points, highest) =
        (&lines[0].1, lines.iter().flat_map(|(_, points)| points).map(|point| point.1).fold(0.0, f64::max));

    let canvas = SVGBackend::new(path, (760, 380)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = (ChartBuilder::on(&canvas)
        .caption("f32 all-reduce, 2 ranks on one host (higher is better)", ("sans-serif", 20)))
    .margin(24)
    .x_label_area_size(30)
    .y_label_area_size(50)
    .build_cartesian_2d(points[0].0..points[points.len() - 1].0, 0.0..highest * 1.1)?;
    (chart.configure_mesh().light_line_style(TRANSPARENT).x_labels(12).label_style(("sans-serif", 14)))
        .x_label_formatter(&|power| size_name(1 << power))
        .y_label_formatter(&|bandwidth| format!("{bandwidth:.0}"))
        .y_desc("bus bandwidth, GB/s")
        .draw()?;
    for ((name, points), colour) in lines.iter().zip(COLOURS) {
        let series = chart.draw_series(LineSeries::new(points.clone(), colour.stroke_width(3)))?;
        series.label(*name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(3)));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE)
        .label_font(("sans-serif", 16))
        .draw()?;
    Ok(canvas.present()?)
}
