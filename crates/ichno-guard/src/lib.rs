//! The library that notices what a traced program does to its own environment.
//!
//! It is preloaded, and stands before some functions of the C library. Each does what it always
//! does, and besides:
//!
//! | the program | the guard |
//! | --- | --- |
//! | installs a seccomp filter | works out which of ichno's system calls that forbids ([`filter`]) |
//! | renames a thread | tells the recorder, with the time |
//! | calls `mlockall` | leaves ichno's memory out, where that would exceed the limit ([`lock`]) |
//! | starts a program without ichno's variables | tells the recorder |
//!
//! [`ichno_ring::sandbox`] is its contract with the tracers in the process.
//!
//! This crate is internal to ichno and has no stable API.

#[cfg(all(feature = "embedded", not(test)))]
mod departure;
pub mod filter;
#[cfg(all(feature = "embedded", not(test)))]
mod interpose;
pub mod lock;
