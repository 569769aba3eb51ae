//! The parts of the `bt2` stand-in that a loop meets for every event. The rest is Python, in
//! `ichno/compat/_modules/bt2`, whose `Source` makes every object that is not made here.

pub mod field;
pub mod message;
pub mod shape;

use std::sync::Arc;

use ichno_stream::{Boundary, Detail, Item};
use pyo3::prelude::*;

use crate::feed::Items;
use crate::notes::Note;
use crate::reader::Reader;
use message::{Class, EventMessage, Packet};

/// Gives event messages, and whatever the source makes of the other items.
#[pyclass(subclass, module = "ichno._native")]
pub struct Messages {
    items: Items,
    source: Py<PyAny>,
    /// By class number; described when first met.
    classes: Vec<Option<Arc<Class>>>,
}

#[pymethods]
impl Messages {
    #[new]
    fn new(reader: &Reader, source: Py<PyAny>) -> PyResult<Self> {
        let items = Items::start(&reader.0.clone().detailed(Detail::Boundaries))?;
        Ok(Self { items, source, classes: vec![None; reader.0.catalog().classes().count()] })
    }

    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        loop {
            let message = match self.items.next(py)? {
                Some(Item::Event(event)) => {
                    let number = event.class_number();
                    let class = match &mut self.classes[number] {
                        Some(class) => class,
                        none => none.insert(Arc::new(Class::new(self.source.bind(py), number)?)),
                    };
                    return EventMessage::create(py, event, class.clone()).map(Some);
                }
                Some(Item::Boundary(Boundary { stream, packet, is_end, cycles, time })) => {
                    let arguments = (stream.rank, packet.map(Packet), is_end, cycles, time);
                    self.source.call_method1(py, "boundary", arguments)?
                }
                Some(note) => self.source.call_method1(py, "note", (Note::new(&note),))?,
                None => return Ok(None),
            };
            if !message.is_none(py) {
                return Ok(Some(message));
            }
        }
    }
}
