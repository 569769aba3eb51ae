//! Tracepoints that `ichno record` records.
//!
//! ```
//! use ichno_tracer::{Hex, event, labels, span};
//!
//! #[derive(Clone, Copy)]
//! enum State { Idle, Moving }
//! labels!(State { Idle, Moving });
//!
//! let cycle = 7;
//! let distances = vec![0.5, 1.25];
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
//! only maps one small file, through which `ichno record -x` and sessions can reach it later.
//!
//! **It is fast** because a disabled tracepoint is one comparison, and an enabled one
//! leaves converting the time and encoding the event to the recorder.

#[cfg(feature = "c-api")]
mod c_api;
mod claim;
mod environment;
mod event;
mod field;
mod greeting;
mod hits;
mod keep;
#[cfg(feature = "tracing")]
mod layer;
mod link;
mod links;
mod macros;
mod mapping;
mod process;
mod rendezvous;
mod signals;
mod site;
mod start;
mod thread;
mod writer;

pub use field::{Bytes, Field, Hex};
#[cfg(feature = "tracing")]
pub use layer::Layer;
pub use macros::{Level, Span};
pub use start::snapshot;

/// For the macros and ichno's own crates. Nothing here is stable.
#[doc(hidden)]
pub mod internal {
    pub use ichno_ring::class::{Describer, FieldType, Kind};

    pub use ichno_ring::sys::KeepErrno;

    pub use crate::environment::lets_recorders_write;
    pub use crate::event::{Class, commit, reserve, reserve_hit, reserve_hit_quickly};
    pub use crate::field::Payload;
    pub use crate::hits::{
        is_arranged, is_prepared, look_up_dormant, own_slot, record_dormant_hit, rehearse,
        wants_dormant_hit,
    };
    pub use crate::macros::{describe, span};
    pub use crate::mapping::map_private;
    pub use crate::signals::without_signals;
    pub use crate::site::{Site, emit};
    pub use crate::start::{attach, attach_to_launcher, attach_to_offers, control, prepare, say};
    pub use crate::thread::offsets;
    pub use crate::writer::{Reservation, Writer};
}
