//! Starts a command, and holds it back until its probes are in place.

use std::ffi::{CString, OsString};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;

use nix::unistd::{Uid, User};
use rustix::process::Gid;

use super::{Environment, signals};
use crate::Error;

/// If this is dropped before its release, or ichno dies, the command never runs.
pub(crate) struct Launched {
    pub pid: u32,
    pub program: OsString,
    gate: Option<PipeWriter>,
    outcome: mpsc::Receiver<io::Result<()>>,
}

struct Credentials {
    user: rustix::process::Uid,
    group: Gid,
    groups: Vec<Gid>,
}

impl Launched {
    #[allow(unsafe_code)]
    pub fn hold(
        words: &[OsString],
        environment: &Environment,
        user: Option<&str>,
    ) -> Result<Self, Error> {
        let program = words.first().cloned().unwrap_or_default();
        let failed = |source| Error::Launch { program: program.display().to_string(), source };
        let mut command = Command::new(&program);
        command.args(words.iter().skip(1)).envs(&environment.0);
        let credentials = user.map(|name| credentials(name, &mut command)).transpose()?.flatten();
        let (mut gate_exit, gate) = io::pipe().map_err(failed)?;
        let (mut pid_reader, mut pid_writer) = io::pipe().map_err(failed)?;
        // Orphans become ours, so a program that puts itself in the background is followed too.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .map_err(|error| failed(error.into()))?;
        let gate_number = gate.as_raw_fd();
        // SAFETY: the closure only makes system calls. In the child, the copy of the gate's
        // descriptor is never used or closed again.
        unsafe {
            command.pre_exec(move || {
                libc::close(gate_number);
                signals::restore();
                if let Some(Credentials { user, group, groups }) = &credentials {
                    rustix::thread::set_thread_groups(groups)?;
                    rustix::thread::set_thread_gid(*group)?;
                    rustix::thread::set_thread_uid(*user)?;
                }
                pid_writer.write_all(&std::process::id().to_ne_bytes())?;
                if gate_exit.read_exact(&mut [0]).is_err() {
                    libc::_exit(127);
                }
                Ok(())
            });
        }
        let (sender, outcome) = mpsc::channel();
        let spawner = std::thread::Builder::new().spawn(move || {
            // The session waits for the child, along with all of its orphans.
            let spawned = command.spawn().map(drop);
            drop(command);
            let _ = sender.send(spawned);
            // A child that asks for a signal at its parent's death would get it when this thread ends.
            loop {
                std::thread::park();
            }
        });
        spawner.map_err(failed)?;
        let mut pid = [0; 4];
        if let Err(error) = pid_reader.read_exact(&mut pid) {
            return Err(failed(outcome.recv().ok().and_then(Result::err).unwrap_or(error)));
        }
        Ok(Self { pid: u32::from_ne_bytes(pid), program, gate: Some(gate), outcome })
    }

    pub fn release(&mut self) -> Result<(), Error> {
        if let Some(mut gate) = self.gate.take() {
            // If the child has been killed meanwhile, its status tells.
            let _ = gate.write_all(&[0]);
        }
        let outcome = self.outcome.recv().unwrap_or(Ok(()));
        outcome
            .map_err(|source| Error::Launch { program: self.program.display().to_string(), source })
    }
}

/// Also gives the command that user's variables. `None` if ichno is that user already.
fn credentials(name: &str, command: &mut Command) -> Result<Option<Credentials>, Error> {
    let unknown = || Error::UnknownUser { name: name.to_owned() };
    let by_number = || User::from_uid(Uid::from_raw(name.parse().ok()?)).ok()?;
    let user = User::from_name(name).ok().flatten().or_else(by_number).ok_or_else(unknown)?;
    if user.uid == Uid::effective() {
        return Ok(None);
    } else if !Uid::effective().is_root() {
        return Err(Error::UserNeedsRoot);
    }
    let groups =
        nix::unistd::getgrouplist(&CString::new(&*user.name).map_err(|_| unknown())?, user.gid);
    command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    Ok(Some(Credentials {
        user: rustix::process::Uid::from_raw(user.uid.as_raw()),
        group: Gid::from_raw(user.gid.as_raw()),
        groups: groups
            .map_err(|_| unknown())?
            .iter()
            .map(|group| Gid::from_raw(group.as_raw()))
            .collect(),
    }))
}
