//! `--where`: an expression over an event's fields, compiled for each event class.
//!
//! As in SQL, what depends on a field that the event lacks is unknown, and selects nothing.
//! [`select`] applies it to a stored trace, and [`Live`] to events that are being recorded.

mod compile;
mod evaluate;
mod live;
mod stored;

pub(crate) use compile::pattern;
pub use live::{Live, LiveEvent};
pub use stored::select;
