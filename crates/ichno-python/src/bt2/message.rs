//! Event messages, their events and their clock snapshots.

use std::sync::{Arc, Mutex};

use ichno_ctf::decode::same_bytes;
use ichno_ctf::model::Scope;
use ichno_stream::Event;
use pyo3::basic::CompareOp;
use pyo3::exceptions::{PyKeyError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator};

use super::field::member;
use super::shape::{Shape, make, wrap};
use crate::value::{Object, with_decoder};

/// What the events of a class share.
pub struct Class {
    source: Py<PyAny>,
    cls: Py<PyAny>,
    name: Py<PyAny>,
    clock: Py<PyAny>,
    /// In the order of [`Scope::NAMED`].
    roots: [Option<Py<Shape>>; 4],
    /// Each name's root, and its index there.
    members: Py<PyDict>,
    /// By stream: the last common context and, once it has come twice, its field.
    contexts: Mutex<[Context; 8]>,
    /// By stream: the last packet's address, and the object that keeps it alive.
    packets: Mutex<[Option<KnownPacket>; 8]>,
}

type Context = (Vec<u8>, Option<Py<PyAny>>);
type KnownPacket = (usize, Py<PyAny>);

impl Class {
    pub fn new(source: &Object<'_>, number: usize) -> PyResult<Self> {
        let (cls, name, clock, roots, members) =
            source.call_method1("describe", (number,))?.extract()?;
        Ok(Self {
            source: source.clone().unbind(),
            cls,
            name,
            clock,
            roots,
            members,
            contexts: Mutex::default(),
            packets: Mutex::default(),
        })
    }
}

#[pyclass(frozen, subclass, name = "_MessageConst", module = "bt2.message")]
pub struct Message;

#[pymethods]
impl Message {
    #[new]
    #[pyo3(signature = (*_arguments))]
    fn new(_arguments: Object<'_>) -> Self {
        Self
    }
}

#[pyclass(frozen, freelist = 4, extends = Message, name = "_EventMessageConst", module = "bt2.message")]
pub struct EventMessage {
    #[pyo3(get)]
    event: Py<EventConst>,
}

impl EventMessage {
    pub fn create(py: Python<'_>, event: Event, class: Arc<Class>) -> PyResult<Py<PyAny>> {
        let event = Py::new(py, EventConst { event, class })?;
        Ok(Py::new(py, PyClassInitializer::from(Message).add_subclass(Self { event }))?.into_any())
    }
}

#[pymethods]
impl EventMessage {
    #[getter]
    fn default_clock_snapshot(&self, py: Python<'_>) -> PyResult<ClockSnapshot> {
        let EventConst { event, class } = self.event.get();
        let no_clock = || PyValueError::new_err("the event's stream has no clock");
        let ns_from_origin = event.time_ns().ok_or_else(no_clock)?;
        Ok(ClockSnapshot::new(class.clock.clone_ref(py), event.parts().2.cycles, ns_from_origin))
    }
}

#[pyclass(
    frozen,
    freelist = 4,
    get_all,
    name = "_ClockSnapshotConst",
    module = "bt2.clock_snapshot"
)]
pub struct ClockSnapshot {
    clock_class: Py<PyAny>,
    value: u64,
    ns_from_origin: i64,
}

#[pymethods]
impl ClockSnapshot {
    #[new]
    fn new(clock_class: Py<PyAny>, value: u64, ns_from_origin: i64) -> Self {
        Self { clock_class, value, ns_from_origin }
    }

    fn __richcmp__(&self, other: i128, operation: CompareOp) -> bool {
        operation.matches(i128::from(self.value).cmp(&other))
    }
}

#[pyclass(frozen, freelist = 4, mapping, name = "_EventConst", module = "bt2.event")]
pub struct EventConst {
    pub event: Event,
    class: Arc<Class>,
}

type Root<'py> = PyResult<Option<Object<'py>>>;

impl EventConst {
    pub fn scope_of(&self, shape: &Py<Shape>) -> Scope {
        let is_it = |root: &Option<Py<Shape>>| root.as_ref().is_some_and(|root| root.is(shape));
        Scope::NAMED[self.class.roots.iter().position(is_it).expect("the root was made of it")]
    }

    fn root<'py>(this: &Bound<'py, Self>, index: usize) -> Root<'py> {
        let shape = this.get().class.roots[index].as_ref();
        shape.map(|shape| wrap(shape.bind(this.py()), this.clone().into_any())).transpose()
    }
}

#[pymethods]
impl EventConst {
    #[getter]
    fn name(&self) -> &Py<PyAny> {
        &self.class.name
    }

    #[getter]
    fn id(&self) -> u64 {
        self.event.class().id
    }

    #[getter]
    fn cls(&self) -> &Py<PyAny> {
        &self.class.cls
    }

    #[getter]
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.class
            .source
            .bind(py)
            .getattr(pyo3::intern!(py, "streams"))?
            .get_item(self.event.parts().0.rank)
    }

    #[getter]
    fn packet(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let (stream, packet, _) = self.event.parts();
        let address = Arc::as_ptr(packet).addr();
        let make = || {
            let arguments = (stream.rank, Packet(packet.clone()));
            self.class.source.call_method1(py, pyo3::intern!(py, "packet"), arguments)
        };
        // Making it runs Python code, during which another thread may come here.
        let Ok(mut packets) = self.class.packets.try_lock() else { return make() };
        let slot = stream.rank % packets.len();
        match &mut packets[slot] {
            Some((known, object)) if *known == address => Ok(object.clone_ref(py)),
            other => Ok(other.insert((address, make()?)).1.clone_ref(py)),
        }
    }

    #[getter]
    fn payload_field<'py>(this: &Bound<'py, Self>) -> Root<'py> {
        Self::root(this, 0)
    }

    #[getter]
    fn specific_context_field<'py>(this: &Bound<'py, Self>) -> Root<'py> {
        Self::root(this, 1)
    }

    #[getter]
    fn common_context_field<'py>(this: &Bound<'py, Self>) -> Root<'py> {
        let py = this.py();
        let Self { event, class } = this.get();
        // Making a field can run Python code, which may come here again.
        let (Some(bytes), Some(shape), Ok(mut contexts)) =
            (event.context_bytes(), &class.roots[2], class.contexts.try_lock())
        else {
            return Self::root(this, 2);
        };
        let slot = event.parts().0.rank % contexts.len();
        let (known, field) = &mut contexts[slot];
        if !same_bytes(known, bytes) {
            bytes.clone_into(known);
            *field = None;
            return Self::root(this, 2);
        } else if field.is_none() {
            let whole = with_decoder(|decoder| {
                event
                    .scope(decoder, Scope::CommonContext)
                    .map(|root| make(shape.bind(py), root))
                    .transpose()
            });
            *field = whole?.map(Bound::unbind);
        }
        Ok(field.as_ref().map(|field| field.bind(py).clone()))
    }

    #[pyo3(signature = (key, default = None))]
    fn get<'py>(
        this: &Bound<'py, Self>,
        key: &Object<'py>,
        default: Option<Object<'py>>,
    ) -> Root<'py> {
        let event = this.get();
        let Some(place) = event.class.members.bind(key.py()).get_item(key)? else {
            return Ok(default);
        };
        let (root, index): (usize, usize) = place.extract()?;
        if Scope::NAMED[root] == Scope::CommonContext {
            // Most events share this with the one before, and so need no new field.
            let context = Self::common_context_field(this)?.expect("it has a member");
            return member(context.cast_exact()?, key);
        }
        let shape = event.class.roots[root].as_ref().expect("it has a member").get();
        shape.member(key.py(), event, Scope::NAMED[root], index).map(Some)
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, key: &Object<'py>) -> PyResult<Object<'py>> {
        Self::get(this, key, None)?.ok_or_else(|| PyKeyError::new_err(key.clone().unbind()))
    }

    fn __contains__(&self, key: &Object<'_>) -> PyResult<bool> {
        self.class.members.bind(key.py()).contains(key)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.class.members.bind(py).try_iter()
    }

    fn __len__(&self, py: Python<'_>) -> usize {
        self.class.members.bind(py).len()
    }

    /// Before Babeltrace 2.1, an event had no length and so was always true.
    fn __bool__(&self) -> bool {
        true
    }

    fn keys<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        view(this, "KeysView")
    }

    fn values<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        view(this, "ValuesView")
    }

    fn items<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        view(this, "ItemsView")
    }
}

fn view<'py>(event: &Bound<'py, EventConst>, name: &str) -> PyResult<Object<'py>> {
    event.py().import("collections.abc")?.call_method1(name, (event,))
}

#[pyclass(frozen, module = "ichno._native")]
pub struct Packet(pub Arc<ichno_stream::Packet>);

#[pymethods]
impl Packet {
    #[getter]
    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn context<'py>(&self, shape: &Bound<'py, Shape>) -> Root<'py> {
        with_decoder(|decoder| self.0.context(decoder).map(|root| make(shape, root)).transpose())
    }
}
