//! Plans patches: jumps that divert a few instructions of a function to a trampoline.
//!
//! **The caller** gives a file and its probe sites to [`plan`], and sends the result to
//! `ichno-patch-runtime`, which applies it inside the program. `ichno_capture::patch` is their contract.
//!
//! **The library** chooses how each function's returns are seen ([`probes`]), finds instructions
//! that can move ([`native`], for each processor), and writes the trampolines ([`image`]) and what they call ([`hooks`]).
//!
//! **The program cannot tell**, because a return is seen at the function's own `ret`. Its return
//! address is replaced only where no code that could look at it will run.
//!
//! This crate is internal to ichno and has no stable API.

mod hooks;
mod image;
mod moves;
#[cfg_attr(target_arch = "aarch64", path = "arm/mod.rs")]
#[cfg_attr(not(target_arch = "aarch64"), path = "x86/mod.rs")]
mod native;
mod probes;

use std::sync::Arc;

use ichno_capture::Site;
use ichno_capture::patch::Reply;
use ichno_symbols::Binary;
use ichno_symbols::code::Obstacle;
pub use image::Origin;

/// What is wanted of one file.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub sites: &'a [Site],
    /// The number that the first site's hits carry.
    pub first_site: u32,
    /// Functions that the runtime needs for itself, each with its hook's role.
    pub services: &'a [(u64, u16)],
    /// Calls are judged by their depth or duration.
    pub is_filtered: bool,
    /// The patches are made before any recorder has come.
    pub is_dormant: bool,
}

#[derive(Default)]
pub struct Patches {
    /// It describes the body. Its other members are the caller's to fill in.
    pub reply: Reply,
    pub body: Vec<u8>,
    /// What each part of the trampolines stands for, in order.
    pub origins: Arc<[Origin]>,
    /// The sites that get no hits, by index. A function is listed by its entry.
    pub skipped: Vec<(usize, Obstacle)>,
    /// The entries whose calls, where they leave by a jump that is not followed, go on in a patched entry.
    pub chained: Vec<usize>,
    /// Some service could not be patched.
    pub lacks_service: bool,
}

/// Why no function of the file can be patched, if so.
pub fn refusal(binary: &Binary) -> Option<Obstacle> {
    if !binary.is_native() {
        Some(Obstacle::OtherMachine)
    } else if binary.is_go() {
        Some(Obstacle::Go)
    } else {
        binary.is_static().then_some(Obstacle::Static)
    }
}

pub fn plan(binary: &Binary, wanted: Wanted<'_>) -> Patches {
    probes::Planner::new(binary, wanted).plan()
}
