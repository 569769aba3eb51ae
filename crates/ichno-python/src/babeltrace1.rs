//! The part of a Babeltrace 1 event that a loop meets. `compat/_modules/babeltrace` adds the rest.

use ichno_ctf::model::Scope;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::event::Event;
use crate::value::{Dialect, Object, add_members, plain, with_decoder};

#[pyclass(frozen, subclass, mapping, module = "ichno._native")]
pub struct Babeltrace1Event {
    #[pyo3(get)]
    trace_collection: Py<PyAny>,
    #[pyo3(get, name = "_event")]
    event: Py<Event>,
    /// Once all of them have been asked for.
    fields: PyOnceLock<Py<PyDict>>,
}

#[pymethods]
impl Babeltrace1Event {
    #[new]
    fn new(trace_collection: Py<PyAny>, event: Py<Event>) -> Self {
        Self { trace_collection, event, fields: PyOnceLock::new() }
    }

    #[getter]
    fn name(&self, py: Python<'_>) -> Py<PyAny> {
        self.event.get().name.clone_ref(py).into_any()
    }

    #[getter]
    fn timestamp(&self) -> Option<i64> {
        self.event.get().event.time_ns()
    }

    #[getter]
    fn cycles(&self) -> u64 {
        self.event.get().event.parts().2.cycles
    }

    fn __getitem__<'py>(&self, field_name: &Object<'py>) -> PyResult<Object<'py>> {
        self.find(field_name)?.ok_or_else(|| PyKeyError::new_err(field_name.clone().unbind()))
    }

    #[pyo3(signature = (field_name, default = None))]
    fn get<'py>(
        &self,
        field_name: &Object<'py>,
        default: Option<Object<'py>>,
    ) -> PyResult<Option<Object<'py>>> {
        Ok(self.find(field_name)?.or(default))
    }

    fn _scope_at<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Object<'py>> {
        self.event.get().scope(py, Scope::ALL[index], Dialect::Babeltrace1)
    }

    fn _all(&self, py: Python<'_>) -> PyResult<&Py<PyDict>> {
        self.fields.get_or_try_init(py, || {
            let all = PyDict::new(py);
            for scope in Scope::ALL {
                with_decoder(|decoder| {
                    let root = self.event.get().event.scope(decoder, scope);
                    root.map_or(Ok(()), |root| add_members(&all, root, Dialect::Babeltrace1))
                })?;
            }
            Ok(all.unbind())
        })
    }
}

impl Babeltrace1Event {
    /// Where scopes share a name, the innermost one's field is meant.
    fn find<'py>(&self, key: &Object<'py>) -> PyResult<Option<Object<'py>>> {
        let py = key.py();
        if let Some(all) = self.fields.get(py) {
            return all.bind(py).get_item(key);
        }
        let Ok(name) = key.extract::<&str>() else { return Ok(None) };
        let event = &self.event.get().event;
        with_decoder(|decoder| {
            let field = event.field_in(decoder, Scope::ALL.into_iter().rev(), name);
            field.map(|field| plain(py, field, Dialect::Babeltrace1)).transpose()
        })
    }
}
