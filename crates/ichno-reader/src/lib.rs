//! Reads CTF 1.8 and CTF 2 traces as one stream of events and losses, in time order.
//!
//! **The caller** opens folders with [`Reader::open`], narrows the selection if it likes, and
//! iterates over [`Item`]s. Anything that makes the events incomplete arrives among them.
//!
//! ```
//! use ichno_reader::{Item, Reader, Value};
//!
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/trace");
//! let reader = Reader::open([folder])?.named(["bench:request"])?;
//! let mut health_checks = 0;
//! for item in reader.items() {
//!     match item {
//!         Item::Event(event) if event.get("path") == Some(Value::Text("/health".into())) => {
//!             health_checks += 1;
//!         }
//!         Item::Loss(loss) => eprintln!("{loss}"),
//!         Item::Damage(damage) => eprintln!("{damage}"),
//!         _ => {}
//!     }
//! }
//! assert_eq!(health_checks, 3);
//! # Ok::<(), ichno_reader::Error>(())
//! ```
//!
//! **The library** finds every trace under the folders, joins rotated files and chunks, drops
//! duplicate packets, absorbs the known faults of producers, and reads past damage. Times are
//! integer nanoseconds from the clock's origin, and never pass through a float.
//!
//! **It is fast** because it orders events by their headers alone and decodes a payload only when
//! asked. [`Reader::begin`] skips whole packets, and [`Reader::partitions`] gives pieces that
//! threads read independently. Memory does not grow with the length of a trace.

mod cast;
mod catalog;
mod discover;
mod event;
mod fields;
mod file;
mod follow;
mod index;
mod lane;
mod loss;
mod merge;
mod note;
mod packet;
mod parallel;
mod pool;
mod reader;
mod recording;
mod scan;
mod sequence;
mod slice;
mod source;
mod stream;
mod summary;
mod time;
mod trace;
mod walk;
mod watch;

pub use event::{Event, Value};
pub use note::{Damage, Error, Item, Loss, LossKind, Warning};
pub use reader::{Items, Partition, Reader};

/// For ichno's own crates. Nothing here is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::cast::Cast;
    pub use crate::catalog::Catalog;
    pub use crate::discover::read_metadata;
    pub use crate::fields::{Decoded, Decoders, Filter, Place, field_names};
    pub use crate::follow::Follow;
    pub use crate::merge::{Batch, BatchItems};
    pub use crate::note::{Boundary, Circumstances, Window};
    pub use crate::packet::Packet;
    pub use crate::parallel::map_batches;
    pub use crate::reader::{catalog, nearest};
    pub use crate::recording::{ClassKey, ichno_format, is_unfinished};
    pub use crate::scan::{Chunk, Entry, NO_TIME};
    pub use crate::slice::{Slice, slices};
    pub use crate::source::Detail;
    pub use crate::stream::Stream;
    pub use crate::summary::{StreamSummary, Summary, summarize};
    pub use crate::time::{TimeSyntax, parse_time};
    pub use crate::trace::Trace;
    pub use crate::watch::Watch;
}
