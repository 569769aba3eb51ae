//! `ichno latency` for a range of time, with a heat map for each group.

use std::sync::Arc;

use ichno_analysis::distribution::HeatCell;
use ichno_analysis::heat::Columns;
use ichno_analysis::latency::{Measure, Options, run};
use ichno_export::TimeFormat;
use serde_json::{Value, json};

use crate::cache::Work;
use crate::error::Error;
use crate::scan::Source;
use crate::spell::{keeping, spelled};

const GROUPS: usize = 500;
const COLUMNS: u64 = 96;

pub struct Latency {
    pub report: Value,
    columns: Columns,
    /// By group.
    heat: Vec<Vec<HeatCell>>,
}

impl Latency {
    pub fn heat(&self, group: usize, time: &TimeFormat) -> Result<Value, Error> {
        let Columns { begin, width_ns } = self.columns;
        let cells = spelled(&self.heat.get(group).unwrap_or(&Vec::new()), time)?;
        let mut map = json!({ "begin_ns": begin, "width_ns": width_ns, "columns": COLUMNS });
        map = spelled(&map, time)?;
        map["cells"] = cells;
        Ok(map)
    }
}

/// `extent` is that of the trace.
pub fn prepare(
    source: &Arc<Source>,
    (range, extent): ((i64, i64), (i64, i64)),
    measure: Measure,
    by: &str,
    time: &TimeFormat,
) -> Work<Latency> {
    let begin = range.0.max(extent.0);
    let width_ns = range.1.min(extent.1).abs_diff(begin) / COLUMNS + 1;
    let columns = Columns { begin, width_ns };
    let options = Options {
        by: crate::options::list(by),
        slowest: 10,
        bucket_cases: true,
        heat: Some(columns),
        ..Options::new(measure)
    };
    let reader = source.reader.clone();
    let time = time.clone();
    Box::new(move |watch| {
        let mut warnings = Vec::new();
        let reader = reader.within(range).watched(watch);
        let mut report = run(&reader, &options, &mut keeping(&mut warnings))?;
        let total = report.groups.len();
        report.groups.truncate(GROUPS);
        let mut answer = spelled(&report, &time)?;
        for (number, group) in report.groups.iter().enumerate() {
            answer["groups"][number]["key"] = json!(group.shown);
        }
        answer["columns"] = json!(report.columns);
        answer["total"] = json!(total);
        answer["warnings"] = json!(warnings);
        let heat = report.groups.into_iter().map(|group| group.summary.heat).collect();
        Ok(Latency { report: answer, columns, heat })
    })
}
