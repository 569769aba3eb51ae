//! A script's probes in the kernel itself: at tracepoints, system calls, functions and perf events.
//!
//! **The caller** attaches [`Probe`]s, each with the routines of its two ends. They stay idle until it
//! [`start`](Hooks::start)s them. It then reads [`Hits`], and asks for what was [folded](Hooks::folded).
//!
//! **The library** emits a program for each, which tests, keeps and sums up what its routine says, and
//! delivers the rest. All system calls share two programs.

mod attach;
mod folds;
mod hits;
mod leaves;
mod program;
mod state;
mod syscalls;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use attach::Attacher;
use folds::Folds;
pub use hits::{Header, Hit, Hits};
use ichno_capture::routine::{Folded, Frame, Routine};
use state::State;

use crate::btf::Btf;
pub use crate::sys::PerfEvent;
use crate::uprobes::Attachment;
use crate::{Error, missing_privilege};

/// At a system call, the registers of a routine are its six arguments, and then these.
pub const SYSCALL_NUMBER: u16 = 6;
pub const SYSCALL_RESULT: u16 = 7;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    Tracepoint(String),
    /// One by its usual name, or else all.
    Syscall(Option<&'static str>),
    Function {
        name: String,
        address: u64,
        /// Its type in BTF, if its parameters and its result are all in registers.
        typed: Option<Typed>,
    },
    Instruction {
        function: String,
        address: u64,
    },
    Perf(PerfEvent),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Typed {
    pub id: u32,
    pub module: Option<String>,
    pub parameters: usize,
}

/// A place's number, and its routine.
pub type End = (u32, Arc<(Routine, Frame)>);

pub struct Probe {
    pub hook: Hook,
    /// The entry and any return, each with the number that its hits carry.
    pub ends: [Option<End>; 2],
}

pub struct Settings<'a> {
    pub btf: Option<&'a Btf>,
    pub buffer_bytes: u64,
    /// Hits have their thread's name.
    pub has_names: bool,
    pub thread_words: usize,
    pub settings: usize,
    /// Of the script's timers. Sums are kept apart from one tick to the next.
    pub intervals: Vec<u64>,
}

pub struct Hooks {
    state: Arc<State>,
    folds: Folds,
    _attachment: Attachment,
    /// The functions that the kernel cannot probe.
    pub skipped: Vec<String>,
    /// The functions of whose open calls the kernel follows only a few.
    pub limited: Vec<String>,
}

impl Hooks {
    pub fn attach(probes: &[Probe], settings: &Settings<'_>) -> Result<(Self, Hits), Error> {
        if !ichno_capture::machine::IS_KNOWN {
            return Err(Error::OtherMachine);
        } else if let Some(missing) = missing_privilege() {
            return Err(missing);
        }
        let state = Arc::new(State::new(probes, settings)?);
        let folds = Folds::new(probes, &settings.intervals)?;
        let mut attacher = Attacher::new(&state, &folds, settings.btf);
        attacher.attach_all(probes)?;
        let Attacher { attachment, programs, skipped, limited, .. } = attacher;
        let hits = Hits::new(state.clone(), programs)?;
        Ok((Self { state, folds, _attachment: attachment, skipped, limited }, hits))
    }

    /// `time` is the kernel's, from which the timers count. `targets` are the target's processes.
    pub fn start(&mut self, time: u64, settings: &[i64], targets: &[u32]) {
        let words = self.state.words.long_words();
        for (word, &value) in words[state::SETTINGS..].iter().zip(settings) {
            word.store(value as u64, Relaxed);
        }
        for &pid in targets {
            self.state.add_member(pid);
        }
        self.folds.start = time;
        words[state::START].store(time, Relaxed);
        words[state::IS_ON].store(1, Release);
    }

    /// Visits what was summed up until the kernel's `time`, and has not been taken yet.
    pub fn folded(&mut self, time: u64, take: &mut dyn FnMut(&Folded<'_>) -> bool) {
        self.folds.drain(time, take);
    }
}
