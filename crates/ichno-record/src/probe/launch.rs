//! Starts a command, and holds it back until its probes are in place.
#![allow(unsafe_code)]

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::Error;

/// If this is dropped, or ichno dies, the command never runs.
pub struct Held {
    pub pid: u32,
    program: String,
    gate: PipeWriter,
    /// Closed by a successful `exec`.
    failure: PipeReader,
}

impl Held {
    /// This process must have only one thread.
    pub fn new(command: &mut Command) -> Result<Self, Error> {
        let program = command.get_program().display().to_string();
        let failed = |source| Error::Launch { program: program.clone(), source };
        let ((mut wait, gate), (failure, mut tell)) =
            (io::pipe().map_err(failed)?, io::pipe().map_err(failed)?);
        // Orphans become ours, so a program that puts itself in the background is followed too.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .map_err(|error| failed(error.into()))?;
        // SAFETY: no other thread can hold a lock that the child needs.
        match unsafe { libc::fork() } {
            ..0 => Err(failed(io::Error::last_os_error())),
            0 => {
                drop(gate);
                if wait.read_exact(&mut [0]).is_ok() {
                    let _ =
                        tell.write_all(&command.exec().raw_os_error().unwrap_or(0).to_ne_bytes());
                }
                // SAFETY: it has no precondition.
                unsafe { libc::_exit(127) }
            }
            pid => Ok(Self { pid: pid as u32, program, gate, failure }),
        }
    }

    pub fn release(mut self) -> Result<(), Error> {
        let (_, mut number) = (self.gate.write_all(&[0]), [0; 4]);
        match self.failure.read_exact(&mut number) {
            Ok(()) => Err(Error::Launch {
                program: self.program,
                source: io::Error::from_raw_os_error(i32::from_ne_bytes(number)),
            }),
            Err(_) => Ok(()),
        }
    }
}
