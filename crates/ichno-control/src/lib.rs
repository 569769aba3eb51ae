//! Decides what a recording takes and keeps, and runs the recordings that have a name.
//!
//! **Any recording** gets its writer from a [`Storage`], its `--where` from [`filter`], and its
//! snapshots from [`Occasions`].
//!
//! **A named session** is a process that [`create`] starts and [`serve`] runs. It holds a [`Plan`], which
//! each [`Request`] may change. Its socket lies in a folder that only its user can enter, and a lock
//! beside the socket ends with the process, so a killed session is in nobody's way.
//!
//! [`lttng`] has what the stand-ins for LTTng's programs need besides.
//!
//! This crate is internal to ichno and has no stable API.

mod client;
pub mod detach;
mod error;
pub mod filter;
pub mod lttng;
mod plan;
mod protocol;
mod recording;
mod registry;
mod server;
mod storage;
mod triggers;

pub use client::{ask, create, sessions};
pub use error::Error;
pub use plan::{Change, Channel, Domain, EventRule, Output, Plan};
pub use protocol::{Reply, Request, State, Status};
pub use recording::Describe;
pub use server::serve;
pub use storage::Storage;
pub use triggers::{Complaints, Occasions, Slow};
