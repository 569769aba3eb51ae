//! Tables through Arrow's C stream interface, which needs no Arrow library on Python's side.

use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::{ArrowError, SchemaRef};
use ichno_export::table::{self, Part, Table};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error;
use crate::feed::Feed;
use crate::notes::Listener;
use crate::reader::Reader;

type Capsule<'py> = PyResult<Bound<'py, PyCapsule>>;

fn capsule(
    py: Python<'_>,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send + 'static,
) -> Capsule<'_> {
    let stream = FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, schema)));
    PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
}

enum Stop {
    NobodyListens,
    Failed(ichno_export::Error),
}

impl From<ichno_export::Error> for Stop {
    fn from(error: ichno_export::Error) -> Self {
        Self::Failed(error)
    }
}

/// One pass over the trace, which begins when its first part is asked for.
struct Pass {
    reader: ichno_stream::Reader,
    tables: Arc<[Table]>,
    listener: Listener,
    feed: Option<Feed<Result<Part, ichno_export::Error>>>,
}

impl Pass {
    fn next(&mut self, py: Python<'_>) -> PyResult<Option<Vec<(usize, RecordBatch)>>> {
        let feed = match &mut self.feed {
            Some(feed) => feed,
            None => {
                let tables = self.tables.clone();
                self.feed.insert(Feed::start(&self.reader, move |reader, sender| {
                    let outcome = table::read(&reader, &tables, |part| {
                        sender.send(Ok(part)).map_err(|_| Stop::NobodyListens)
                    });
                    if let Err(Stop::Failed(error)) = outcome {
                        _ = sender.send(Err(error));
                    }
                })?)
            }
        };
        let Some(part) = feed.next(py)?.transpose().map_err(error)? else {
            return self.listener.finish(py).map(|()| None);
        };
        for note in part.notes.iter() {
            self.listener.note(py, note)?;
        }
        Ok(Some(part.batches))
    }
}

/// For a pass with one table. The consumer may call it on any thread.
impl Iterator for Pass {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = |py: Python<'_>| loop {
            match Pass::next(self, py).map(|part| part.map(|mut batches| batches.pop())) {
                Ok(Some(None)) => {}
                Ok(last) => return last.flatten().map(|(_, batch)| Ok(batch)),
                // The interface carries only text.
                Err(error) => {
                    return Some(Err(ArrowError::ExternalError(
                        error.to_string().replace('\0', "").into(),
                    )));
                }
            }
        };
        Python::attach(batch)
    }
}

/// Tables that are yet to be read.
#[pyclass(frozen, module = "ichno._native")]
pub struct TableReader {
    reader: ichno_stream::Reader,
    tables: Arc<[Table]>,
}

#[pymethods]
impl TableReader {
    /// Without a name, one table for each selected name.
    #[new]
    fn new(reader: &Reader, name: Option<&str>, columns: Option<Vec<String>>) -> PyResult<Self> {
        let tables = match name {
            Some(name) => vec![Table::named(&reader.0, name, columns.as_deref()).map_err(error)?],
            None => Table::all(&reader.0),
        };
        Ok(Self { reader: reader.0.clone(), tables: tables.into() })
    }

    fn empty(&self) -> Vec<Batches> {
        let empty = |table: &Table| Batches {
            name: table.name.clone(),
            schema: table.schema.clone(),
            batches: Vec::new(),
        };
        self.tables.iter().map(empty).collect()
    }

    fn load(&self, py: Python<'_>, listener: Listener) -> PyResult<Vec<Batches>> {
        let mut all = self.empty();
        let mut pass = self.pass(listener);
        while let Some(batches) = Pass::next(&mut pass, py)? {
            for (table, batch) in batches {
                all[table].batches.push(batch);
            }
        }
        Ok(all)
    }

    fn stream<'py>(&self, py: Python<'py>, listener: Listener) -> Capsule<'py> {
        capsule(py, self.tables[0].schema.clone(), self.pass(listener))
    }
}

impl TableReader {
    fn pass(&self, listener: Listener) -> Pass {
        Pass { reader: self.reader.clone(), tables: self.tables.clone(), listener, feed: None }
    }
}

/// A table in memory.
#[pyclass(frozen, module = "ichno._native")]
pub struct Batches {
    #[pyo3(get)]
    name: String,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

#[pymethods]
impl Batches {
    #[getter]
    fn columns(&self) -> Vec<&String> {
        self.schema.fields().iter().map(|field| field.name()).collect()
    }

    #[getter]
    fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> Capsule<'py> {
        // The interface lets a producer keep its own types, and any others could round.
        drop(requested_schema);
        capsule(py, self.schema.clone(), self.batches.clone().into_iter().map(Ok))
    }
}
