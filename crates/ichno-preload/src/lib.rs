//! Stands in for the libraries of LTTng-UST 2.13 to 2.16, so that its programs record into ichno's rings.
//!
//! **The program** registers its tracepoints and its providers' descriptors, as it would with LTTng.
//!
//! **The library** joins each tracepoint to the provider's own generated probe, and gives that probe
//! a channel whose operations write to the thread's ring. There is no daemon and no thread.
//!
//! It is loaded into every program that a recorder starts or `ichno env` is set for, so it does nothing until a program
//! shows that it uses LTTng. What stable Rust cannot export (variadic functions, a thread-local) is
//! in `shim/`; `crates/ichno-session/build.rs` links the two.

mod abi;
mod allocator;
mod channel;
mod describe;
mod loaded;
mod log;
mod registry;
mod resting;
