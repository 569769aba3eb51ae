//! `ichno.Event`, and the iterator that gives them.

use ichno_ctf::decode::Field;
use ichno_ctf::model::{FieldClass, Scope};
use ichno_stream::{Item, Reader, nearest};
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyType};

use crate::feed::Items;
use crate::notes::Listener;
use crate::value::{Dialect, Object, plain, with_decoder};

#[pyclass(module = "ichno._native")]
pub struct Events {
    items: Items,
    listener: Listener,
    /// By class number.
    names: Vec<Py<PyString>>,
}

#[pymethods]
impl Events {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Event>> {
        loop {
            match self.items.next(py)? {
                Some(Item::Event(event)) => {
                    let name = self.names[event.class_number()].clone_ref(py);
                    return Ok(Some(Event { name, event }));
                }
                Some(note) => self.listener.note(py, &note)?,
                None => return self.listener.finish(py).map(|()| None),
            }
        }
    }
}

impl Events {
    pub fn start(py: Python<'_>, reader: &Reader, listener: Listener) -> PyResult<Self> {
        let names =
            reader.catalog().classes().map(|(_, c)| PyString::intern(py, c.name()).unbind());
        Ok(Self { items: Items::start(reader)?, listener, names: names.collect() })
    }
}

/// One event. `event[key]` looks in the payload, and then in the contexts.
#[pyclass(frozen, mapping, module = "ichno")]
pub struct Event {
    #[pyo3(get)]
    pub name: Py<PyString>,
    pub event: ichno_stream::Event,
}

#[pymethods]
impl Event {
    /// Nanoseconds from the clock's origin; None where the trace has no clock.
    #[getter]
    fn time_ns(&self) -> Option<i64> {
        self.event.time_ns()
    }

    /// The same, as a Time.
    #[getter]
    fn time<'py>(&self, py: Python<'py>) -> PyResult<Option<Object<'py>>> {
        static TIME: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        self.time_ns().map(|ns| TIME.import(py, "ichno._time", "Time")?.call1((ns,))).transpose()
    }

    /// The name of the host that recorded it; None where its trace gives none.
    #[getter]
    fn host(&self) -> Option<&str> {
        self.event.trace().host_name()
    }

    /// The folder of its trace.
    #[getter]
    fn trace(&self) -> &std::ffi::OsStr {
        self.event.trace().path.as_os_str()
    }

    /// The payload.
    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.scope(py, Scope::Payload, Dialect::Ichno)
    }

    /// The fields of the packet's, the stream's and the event's context.
    #[getter]
    fn context<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let context = PyDict::new(py);
        let scopes = [Scope::PacketContext, Scope::CommonContext, Scope::SpecificContext];
        for (depth, (scope, prefix)) in
            scopes.into_iter().zip(["packet.", "stream.", ""]).enumerate()
        {
            with_decoder(|decoder| {
                let root = self.event.scope(decoder, scope);
                let mut shown =
                    root.iter().flat_map(Field::members).filter(|(m, _)| !m.class.has_role());
                shown.try_for_each(|(member, field)| {
                    // As in JSON, an inner scope keeps the plain name.
                    let is_hidden =
                        self.names(&scopes[depth + 1..]).any(|name| name == &*member.name);
                    let name = format!("{}{}", if is_hidden { prefix } else { "" }, member.name);
                    context.set_item(name, plain(py, field, Dialect::Ichno)?)
                })
            })?;
        }
        Ok(context)
    }

    fn __getitem__<'py>(&self, py: Python<'py>, key: &str) -> PyResult<Object<'py>> {
        self.get(py, key, None)?.ok_or_else(|| self.missing(key))
    }

    fn __contains__(&self, key: &str) -> bool {
        self.names(&Scope::NAMED).any(|name| name == key)
    }

    #[pyo3(signature = (key, default = None))]
    fn get<'py>(
        &self,
        py: Python<'py>,
        key: &str,
        default: Option<Object<'py>>,
    ) -> PyResult<Option<Object<'py>>> {
        let found =
            with_decoder(|d| self.event.field(d, key).map(|f| plain(py, f, Dialect::Ichno)));
        Ok(found.transpose()?.or(default))
    }

    /// The labels that an enumeration gives the field's value, or a bit map's active flags.
    fn labels(&self, key: &str) -> PyResult<Vec<String>> {
        let labels = |field: Field<'_>| field.labels().iter().map(ToString::to_string).collect();
        with_decoder(|decoder| self.event.field(decoder, key).map(labels))
            .ok_or_else(|| self.missing(key))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let time = self.time(py)?.map(|time| format!("[{time}] ")).unwrap_or_default();
        Ok(format!("<Event {time}{} {}>", self.name, self.fields(py)?))
    }
}

impl Event {
    pub fn scope<'py>(
        &self,
        py: Python<'py>,
        scope: Scope,
        dialect: Dialect,
    ) -> PyResult<Object<'py>> {
        with_decoder(|decoder| match self.event.scope(decoder, scope) {
            Some(root) => plain(py, root, dialect),
            None => Ok(PyDict::new(py).into_any()),
        })
    }

    fn names<'a>(&'a self, scopes: &'a [Scope]) -> impl Iterator<Item = &'a str> {
        let trace = self.event.parts().1.trace.class();
        let roots = scopes.iter().filter_map(|&scope| trace.root(self.event.class(), scope));
        roots.flat_map(FieldClass::members).map(|member| &*member.name)
    }

    fn missing(&self, key: &str) -> PyErr {
        let hint = nearest(key, &self.names(&Scope::NAMED).collect::<Vec<_>>());
        // A KeyError prints its text on one line.
        PyKeyError::new_err(format!(
            "`{}` has no field `{key}`{}",
            self.name,
            hint.to_string().replace("\n ", ";")
        ))
    }
}
