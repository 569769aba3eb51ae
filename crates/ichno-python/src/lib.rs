//! `ichno._native`, the half of the Python package that touches every event. What users call is in
//! `python/ichno`, and `_native.pyi` there describes this module.
//!
//! **It is fast** because other threads read and merge while Python works, and a field becomes a
//! Python object only when it is asked for.

mod analysis;
mod arrow;
mod babeltrace1;
mod bt2;
mod event;
mod feed;
mod follower;
mod notes;
mod reader;
mod value;

use std::ffi::OsString;

use ichno_export::TimeFormat;
use jiff::tz::TimeZone;
use pyo3::prelude::*;

// Tables are large and new, and its huge pages spare them most page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::import_exception!(ichno._errors, Error);

fn error(error: impl ToString) -> PyErr {
    Error::new_err(error.to_string())
}

#[pyfunction]
fn run_command(py: Python<'_>, words: Vec<OsString>, own_command: Vec<OsString>) -> u8 {
    py.detach(|| ichno::run(words, own_command))
}

#[pyfunction]
fn format_time(time_ns: i64, rfc3339: bool) -> String {
    let local = || TimeFormat::TimeOfDay(TimeZone::system());
    ichno_export::format_time(time_ns, &if rfc3339 { TimeFormat::Rfc3339 } else { local() })
}

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{
        analysis::{
            check_json, diff_json, export_json, latency_json, profile_json, ros2_json, runs_in,
            sched_json, tree_json,
        },
        arrow::{Batches, TableReader},
        babeltrace1::Babeltrace1Event,
        bt2::Messages,
        bt2::message::{ClockSnapshot, EventConst, EventMessage, Message, Packet},
        bt2::shape::Shape,
        event::{Event, Events},
        follower::Follower,
        format_time,
        notes::Note,
        reader::Reader,
        run_command,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn add_fields(module: &super::Bound<'_, super::PyModule>) -> super::PyResult<()> {
        super::bt2::field::add_classes(module)
    }
}
