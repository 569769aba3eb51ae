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
//! **The library** finds every trace in the folders or archives, joins rotated files and chunks, drops
//! duplicate packets, absorbs the known faults of producers, and reads past damage. Times are
//! integer nanoseconds from the clock's origin, and never pass through a float.
//!
//! **It is fast** because it orders events by their headers alone and decodes a payload only when
//! asked. [`Reader::begin`] skips whole packets, and [`Reader::partitions`] gives pieces that
//! threads read independently. Memory does not grow with the length of a trace.

#![warn(missing_docs)]

mod event;
mod item;
mod loss;
mod note;
mod reader;
mod value;

pub use event::Event;
pub use item::{Item, Items};
pub use loss::{Loss, LossKind};
pub use note::{Damage, Error, Warning};
pub use reader::{Partition, Reader};
pub use value::Value;
