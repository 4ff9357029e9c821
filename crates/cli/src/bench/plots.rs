//! Latency against throughput, and by percentile, as SVG.

use plotters::prelude::*;

use super::report::{Run, milliseconds_at};

const SIZE: (u32, u32) = (800, 400);
/// The percentiles go up to 99.99.
const NINES: u32 = 4;
const POINTS_PER_NINE: u32 = 16;
const COLORS: [RGBColor; 9] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(117, 80, 160),
    RGBColor(130, 130, 130),
    RGBColor(0, 0, 0),
];

/// A name, and milliseconds by position.
type Line = (String, Vec<(f64, f64)>);

pub fn throughput(runs: &[Run]) -> anyhow::Result<String> {
    let line = |(name, quantile): (&str, f64)| {
        let open = runs.iter().filter(|run| run.offered_rows_per_second.is_some());
        let point = |run: &Run| (run.rows_per_second, milliseconds_at(&run.histogram, quantile));
        (name.into(), open.map(point).collect())
    };
    let lines = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999)].map(line);
    let peak = runs.iter().map(|run| run.rows_per_second).fold(1.0, f64::max);
    plot(("Achieved rows/s", 1.05 * peak, 8), |rate| format!("{rate:.0}"), &lines)
}

pub fn percentiles(runs: &[Run]) -> anyhow::Result<String> {
    let quantile = |nines: f64| 1.0 - 0.1f64.powf(nines);
    let line = |run: &Run| {
        let nines =
            (0..=NINES * POINTS_PER_NINE).map(|step| f64::from(step) / f64::from(POINTS_PER_NINE));
        (
            run.name(),
            nines.map(|nines| (nines, milliseconds_at(&run.histogram, quantile(nines)))).collect(),
        )
    };
    let label = |nines: &f64| {
        format!("{:.*}", (*nines as usize).saturating_sub(2), 100.0 * quantile(*nines))
    };
    let axis = ("Percentile, for each offered rate", NINES.into(), NINES as usize + 1);
    plot(axis, label, &runs.iter().map(line).collect::<Vec<_>>())
}

fn plot(
    (title, end, label_count): (&str, f64, usize),
    label: impl Fn(&f64) -> String,
    lines: &[Line],
) -> anyhow::Result<String> {
    // A run without answers has only zeros, which a logarithm cannot take.
    let points = |line: &Line| line.1.clone().into_iter().filter(|(_, time)| *time > 0.0);
    let powers = lines.iter().flat_map(points).map(|(_, time)| time.log10());
    let (low, high) =
        powers.fold((0.0, 1.0), |(low, high), power| (power.min(low), power.max(high)));
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .margin(20)
            .x_label_area_size(40)
            .y_label_area_size(60)
            .build_cartesian_2d(
                0.0..end,
                (10f64.powf(low.floor())..10f64.powf(high.ceil())).log_scale(),
            )?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .label_style(("sans-serif", 15))
            .x_desc(title)
            .x_labels(label_count)
            .x_label_formatter(&label)
            .y_desc("Latency in ms")
            .y_label_formatter(&|time| (*time as f32).to_string())
            .draw()?;
        for (line, color) in lines.iter().zip(COLORS.iter().cycle()) {
            let style = color.stroke_width(2);
            let dot_size = if line.1.len() > POINTS_PER_NINE as usize { 0 } else { 3 };
            chart
                .draw_series(LineSeries::new(points(line), style).point_size(dot_size))?
                .label(&line.0)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart
            .configure_series_labels()
            .label_font(("sans-serif", 15))
            .position(SeriesLabelPosition::UpperLeft)
            .background_style(WHITE.mix(0.8))
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}
