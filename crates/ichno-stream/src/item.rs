//! The elements of the stream.

use std::sync::Arc;

use crate::event::Event;
use crate::loss::Loss;
use crate::note::{Damage, Warning};
use crate::packet::Packet;
use crate::stream::Stream;

/// One element of a trace.
#[derive(Clone, Debug)]
pub enum Item {
    /// A recorded event.
    Event(Event),
    /// Events or packets that the tracer itself reported missing.
    Loss(Loss),
    /// Part of a file is not as its tracer should have written it. Reading goes on after it.
    Damage(Damage),
    /// Something to know that leaves every event sound, such as a stray file.
    Warning(Warning),
    Boundary(Boundary),
}

/// Where a packet or a stream begins or ends; only with `Detail::Boundaries`.
#[derive(Clone, Debug)]
pub struct Boundary {
    pub stream: Arc<Stream>,
    /// `None` at the stream's end.
    pub packet: Option<Arc<Packet>>,
    pub is_end: bool,
    pub cycles: Option<u64>,
    /// Within the selected range, unlike `cycles`.
    pub time: Option<i64>,
}

impl Item {
    pub fn warning(message: impl Into<String>) -> Self {
        Self::Warning(Warning::new(message.into()))
    }
}

/// Takes every loss, damage and warning.
pub type Notes<'a> = &'a mut (dyn FnMut(Item) + Send);
