//! Selects among the events of a stored trace.

use std::sync::Arc;

use ichno_ctf::decode::Field;
use ichno_stream::{Decoded, Filter, NO_TIME, Place, Reader};

use super::compile::Selection;
use super::evaluate::{Event, Node};
use crate::diagnostic::{Diagnostic, Result, SelectionError};

/// Narrows `reader` to the events for which `text` is true.
pub fn select(reader: Reader, text: &str) -> Result<Reader, SelectionError> {
    let (nodes, complaint) =
        compile(&reader, text).map_err(|fault| SelectionError::new(text, fault))?;
    let reader = match complaint.map(|fault| SelectionError::new(text, fault)) {
        None => reader,
        // The events that have the field may be still to come.
        Some(error) if reader.is_growing() => reader.with_warning(format!("so far, {error}")),
        Some(error) => return Err(error),
    };
    Ok(reader.filtered(Arc::new(Where(nodes))))
}

/// Also returns what is wrong for all of these classes, and might be right for another.
fn compile(reader: &Reader, text: &str) -> Result<(Vec<Node<Place>>, Option<Diagnostic>)> {
    let mut selection = Selection::parse(text)?;
    let mut nodes = Vec::new();
    // These two names mean an event's origin only where no event has such a field.
    let fields = reader.field_names();
    let [means_host, means_trace] = ["host", "trace"].map(|name| !fields.contains(&name));
    for (number, (trace, class)) in reader.catalog().classes().enumerate() {
        selection.constants.clear();
        selection.constants.extend(means_host.then(|| ("host", trace.host_label())));
        selection
            .constants
            .extend(means_trace.then(|| ("trace", trace.path.display().to_string())));
        nodes.push(if reader.wants(number) {
            selection.compile(class.name(), &|name| Place::find(trace, class, name))?
        } else {
            Node::Unknown
        });
    }
    Ok((nodes, selection.complaint(|| fields)))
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
