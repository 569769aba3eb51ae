//! The commands' results, as the JSON that they print.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;

use ichno_analysis::latency::{Measure, Options};
use ichno_analysis::{check, diff, latency, profile, ros2, sched};
use ichno_ctf::model::Version;
use ichno_export::{Format, tree};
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
    Pairs(String, String, Vec<String>, bool, bool),
}

/// The measure, which is system calls if there is none, then `by`, the lookups and `why`.
#[derive(FromPyObject)]
pub struct Question(Option<PlainMeasure>, Vec<String>, Vec<String>, bool);

impl Question {
    fn options(self) -> PyResult<Options> {
        let Self(measure, by, lookups, why) = self;
        let measure = measure.map_or(Measure::Syscalls, |measure| match measure {
            PlainMeasure::Period(event) => Measure::Period(event),
            PlainMeasure::Calls(binaries) => Measure::Calls { binaries },
            PlainMeasure::Pairs(from, to, matching, across_threads, fan_out) => {
                Measure::Pairs(Pairing { from, to, matching, across_threads, fan_out })
            }
        });
        let lookups =
            lookups.iter().map(|text| text.parse()).collect::<Result<_, _>>().map_err(error)?;
        Ok(Options { by, lookups, why, ..Options::new(measure) })
    }
}

#[pyfunction(name = "latency")]
pub fn latency_json(
    py: Python<'_>,
    reader: &Reader,
    listener: Listener,
    question: Question,
    slowest: u16,
) -> PyResult<String> {
    let options = Options { slowest: slowest.into(), ..question.options()? };
    run(py, reader, &listener, move |reader, notes| latency::run(reader, &options, notes))
}

/// `subject` is "latency", "ros2", "profile", or "" for the usual one.
#[pyfunction(name = "diff")]
pub fn diff_json(
    py: Python<'_>,
    sides: [Vec<PyRef<'_, Reader>>; 2],
    listener: Listener,
    question: Question,
    subject: &str,
) -> PyResult<String> {
    let options = question.options()?;
    let first = &sides[0][0];
    let subject = match subject {
        "latency" => diff::Subject::Latency(options),
        "ros2" => diff::Subject::Callbacks { why: options.why },
        "profile" => diff::Subject::Profile,
        _ => diff::Subject::usual(&first.0, options).map_err(error)?,
    };
    let runs = sides.each_ref().map(|side| Vec::from_iter(side.iter().map(|run| run.0.clone())));
    run(py, first, &listener, move |watched, notes| {
        let [before, after] =
            runs.map(|side| Vec::from_iter(side.into_iter().map(|run| run.watched_with(watched))));
        diff::run([&before, &after], &subject, notes)
    })
}

#[pyfunction]
pub fn runs_in(path: PathBuf) -> Vec<Vec<OsString>> {
    diff::runs_in(&path).into_iter().map(|run| run.into_iter().map(Into::into).collect()).collect()
}

/// With `is_dot`, the JSON is one string.
#[pyfunction(name = "ros2")]
pub fn ros2_json(
    py: Python<'_>,
    reader: &Reader,
    listener: Listener,
    chains: Vec<Vec<String>>,
    slowest: u16,
    why: bool,
    is_dot: bool,
) -> PyResult<String> {
    let options = ros2::Options { chains, slowest: slowest.into(), why, keeps_order: false };
    if is_dot {
        return run(py, reader, &listener, move |reader, notes| {
            ros2::run(reader, &options, notes).map(|own| ros2::dot(&own))
        });
    }
    run(py, reader, &listener, move |reader, notes| ros2::run(reader, &options, notes))
}

/// The JSON is one string, which holds the tree's own JSON.
#[pyfunction(name = "tree")]
pub fn tree_json(
    py: Python<'_>,
    reader: &Reader,
    listener: Listener,
    pruning: (Option<u64>, Option<usize>, Option<u32>),
    binaries: Vec<PathBuf>,
    why: bool,
) -> PyResult<String> {
    let (slower_than_ns, depth, tid) = pruning;
    let options = tree::Options { slower_than_ns, depth, tid, binaries, why, time: None };
    run(py, reader, &listener, move |reader, notes| {
        let mut out = Vec::new();
        tree::write(reader, &options, &mut out, notes)?.map_err(ichno_export::Error::Spool)?;
        Ok::<_, ichno_export::Error>(String::from_utf8_lossy(&out).into_owned())
    })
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
