//! Answers one program's requests. `ichno_capture::patch` gives their form.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ichno_capture::patch::{READY, Reply, Request, WORKING, advice, request};
use ichno_ring::sys::monotonic_ns;
use zerocopy::{FromZeros, IntoBytes};

use super::plans::{Loaded, Outcome};
use super::prober::Prober;
use crate::catalog::PatchCosts;
use crate::images::Image;
use crate::libraries;
use crate::remark::Unreached;
use crate::target::maps::{self, Mapping};
use crate::target::processes;

/// How often a waiting program hears that ichno still runs.
const HEARTBEAT: Duration = Duration::from_millis(50);
const LONGEST_NAME: u64 = 1 << 16;

/// What is known of the process at the other end. It waits meanwhile, so this stays true.
struct Peer {
    pid: u32,
    mappings: Vec<Mapping>,
    program: PathBuf,
    root: PathBuf,
    is_sandboxed: bool,
    is_debugged: bool,
}

impl Peer {
    fn new(pid: u32) -> Self {
        let status = processes::living_process(pid).and_then(|process| process.status().ok());
        Self {
            pid,
            mappings: maps::of_process(pid),
            program: maps::program(pid).unwrap_or_default(),
            root: maps::root(pid),
            is_sandboxed: status
                .as_ref()
                .is_some_and(|status| status.seccomp.is_some_and(|mode| mode != 0)),
            is_debugged: status.as_ref().is_some_and(processes::is_debugged),
        }
    }

    /// The file that has its dynamic section at `dynamic`. The program has an empty name.
    fn open(&mut self, name: &Path, dynamic: u64) -> Option<Loaded> {
        let mapping = self.mappings.iter().find(|mapping| mapping.addresses.contains(&dynamic));
        let (file, path) = match mapping {
            Some(mapping) => (mapping.open().ok()?, mapping.path.clone()),
            // A process that is not dumpable hides its mappings. The runtime checks each byte that it replaces.
            None => open_in(self.pid, name)?,
        };
        if name.as_os_str().is_empty() {
            // The kernel takes the loader for the program, where the loader was asked to run it.
            self.program.clone_from(&path);
        }
        Some(self.loaded(file, path, name))
    }

    fn loaded(&self, file: File, path: PathBuf, name: &Path) -> Loaded {
        let program = self.program.clone();
        Loaded {
            file: file.into(),
            path,
            name: name.to_owned(),
            program,
            root: self.root.clone(),
            is_out_of_reach: false,
        }
    }
}

/// Opens a regular file by the name that a process has for it, and gives its real path.
fn open_in(pid: u32, name: &Path) -> Option<(File, PathBuf)> {
    let own = Some(name.to_owned()).filter(|name| name.is_absolute());
    let path = [maps::path_in(pid, name)].into_iter().chain(own).find(|path| path.is_file())?;
    let file = File::open(path).ok()?;
    let real = crate::target::maps::path_of(&file).read_link().ok()?;
    Some((file, real))
}

pub(crate) fn serve(prober: &Prober, mut client: UnixStream) -> io::Result<()> {
    let pid = rustix::net::sockopt::socket_peercred(&client)?.pid.as_raw_pid() as u32;
    let mut peer = None;
    let mut last_patched = None;
    let mut request = Request::new_zeroed();
    while client.read_exact(request.as_mut_bytes()).is_ok() {
        let mut name = Vec::new();
        (&client).take(request.name_bytes.min(LONGEST_NAME)).read_to_end(&mut name)?;
        let name = PathBuf::from(OsString::from_vec(name));
        let [first, second, third] = request.numbers;
        match request.kind {
            request::FILE => {
                let (reply, outcome) = while_working(&client, || {
                    let peer = peer.get_or_insert_with(|| {
                        let peer = Peer::new(pid);
                        prober.note_mappings(pid, &peer.mappings);
                        peer
                    });
                    answer(prober, peer, &name, first, second)
                })?;
                client.write_all(&[&[READY], reply.as_bytes()].concat())?;
                if let Some(outcome) = outcome {
                    client.write_all(&outcome.patches.body)?;
                    last_patched = Some((first, outcome));
                }
            }
            request::IMAGE => {
                if let Some((images, (base, outcome))) = prober.images().zip(last_patched.take()) {
                    let addresses = first..first.saturating_add(outcome.patches.reply.image_bytes);
                    let origins = outcome.patches.origins.clone();
                    images.add(
                        pid,
                        monotonic_ns(),
                        Image { addresses, base, origins, pool: second },
                    );
                }
            }
            request::COSTS => {
                prober.note_costs(PatchCosts {
                    quick_ns: first,
                    general_ns: second,
                    reading_stamps: third,
                });
                client.write_all(&[READY])?;
            }
            request::EXEC => {
                if let Some((file, path)) = open_in(pid, &name) {
                    let loaded = Loaded::program(file, path, name, pid);
                    while_working(&client, || prober.program_starts(pid, loaded, first == 1))?;
                }
                client.write_all(&[READY])?;
            }
            _ => break,
        }
    }
    Ok(())
}

/// There is an outcome only if its body is to be sent.
fn answer(
    prober: &Prober,
    peer: &mut Peer,
    name: &Path,
    base: u64,
    dynamic: u64,
) -> (Reply, Option<Arc<Outcome>>) {
    let (depth, min_stamps) = prober.limits();
    let mut reply = Reply {
        depth,
        min_stamps,
        advice: if peer.is_sandboxed { advice::SANDBOXED } else { 0 },
        ..Reply::default()
    };
    let loaded = peer.open(name, dynamic);
    let path = loaded
        .as_ref()
        .map_or(if name.as_os_str().is_empty() { &peer.program } else { name }, |loaded| {
            &loaded.path
        });
    if libraries::is_own(path) {
        return (reply, None);
    }
    let outcome = loaded.as_ref().map(|loaded| prober.file_is_loaded(loaded));
    let Some(outcome) = outcome
        .filter(|outcome| outcome.layout.dynamic_section == Some(dynamic.wrapping_sub(base)))
    else {
        prober.file_is_unreached(path, Unreached::Unreadable);
        return (reply, None);
    };
    let has_sites = outcome.file.as_ref().is_some_and(|file| file.plan.is_asked_for())
        && !outcome.is_for_kernel;
    if peer.is_debugged && has_sites {
        prober.file_is_unreached(path, Unreached::Debugger);
    }
    if !peer.is_debugged {
        reply = Reply { depth, min_stamps, advice: reply.advice, ..outcome.patches.reply };
    }
    if has_sites && reply.plan != 0 && !prober.knows_costs() {
        reply.advice |= advice::MEASURE;
    }
    if prober.images().is_some() {
        reply.advice |= advice::TELL_IMAGE;
    }
    reply.file_start = outcome.layout.span.start;
    reply.file_end = outcome.layout.span.end;
    reply.unwind_table = outcome.layout.unwind_table.unwrap_or(0);
    (reply, (reply.plan != 0).then_some(outcome))
}

/// A program that hears nothing for a while takes ichno to be stopped, and goes on without it.
fn while_working<T: Send>(
    mut client: &UnixStream,
    work: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn_scoped(scope, move || drop(sender.send(work())))?;
        loop {
            match receiver.recv_timeout(HEARTBEAT) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => client.write_all(&[WORKING])?,
                Err(RecvTimeoutError::Disconnected) => return Err(io::ErrorKind::Other.into()),
            }
        }
    })
}
