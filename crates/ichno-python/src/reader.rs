//! Open traces and a selection, from which everything else starts.

use std::ffi::OsString;
use std::path::PathBuf;

use ichno_model::sync::{corrections, parse_messages, synchronize};
use ichno_stream::{Detail, OpenOptions, Slice, TimeSyntax, parse_time, slices};
use jiff::tz::TimeZone;
use pyo3::prelude::*;

use crate::error;
use crate::event::Events;
use crate::feed::{Feed, Items};
use crate::notes::{Listener, Note};

type PlainSlice = ((i64, i64), Vec<Vec<u64>>);

#[pyclass(frozen, module = "ichno._native")]
pub struct Reader(pub ichno_stream::Reader);

#[pymethods]
impl Reader {
    #[new]
    #[pyo3(signature = (paths, shift_ns = 0, casts = Vec::new(), time_field = None, resync = false))]
    fn new(
        py: Python<'_>,
        paths: Vec<PathBuf>,
        shift_ns: i128,
        casts: Vec<String>,
        time_field: Option<String>,
        resync: bool,
    ) -> PyResult<Self> {
        let options = OpenOptions {
            casts: casts
                .iter()
                .map(|cast| cast.parse())
                .collect::<Result<_, _>>()
                .map_err(error)?,
            time_field: time_field.map(|text| text.parse()).transpose().map_err(error)?,
        };
        let reader =
            py.detach(|| ichno_stream::Reader::open_with(&paths, &options)).map_err(error)?;
        Ok(Self(reader.shifted(shift_ns).resyncing(resync)))
    }

    fn with_trace_offset(&self, trace: &str, offset_ns: i128) -> PyResult<Self> {
        self.0.clone().with_trace_offset(trace, offset_ns).map(Self).map_err(error)
    }

    fn with_mapping(&self, path: PathBuf) -> PyResult<Self> {
        self.0.clone().with_mapping(&path).map(Self).map_err(error)
    }

    /// By stream: the times at which it begins and ends, if it has any.
    fn extents(&self) -> Vec<Option<(i64, i64)>> {
        self.0.catalog().streams.iter().map(|stream| self.0.extent(stream)).collect()
    }

    fn synchronized(&self, py: Python<'_>, messages: Vec<String>) -> PyResult<Self> {
        let described = messages.iter().map(|text| parse_messages(text));
        let described = described.collect::<Result<Vec<_>, _>>().map_err(error)?;
        py.detach(|| synchronize(self.0.clone(), &described)).map(Self).map_err(error)
    }

    /// As JSON.
    fn corrections(&self) -> String {
        serde_json::to_string(&corrections(&self.0)).expect("its keys are strings")
    }

    fn parse_time(&self, text: &str) -> PyResult<i64> {
        let syntax = TimeSyntax { zone: TimeZone::system(), cycles: false };
        parse_time(text, &syntax, &self.0).map_err(error)
    }

    fn between(&self, begin: Option<i64>, end: Option<i64>) -> PyResult<Self> {
        let mut reader = self.0.clone();
        if let Some(begin) = begin {
            reader = reader.begin(begin).map_err(error)?;
        }
        if let Some(end) = end {
            reader = reader.end(end).map_err(error)?;
        }
        Ok(Self(reader))
    }

    fn named(&self, globs: Vec<String>) -> PyResult<Self> {
        self.0.clone().named(globs).map(Self).map_err(error)
    }

    fn filtered(&self, condition: &str) -> PyResult<Self> {
        ichno_script::select(self.0.clone(), condition).map(Self).map_err(error)
    }

    fn intersected(&self) -> PyResult<Self> {
        self.0.clone().intersected().map(Self).map_err(error)
    }

    fn slices(&self, py: Python<'_>, bytes: u64) -> PyResult<Vec<PlainSlice>> {
        let mut feed =
            Feed::start(&self.0, move |reader, sender| drop(sender.send(slices(&reader, bytes))))?;
        Ok(feed.next(py)?.into_iter().flatten().map(|slice| (slice.range, slice.starts)).collect())
    }

    fn sliced(&self, slice: PlainSlice) -> Self {
        Self(self.0.clone().sliced(Slice { range: slice.0, starts: slice.1 }))
    }

    fn events(&self, py: Python<'_>, listener: Listener) -> PyResult<Events> {
        Events::start(py, &self.0, listener)
    }

    /// What the packets' headers tell.
    fn notes(&self, py: Python<'_>) -> PyResult<Vec<Note>> {
        let mut items = Items::start(&self.0.clone().detailed(Detail::Headers))?;
        let mut notes = Vec::new();
        while let Some(item) = items.next(py)? {
            notes.extend(Note::new(&item));
        }
        Ok(notes)
    }

    fn names(&self) -> Vec<&str> {
        self.0.catalog().classes().map(|(_, class)| class.name()).collect()
    }

    /// Each trace's metadata, in CTF 2's language.
    fn metadata(&self) -> Vec<String> {
        self.0
            .catalog()
            .traces
            .iter()
            .map(|trace| ichno_ctf::write::to_json(trace.class()))
            .collect()
    }

    /// By rank: the trace's index, the class's id, the stream's id and its path.
    fn streams(&self) -> Vec<(usize, u64, u64, OsString)> {
        let streams = self.0.catalog().streams.iter();
        streams.map(|s| (s.trace.number, s.class_id(), s.id, s.path().into())).collect()
    }
}
