//! Selects among the events of a stored trace.

use std::sync::Arc;

use ichno_ctf::decode::Field;
use ichno_reader::internal::{Decoded, Filter, NO_TIME, Place, catalog, field_names};
use ichno_reader::{Error, Reader};

use super::compile::Selection;
use super::evaluate::{Event, Node};
use crate::diagnostic::{Result, Source};

/// Narrows `reader` to the events for which `text` is true.
pub fn select(reader: Reader, text: &str) -> Result<Reader, Error> {
    let source = Source { name: "where".into(), text: text.into() };
    let nodes = compile(&reader, text).map_err(|error| Error::new(source.render(&error)))?;
    Ok(reader.filtered(Arc::new(Where(nodes))))
}

fn compile(reader: &Reader, text: &str) -> Result<Vec<Node<Place>>> {
    let mut selection = Selection::parse(text)?;
    let mut nodes = Vec::new();
    for (number, (trace, class)) in catalog(reader).classes().enumerate() {
        nodes.push(if reader.wants(number) {
            selection.compile(class.name(), &|name| Place::find(trace, class, name))?
        } else {
            Node::Unknown
        });
    }
    selection.complaint(|| field_names(reader)).map_or(Ok(nodes), Err)
}

/// The expression, by class number.
#[derive(Debug)]
struct Where(Vec<Node<Place>>);

impl Filter for Where {
    fn applies(&self, class: usize) -> bool {
        !matches!(self.0[class], Node::Unknown)
    }

    fn test(&self, event: &Decoded<'_>) -> Option<bool> {
        self.0[event.class_number()].truth(event)
    }
}

impl Event<Place> for Decoded<'_> {
    #[inline]
    fn field(&self, place: Place) -> Option<Field<'_>> {
        self.get(place).content()
    }

    #[inline]
    fn time_ns(&self) -> Option<i64> {
        Some(self.entry.time).filter(|&time| time != NO_TIME)
    }
}
