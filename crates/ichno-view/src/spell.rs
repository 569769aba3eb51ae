//! Reports in a form that the page's numbers cannot round.

use ichno_export::{TimeFormat, format_time};
use ichno_stream::Item;
use serde::Serialize;
use serde_json::Value;

use crate::error::Error;

const WARNINGS: usize = 10;

/// Nanoseconds become text, and each case gets its time as `ichno print` writes it.
pub fn spelled(report: &impl Serialize, format: &TimeFormat) -> Result<Value, Error> {
    let mut value = serde_json::to_value(report).map_err(|cause| Error::LargeSum(cause.into()))?;
    spell(&mut value, format);
    Ok(value)
}

/// Notes that keep the first warnings of an analysis.
pub fn keeping(warnings: &mut Vec<String>) -> impl FnMut(Item) + Send {
    |item| match item {
        Item::Warning(warning) if warnings.len() < WARNINGS => warnings.push(warning.to_string()),
        _ => {}
    }
}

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
