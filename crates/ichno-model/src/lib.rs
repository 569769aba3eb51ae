//! What a trace says happened: its hosts, processes and threads, their states and their slices.
//!
//! Only this crate pairs events, names threads and follows the scheduler. Whatever shows a number
//! takes it from here, so two views of one trace cannot disagree.
//!
//! **The caller** makes a [`Survey`] of the open traces and runs an [`Observer`] over it. The
//! observer is told of each [`Slice`], [`StateSpan`] and [`CpuRun`] as it ends, with the [`Doubt`]
//! that lost events cast on it.
//!
//! **The library** learns what each event class means from its producer's file in `producers`.
//! It keeps only what is open, so memory does not grow with the events. A [`History`] saves that
//! state at any step, and a later [`Model`] goes on from there.
//!
//! **It is fast** because all cores reduce events to [`Record`]s of a few words, and only those
//! pass through the one thread that keeps the state.
//!
//! This crate is internal to ichno and has no stable API.

mod addresses;
mod call_stacks;
mod calls;
pub mod causes;
mod circumstances;
mod continuation;
mod entities;
mod error;
mod gather;
mod happening;
mod history;
mod interrupts;
mod intervals;
pub mod key;
mod lookups;
mod losses;
mod meaning;
mod model;
mod observer;
mod pairing;
mod producers;
mod reading;
mod record;
mod resolve;
pub mod ros2;
mod rtos;
mod runs;
mod scheduler;
mod stacks;
mod step;
mod survey;
pub mod sync;
mod task_event;
mod tasks;
mod waiting;

pub use call_stacks::{CallStacks, Function};
pub use causes::Timelines;
pub use continuation::Continuation;
pub use entities::{Cpu, Entities, Identity, Thread, grown};
pub use error::Error;
pub use happening::{Edge, Happening, Source, Wake};
pub use history::History;
pub use interrupts::{Interrupt, OpenInterrupts};
pub use lookups::{Lookup, Lookups};
pub use losses::{Doubt, LossWindow, Losses, Topic};
pub use meaning::{Meaning, Process};
pub use model::{Model, Options};
pub use observer::{Change, CpuRun, Facts, Observer, Seen, Slice, State, StateSpan};
pub use pairing::{Pairing, classes_matching};
pub use producers::{Shortage, shortage_hint, syscall_of, thread_hint};
pub use reading::Input;
pub use record::Record;
pub use runs::Run;
pub use stacks::{Ending, Frame};
pub use step::{Act, Callee, SliceKind, Step, Switch};
pub use survey::Survey;
