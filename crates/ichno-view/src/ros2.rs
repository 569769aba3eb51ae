//! `ichno ros2` for a range of time.

use ichno_analysis::ros2::{Options, run};
use ichno_export::TimeFormat;
use serde_json::{Value, json};

use crate::cache::Work;
use crate::scan::Source;
use crate::spell::{keeping, spelled};

pub fn prepare(source: &Source, range: (i64, i64), time: &TimeFormat) -> Work<Value> {
    let reader = source.reader.clone().within(range);
    let time = time.clone();
    Box::new(move |watch| {
        let mut warnings = Vec::new();
        let options = Options { slowest: 1, ..Options::default() };
        let report = run(&reader.watched(watch), &options, &mut keeping(&mut warnings))?;
        let mut answer = spelled(&report, &time)?;
        for (number, callback) in report.callbacks.iter().enumerate() {
            answer["callbacks"][number]["trigger"] = json!(callback.trigger);
        }
        answer["warnings"] = json!(warnings);
        Ok(answer)
    })
}
