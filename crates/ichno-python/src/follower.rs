//! Follows a growing trace, round by round.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;

use crate::error;
use crate::notes::Listener;
use crate::reader::Reader;

#[pyclass(module = "ichno._native")]
pub struct Follower(Mutex<ichno_stream::Follower>);

#[pymethods]
impl Follower {
    #[new]
    fn new(paths: Vec<PathBuf>, casts: Vec<String>) -> PyResult<Self> {
        let casts =
            casts.iter().map(|cast| cast.parse()).collect::<Result<_, _>>().map_err(error)?;
        Ok(Self(ichno_stream::Follower::open(&paths, casts).map_err(error)?.into()))
    }

    /// Waits for new events. `None` once the recording has ended, or has passed `end_ns`.
    fn round(
        &mut self,
        py: Python<'_>,
        listener: Listener,
        end_ns: Option<i64>,
    ) -> PyResult<Option<Reader>> {
        let follower = self.0.get_mut().expect("it is never locked");
        while !follower.is_over()
            && follower.time_ns().zip(end_ns).is_none_or(|(now, end)| now <= end)
        {
            py.check_signals()?;
            py.detach(|| follower.poll()).map_err(error)?;
            for note in follower.take_notes() {
                listener.note(py, &note)?;
            }
            if follower.has_news() {
                return Ok(Some(Reader(follower.round())));
            }
        }
        Ok(None)
    }
}
