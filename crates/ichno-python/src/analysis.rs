//! The commands' results, as the JSON that they print.

use std::fmt::Display;
use std::path::PathBuf;

use ichno_analysis::latency::{Measure, Options};
use ichno_analysis::{check, latency, profile, sched};
use ichno_ctf::model::Version;
use ichno_export::Format;
use ichno_model::Pairing;
use ichno_stream::{Item, Notes};
use pyo3::prelude::*;
use serde::Serialize;

use crate::error;
use crate::feed::Feed;
use crate::notes::Listener;
use crate::reader::Reader;

fn run<T: Serialize, E: Display + Send + 'static>(
    py: Python<'_>,
    reader: &Reader,
    listener: &Listener,
    work: impl FnOnce(&ichno_stream::Reader, Notes<'_>) -> Result<T, E> + Send + 'static,
) -> PyResult<String> {
    let mut feed = Feed::<Result<Result<String, E>, Item>>::start(&reader.0, |reader, sender| {
        let result = work(&reader, &mut |item| _ = sender.send(Err(item)));
        _ =
            sender
                .send(Ok(result
                    .map(|report| serde_json::to_string(&report).expect("its keys are strings"))));
    })?;
    while let Some(message) = feed.next(py)? {
        match message {
            Err(note) => listener.note(py, &note)?,
            Ok(result) => {
                return result.map_err(error).and_then(|json| listener.finish(py).map(|()| json));
            }
        }
    }
    Err(error("the analysis ended without a result"))
}

#[pyfunction(name = "check")]
pub fn check_json(
    py: Python<'_>,
    reader: &Reader,
    listener: Listener,
    clock_field: Option<String>,
) -> PyResult<String> {
    run(py, reader, &listener, move |reader, notes| {
        check::run(reader, clock_field.as_deref(), notes)
    })
}

#[derive(FromPyObject)]
pub enum PlainMeasure {
    Period(String),
    Calls(Vec<PathBuf>),
    Pairs(String, String, Vec<String>, bool),
}

/// Without a measure, of system calls.
#[pyfunction(name = "latency")]
pub fn latency_json(
    py: Python<'_>,
    reader: &Reader,
    listener: Listener,
    measure: Option<PlainMeasure>,
    by: Vec<String>,
    slowest: u16,
    why: bool,
) -> PyResult<String> {
    let measure = measure.map_or(Measure::Syscalls, |measure| match measure {
        PlainMeasure::Period(event) => Measure::Period(event),
        PlainMeasure::Calls(binaries) => Measure::Calls { binaries },
        PlainMeasure::Pairs(from, to, matching, across_threads) => {
            Measure::Pairs(Pairing { from, to, matching, across_threads })
        }
    });
    let options = Options { measure, by, slowest: slowest.into(), bucket_cases: false, why };
    run(py, reader, &listener, move |reader, notes| latency::run(reader, &options, notes))
}

#[pyfunction(name = "sched")]
pub fn sched_json(
    py: Python<'_>,
    reader: &Reader,
    listener: Listener,
    slowest: u16,
) -> PyResult<String> {
    run(py, reader, &listener, move |reader, notes| sched::run(reader, slowest.into(), notes))
}

#[pyfunction(name = "profile")]
pub fn profile_json(
    py: Python<'_>,
    reader: &Reader,
    listener: Listener,
    is_off_cpu: bool,
    has_tree: bool,
    is_by_thread: bool,
) -> PyResult<String> {
    let options = profile::Options { is_off_cpu, has_tree, is_by_thread };
    run(py, reader, &listener, move |reader, notes| profile::run(reader, options, notes))
}

#[pyfunction(name = "export")]
pub fn export_json(
    py: Python<'_>,
    reader: &Reader,
    listener: Listener,
    format: (String, Option<String>, Vec<PathBuf>),
    is_off_cpu: bool,
    path: PathBuf,
) -> PyResult<String> {
    let format = match (&*format.0, format.1.as_deref(), &format.2[..]) {
        ("folded", None, []) => Format::Folded { is_off_cpu },
        ("pprof", None, []) => Format::Pprof { is_off_cpu },
        _ if is_off_cpu => return Err(error("`off_cpu` goes with folded and pprof")),
        ("parquet", None, []) => Format::Parquet,
        ("csv", None, []) => Format::Csv,
        ("perfetto", None, binaries) => Format::Perfetto(binaries.into()),
        ("ctf", None, []) => Format::Ctf(None),
        ("ctf", Some("1.8"), []) => Format::Ctf(Some(Version::Ctf1)),
        ("ctf", Some("2"), []) => Format::Ctf(Some(Version::Ctf2)),
        _ => {
            return Err(error(
                "the formats are parquet, csv, folded, pprof, perfetto (with `binary`) and ctf (with `ctf` as \"1.8\" or \"2\")",
            ));
        }
    };
    run(py, reader, &listener, move |reader, notes| {
        ichno_export::export(reader, &format, &path, notes)
    })
}
