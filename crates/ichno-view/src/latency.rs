//! `ichno latency` for a range of time, in a form that the page's numbers cannot round.

use std::sync::Arc;

use ichno_analysis::latency::{Measure, Options, run};
use ichno_export::{TimeFormat, format_time};
use ichno_stream::Item;
use serde_json::{Value, json};

use crate::cache::Work;
use crate::error::Error;
use crate::scan::Source;

const GROUPS: usize = 500;

pub fn prepare(
    source: &Arc<Source>,
    range: (i64, i64),
    measure: Measure,
    by: &str,
    time: &TimeFormat,
) -> Work<Value> {
    let options = Options {
        by: crate::options::list(by),
        slowest: 10,
        bucket_cases: true,
        ..Options::new(measure)
    };
    let reader = source.reader.clone();
    let time = time.clone();
    Box::new(move |watch| {
        let mut warnings = Vec::new();
        let mut note = |item| {
            if let Item::Warning(warning) = item {
                warnings.push(warning.to_string());
            }
        };
        let mut report = run(&reader.within(range).watched(watch), &options, &mut note)?;
        let total = report.groups.len();
        report.groups.truncate(GROUPS);
        let mut answer =
            serde_json::to_value(&report).map_err(|cause| Error::LargeSum(cause.into()))?;
        spell(&mut answer, &time);
        for (number, group) in report.groups.iter().enumerate() {
            answer["groups"][number]["key"] = json!(group.shown);
        }
        warnings.truncate(10);
        answer["columns"] = json!(report.columns);
        answer["total"] = json!(total);
        answer["warnings"] = json!(warnings);
        Ok(answer)
    })
}

/// Nanoseconds become text, and each case gets its time as `ichno print` writes it.
fn spell(value: &mut Value, format: &TimeFormat) {
    match value {
        Value::Array(all) => {
            for value in all.iter_mut() {
                spell(value, format);
            }
        }
        Value::Object(members) => {
            if let Some(begin) = members.get("begin_ns").and_then(Value::as_i64) {
                members.insert("time".into(), format_time(begin, format).into());
            }
            for (key, value) in members {
                if key.ends_with("_ns") && value.is_number() {
                    *value = value.to_string().into()
                } else {
                    spell(value, format)
                }
            }
        }
        _ => {}
    }
}
