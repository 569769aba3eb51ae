//! The stream of events and losses that ichno's own crates read. Nothing here is stable: programs
//! use `ichno-reader`.
//!
//! **Opening** finds the traces (`discover`, `archive`, `perf`), joins their chunks (`load`, `chunks`),
//! tells their hosts apart (`hosts`) and sorts their files into streams (`grouping`).
//!
//! **Reading** goes from a file's packets (`walk`, `resync`) to a stream's packets (`sequence`), to
//! their events and losses (`scan`, `gap`, `cursor`), to [`Batch`]es in time order (`merge`).
//!
//! **Following** a trace that grows makes a reader of each new stretch of it (`live`).
//!
//! **It is fast** because it orders events by their headers alone. [`map_batches`] gives each
//! batch to a thread, which decodes only the fields that it wants.

mod archive;
mod batch;
mod cast;
mod catalog;
mod chunk;
mod chunks;
mod cursor;
mod discover;
mod error;
mod event;
mod fields;
mod file;
mod gap;
mod grouping;
mod growth;
mod hosts;
mod index;
mod item;
mod live;
mod load;
mod loss;
mod merge;
mod names;
mod note;
mod packet;
mod parallel;
mod perf;
mod pool;
mod reader;
mod recording;
mod resync;
mod scan;
mod sequence;
mod short_clock;
mod slice;
mod source;
mod stage;
mod stream;
mod summary;
mod synchronization;
mod time;
mod time_field;
mod trace;
mod walk;
mod watch;

pub use batch::{Batch, BatchItems};
pub use cast::Cast;
pub use catalog::Catalog;
pub use chunk::{Chunk, Entry, NO_TIME};
pub use discover::{is_relay, read_metadata};
pub use error::Error;
pub use event::Event;
pub use fields::{Decoded, Decoders, Filter, Place};
pub use item::{Boundary, Item, Notes};
pub use live::{Follower, Rounds};
pub use load::OpenOptions;
pub use loss::{Circumstances, Loss, LossKind};
pub use names::{Nearest, nearest};
pub use note::{Damage, DamagePlace, Warning, Window};
pub use packet::Packet;
pub use parallel::map_batches;
pub use reader::{Items, Partition, Reader};
pub use recording::{ClassKey, ichno_format, is_unfinished};
pub use slice::{Slice, slices};
pub use source::Detail;
pub use stream::Stream;
pub use summary::{StreamSummary, Summary, summarize};
pub use synchronization::{HostClock, Synchronization};
pub use time::{TimeSyntax, parse_duration, parse_time};
pub use time_field::TimeField;
pub use trace::{Correction, Producer, Trace};
pub use watch::Watch;
