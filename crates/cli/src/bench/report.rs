//! What the runs have measured: as text, JSON, a log of HdrHistograms, and a page.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde::Serialize;

use super::audit::Audit;
use super::drive::{Tally, new_histogram};
use super::plots;

const HEADINGS: [&str; 9] = [
    "Offered rows/s",
    "Achieved",
    "p50 ms",
    "p90 ms",
    "p99 ms",
    "p99.9 ms",
    "Max ms",
    "Refused",
    "Unsent",
];
const STYLE: &str =
    "body { font: 14px/1.4 system-ui, sans-serif; margin: 2rem auto; max-width: 50rem }
    table { width: 100%; border-collapse: collapse } svg { max-width: 100%; height: auto }
    th, td { text-align: right; padding: 0.2rem; border-bottom: 1px solid #ccc }";

#[derive(Serialize)]
pub struct Report {
    pub workload: String,
    pub connections: usize,
    pub pipeline: usize,
    pub rows_per_request: u64,
    pub runs: Vec<Run>,
}

#[derive(Serialize)]
pub struct Run {
    /// `None` in a closed loop.
    pub offered_rows_per_second: Option<f64>,
    pub rows_per_second: f64,
    seconds: f64,
    #[serde(flatten)]
    audit: Option<Audit>,
    requests: u64,
    requests_overloaded: u64,
    requests_unsent: u64,
    pub latency_ms: Latencies,
    #[serde(skip)]
    pub histogram: Histogram<u32>,
    #[serde(skip)]
    began: SystemTime,
    #[serde(skip)]
    by_second: Vec<Histogram<u32>>,
}

#[derive(Serialize)]
pub struct Latencies {
    pub p50: f64,
    p90: f64,
    pub p99: f64,
    pub p999: f64,
    max: f64,
}

pub fn milliseconds_at(histogram: &Histogram<u32>, quantile: f64) -> f64 {
    histogram.value_at_quantile(quantile) as f64 / 1e6
}

impl Run {
    pub fn new(
        (offered_rows_per_second, rows_per_request): (Option<f64>, u64),
        began: SystemTime,
        tally: Tally,
        audit: Option<Audit>,
    ) -> Self {
        let histogram = tally.latencies.iter().fold(new_histogram(), |all, second| all + second);
        let [p50, p90, p99, p999, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|quantile| milliseconds_at(&histogram, quantile));
        let seconds = tally.elapsed.as_secs_f64();
        Self {
            offered_rows_per_second,
            rows_per_second: (tally.acknowledged * rows_per_request) as f64 / seconds,
            seconds,
            audit,
            requests: tally.acknowledged,
            requests_overloaded: tally.overloaded.len() as u64,
            requests_unsent: tally.unsent,
            latency_ms: Latencies { p50, p90, p99, p999, max },
            histogram,
            began,
            by_second: tally.latencies,
        }
    }

    pub fn name(&self) -> String {
        self.offered_rows_per_second.map_or("closed-loop".into(), |rate| format!("{rate:.0}"))
    }

    fn cells(&self) -> Vec<String> {
        let Latencies { p50, p90, p99, p999, max } = self.latency_ms;
        let mut cells = vec![self.name(), format!("{:.0}", self.rows_per_second)];
        cells.extend([p50, p90, p99, p999, max].map(|time| format!("{time:.3}")));
        cells.extend(
            [self.requests_overloaded, self.requests_unsent].map(|count| count.to_string()),
        );
        cells
    }

    /// To go below [`heading_line`].
    pub fn line(&self) -> String {
        line(&self.cells())
    }
}

pub fn heading_line() -> String {
    line(&HEADINGS.map(String::from))
}

fn line(cells: &[String]) -> String {
    cells[1..].iter().fold(format!("{:>14}", cells[0]), |line, cell| format!("{line} {cell:>9}"))
}

impl Report {
    pub fn save(&self, folder: &Path) -> anyhow::Result<()> {
        let (throughput, percentiles) =
            (plots::throughput(&self.runs)?, plots::percentiles(&self.runs)?);
        for (name, contents) in [
            ("report.json", serde_json::to_vec_pretty(self)?),
            ("latencies.hlog", self.log()?),
            ("report.html", self.page(&[&throughput, &percentiles])?.into()),
            ("throughput.svg", throughput.into()),
            ("percentiles.svg", percentiles.into()),
        ] {
            std::fs::write(folder.join(name), contents)?;
        }
        Ok(())
    }

    /// A histogram of nanoseconds for each second, with its run's name as the tag.
    fn log(&self) -> anyhow::Result<Vec<u8>> {
        let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
        let start = self.runs.first().map_or_else(SystemTime::now, |run| run.began);
        let mut writer = IntervalLogWriterBuilder::new()
            .with_start_time(start)
            .with_base_time(start)
            .with_max_value_divisor(1e6)
            .begin_log_with(&mut log, &mut serializer)?;
        for run in &self.runs {
            let (name, second) = (run.name(), Duration::from_secs(1));
            let began = run.began.duration_since(start).unwrap_or_default();
            for (index, histogram) in (0..).zip(&run.by_second) {
                writer.write_histogram(
                    histogram,
                    began + index * second,
                    second,
                    Tag::new(&name),
                )?;
            }
        }
        Ok(log)
    }

    /// All of its text is ours.
    fn page(&self, plots: &[&str]) -> anyhow::Result<String> {
        let Self { workload, connections, pipeline, rows_per_request, runs } = self;
        let mut page = format!(
            "<!doctype html><html lang=en><meta charset=utf-8><title>{workload}</title>\
             <style>{STYLE}</style><h1>millrace bench {workload}</h1>\
             <p>Connections: {connections}. Most in flight on each: {pipeline}. Rows per request: \
             {rows_per_request}. Except in the closed loop, latency runs from when a request was due.\
             <table><tr><th>{}",
            HEADINGS.join("<th>")
        );
        runs.iter().try_for_each(|run| write!(page, "<tr><td>{}", run.cells().join("<td>")))?;
        Ok(format!("{page}</table>{}\n", plots.concat()))
    }
}
