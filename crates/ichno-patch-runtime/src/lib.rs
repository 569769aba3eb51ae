//! The library that patches functions inside a traced program, and takes their hits.
//!
//! **The recorder** decides every patch; `ichno_capture::patch` is the contract. **This library**
//! asks for each file's patches as it is loaded ([`loader`], [`client`]), checks and applies them
//! ([`apply`]), and writes a record at each hit ([`hit`]).
//!
//! **The program cannot tell**, because no state follows its control flow, and because the library
//! calls only the C library itself ([`bind`]), on a stack of its own ([`unseen`]).
//!
//! **It is fast** because a usual hit calls nothing. On x86-64, one that captures no value takes only a
//! few dozen instructions. What differs between processors is in [`native`].
//!
//! This crate is internal to ichno and has no stable API.
#![cfg(all(feature = "embedded", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![allow(unsafe_code)]

mod apply;
mod bind;
mod capture;
mod client;
mod costs;
mod dormant;
mod exec;
mod files;
mod hit;
mod loader;
mod memory;
#[cfg_attr(target_arch = "aarch64", path = "arm/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86/mod.rs")]
mod native;
mod open_calls;
mod record;
mod saves;
mod settings;
mod start;
mod stubs;
mod unseen;
