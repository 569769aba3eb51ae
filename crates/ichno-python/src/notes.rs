//! Hands losses, damage and warnings to `ichno._errors.Listener`, which decides what they cause.

use std::path::Path;

use ichno_stream::Item;
use pyo3::prelude::*;

#[pyclass(frozen, get_all, module = "ichno._native")]
#[derive(Default)]
pub struct Note {
    /// `damage`, `warning`, or the kind of a loss.
    kind: &'static str,
    message: String,
    path: std::ffi::OsString,
    rank: usize,
    count: u64,
    times: (Option<i64>, Option<i64>),
    likely: (Option<i64>, Option<i64>),
    cycles: (Option<u64>, Option<u64>),
    is_clipped: bool,
}

impl Note {
    pub fn new(item: &Item) -> Option<Self> {
        let note = |kind, message: &dyn ToString, path: &Path| Self {
            kind,
            message: message.to_string(),
            path: path.into(),
            ..Self::default()
        };
        Some(match item {
            Item::Loss(loss) => Self {
                rank: loss.stream().rank,
                count: loss.count(),
                times: (loss.begin_ns(), loss.end_ns()),
                likely: loss.likely_ns(),
                cycles: loss.cycles(),
                is_clipped: loss.is_clipped(),
                ..note(loss.kind().name(), loss, loss.stream_path())
            },
            Item::Damage(damage) => note("damage", damage, damage.path()),
            Item::Warning(warning) => note("warning", warning, Path::new("")),
            _ => return None,
        })
    }
}

#[derive(FromPyObject)]
#[pyo3(transparent)]
pub struct Listener(Py<PyAny>);

impl Listener {
    pub fn note(&self, py: Python<'_>, item: &Item) -> PyResult<()> {
        self.0.call_method1(py, "note", (Note::new(item),)).map(drop)
    }

    /// Raises the damage that was met, once.
    pub fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.0.call_method0(py, "finish").map(drop)
    }
}
