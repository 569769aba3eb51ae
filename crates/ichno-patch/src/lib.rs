//! The library that patches functions inside a traced program, and takes their hits.
//!
//! **The recorder** decides every patch; `ichno_capture::patch` is the contract. **This library**
//! applies them as files are loaded ([`files`]), and writes a record at each hit ([`hit`]).
//!
//! **The program cannot tell**, because no state follows its control flow. A call's return address
//! is replaced by a stub that is made once for that caller and function and never changes
//! ([`returns`]), so `longjmp`, exceptions, coroutines and `vfork` need no care.
//!
//! **It is fast** because a hit that captures no value takes a few dozen instructions ([`quick`]), and
//! any other usual hit calls nothing. All else happens [`aside`].
//!
//! This crate is internal to ichno and has no stable API.
#![cfg(all(feature = "embedded", target_arch = "x86_64"))]
#![allow(unsafe_code)]

mod aside;
mod client;
mod files;
mod hit;
mod memory;
mod quick;
mod returns;
mod saves;
