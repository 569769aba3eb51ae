//! What the kernel can tell: uprobes, [`events`] and scripts' [`hooks`], with eBPF programs that are emitted here, and
//! [`perf`] events.
//!
//! **The caller** makes a [`Kernel`], has it load each file's probe sites, and attaches those to one
//! process or to the file. It reads [`Hits`], and [`TaskEvents`] to learn of the target's processes.
//!
//! **The library** chooses for each function a way to see its returns that cannot harm the program
//! ([`place`]), and emits programs that capture values and count each thread's losses ([`emit`]). It
//! needs no compiler or tracefs, uses BTF only where there is some, and never stops a process.
//!
//! This crate is internal to ichno and has no stable API.

mod assembler;
pub mod btf;
mod calling;
mod costs;
mod emit;
mod error;
pub mod events;
mod hits;
pub mod hooks;
mod jumps;
mod kernel;
mod maps;
pub mod perf;
mod place;
mod ring;
mod shape;
mod shared;
mod steps;
mod symbols;
mod sys;
mod tasks;
mod uprobes;

pub use costs::TrapCosts;
pub use error::{Error, missing_privilege};
pub use hits::{Hit, Hits};
pub use kernel::{Kernel, Settings};
pub use maps::Drops;
pub use place::{Caveats, Trap};
pub use symbols::{KernelSymbol, KernelSymbols};
pub use tasks::{TaskEvent, TaskEvents};
pub use uprobes::{Attachment, Scope, Uprobes};
