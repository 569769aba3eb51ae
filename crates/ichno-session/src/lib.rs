//! One recording: a target, its sources of events, a clock, and a sink.
//!
//! **The caller** gives [`Options`] and a [`Sink`] to [`run`], and gets a [`Summary`] at the end. A
//! [`trace::Writer`] is a sink, and so is a probe script.
//!
//! **The library** starts the target or [`attach`]es to it, and drains each source in one loop: the threads'
//! [`rings`], which tracepoints and patches write, the kernel's [`probes`], its own events ([`kernel`])
//! and [`stacks`]. It trusts nothing in a program's memory.
//! For every thread, the events kept and the losses add up to those attempted.
//!
//! **The program never waits for it**, unless the user has chosen that, and its standard error is
//! its own: whatever cannot be recorded is a [`Remark`].
//!
//! This crate is internal to ichno and has no stable API.

mod attach;
mod budget;
mod catalog;
mod clock;
mod context;
mod descriptors;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hooks;
mod images;
mod kernel;
mod kernel_sink;
pub mod libraries;
mod options;
mod own_event;
mod pace;
mod probes;
mod reachable;
mod remark;
mod rings;
mod session;
mod setup;
mod sink;
mod socket;
mod source;
mod stacks;
mod steering;
mod summary;
mod target;
pub mod trace;
mod versions;
mod wording;

pub use attach::{Program, home, programs};
pub use catalog::{Catalog, FilePlan};
pub use error::Error;
pub use ichno_bpf::events::{event_names as kernel_event_names, syscall_names};
pub use ichno_bpf::missing_privilege;
pub use ichno_ring::class;
pub use kernel_sink::{Channel, KernelItem, Origin, StackReason};
pub use options::{
    Backend, Budget, CallLimits, Functions, KernelSources, Mode, Options, Probes, Rule, Target,
    Tracepoints,
};
pub use reachable::Reachable;
pub use remark::Remark;
pub use session::{Controller, Session, run, run_controlled};
pub use sink::{Both, Content, Event, Hit, Loss, Needs, Observer, Sink, Start, Track};
pub use stacks::Spaces;
pub use summary::{FileReport, Lost, Summary};
pub use target::Selector;
pub use target::maps::{self, Mappings};
pub use target::signals::{catch as catch_signals, is_interrupted, remember_sigpipe, wake_session};
pub use wording::{listed, printable};
