//! What a probe takes from a program: the contract between scripts and back ends.
//!
//! **A script's plan** is a list of [`Site`]s, each with a [`CapturePlan`] of [`LocationExpression`]s over
//! registers and memory. **A back end** evaluates those where the program runs, and delivers
//! hits in time order. Everything else that the script does is computed later, from the hits.
//!
//! This crate is internal to ichno and has no stable API.

mod expression;
mod identity;
pub mod machine;
mod outline;
pub mod patch;
mod plan;
pub mod routine;
mod site;
#[cfg(feature = "syscalls")]
pub mod syscall;

pub use expression::{Arithmetic, LocationExpression};
pub use identity::{ProbeIdentity, ProbeKind, SourceLine, Variables};
pub use outline::Outline;
pub use plan::{
    CapturePlan, Captured, Kind, Output, PlanError, SAVES, TEXT_BYTES, TEXT_ROOM, VALUES,
};
pub use site::{FieldFormat, Role, SavedField, Site, TAIL_CALL, Thread};
