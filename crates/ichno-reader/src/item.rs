//! The elements of a trace.

use crate::event::Event;
use crate::loss::Loss;
use crate::note::{Damage, Warning};

/// One element of a trace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Item {
    /// A recorded event.
    Event(Event),
    /// Events or packets that the tracer itself reported missing.
    Loss(Loss),
    /// Part of a file is not as its tracer should have written it. Reading goes on after it.
    Damage(Damage),
    /// Something to know that leaves every event sound, such as a stray file.
    Warning(Warning),
}

/// An iterator over [`Item`]s, which stay valid after it moves on.
#[derive(Debug)]
pub struct Items(pub(crate) ichno_stream::Items);

impl Iterator for Items {
    type Item = Item;

    #[inline]
    fn next(&mut self) -> Option<Item> {
        self.0.find_map(|item| match item {
            ichno_stream::Item::Event(event) => Some(Item::Event(Event(event))),
            ichno_stream::Item::Loss(loss) => Some(Item::Loss(Loss(loss))),
            ichno_stream::Item::Damage(damage) => Some(Item::Damage(Damage(damage))),
            ichno_stream::Item::Warning(warning) => Some(Item::Warning(Warning(warning))),
            ichno_stream::Item::Boundary(_) => None,
        })
    }
}
