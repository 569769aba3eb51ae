//! Tracepoints that `ichno record` records.
//!
//! ```
//! use ichno_tracer::{Hex, event, labels, span};
//!
//! #[derive(Clone, Copy)]
//! enum State { Idle, Moving }
//! labels!(State { Idle, Moving });
//!
//! let (cycle, distances) = (7, vec![0.5, 1.25]);
//! let _cycle = span!("robot:cycle", number: u32 = cycle);
//! event!("robot:scan", state: State = State::Moving, distances: [f64] = distances);
//! event!(Warning, "robot:fault", code: Hex<u16> = Hex(0x1F), text: str = "stalled");
//! ```
//!
//! **The caller** names each field's type; [`Field`] lists them. Values are borrowed, and are not
//! evaluated unless the event is being recorded.
//!
//! **The library** writes each event to the calling thread's own ring, in memory that the recorder
//! holds. It starts no thread, keeps no descriptor, takes no lock and allocates nothing on the heap,
//! so the macros are safe in signal handlers, after `fork` and during exit. Without a recorder it
//! does nothing.
//!
//! **It is fast** because a disabled tracepoint is one load and one branch, and an enabled one
//! leaves converting the time and encoding the event to the recorder.

#[cfg(feature = "c-api")]
mod c_api;
mod claim;
mod environment;
mod field;
#[cfg(feature = "tracing")]
mod layer;
mod macros;
mod mapping;
mod process;
mod site;
mod thread;

pub use field::{Bytes, Field, Hex};
#[cfg(feature = "tracing")]
pub use layer::Layer;
pub use macros::{Level, Span};
pub use process::snapshot;

/// For the macros and ichno's own crates. Nothing here is stable.
#[doc(hidden)]
pub mod internal {
    pub use ichno_ring::class::{Describer, FieldType, Kind};

    pub use ichno_ring::sys::KeepErrno;

    pub use crate::field::Payload;
    pub use crate::macros::{describe, span};
    pub use crate::mapping::map_private;
    pub use crate::process::{attach, control, say};
    pub use crate::site::{Class, Site, emit};
    pub use crate::thread::{
        Reservation, Writer, commit, is_prepared, offsets, own_slot, prepare, rehearse, reserve,
        reserve_quickly, without_signals,
    };
}
