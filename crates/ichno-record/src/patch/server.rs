//! Answers the programs' requests for patches.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ichno_capture::CapturePlan;
use ichno_capture::patch::{LOADER, Plain, Reply, Request, VARIABLE};
use ichno_symbols::Binary;
use ichno_symbols::search::{self, Mapping};

use super::image::{Capture, Image, Wish};
use super::{FileReport, Report};
use crate::Error;

/// A file's device and inode.
pub(super) type Identity = (u64, u64);
type Answer = Option<(Reply, Vec<u8>)>;
/// Asked once about each file that any process loads, except the dynamic loader.
pub(crate) type Planner = Box<dyn FnMut(&Path, Identity) -> Option<(FileReport, Answer)> + Send>;

pub(super) fn identity(path: &Path) -> Option<Identity> {
    path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
}

pub(crate) struct Server {
    listener: UnixListener,
    secret: String,
}

/// What the server has learned.
#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<Learned>>);

/// With the files of each process, if symbols are needed.
type Learned = (Report, HashMap<u32, Vec<Mapping>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Learned> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn report(&self) -> Report {
        self.lock().0.clone()
    }

    pub fn cost_ns(&self) -> Option<u64> {
        self.lock().0.cost_ns
    }

    pub(crate) fn mappings(&self, pid: u32) -> Option<Vec<Mapping>> {
        self.lock().1.get(&pid).cloned()
    }
}

impl Server {
    /// Tells `command` where to ask. Anyone can see the socket's name, but not the secret.
    pub fn bind(command: &mut Command) -> Result<Self, Error> {
        let [name, secret] = [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string());
        let listener = SocketAddr::from_abstract_name(&name)
            .and_then(|address| UnixListener::bind_addr(&address));
        command.env(OsStr::from_bytes(VARIABLE.to_bytes()), name + &secret);
        let listener = listener
            .map_err(|error| Error::Setup(format!("cannot make a socket for patches: {error}")))?;
        Ok(Self { listener, secret })
    }

    pub fn serve(self, planner: Planner, needs_symbols: bool) -> Shared {
        let shared = Shared::default();
        let mut desk = Desk {
            secret: self.secret,
            planner,
            needs_symbols,
            shared: shared.clone(),
            answers: HashMap::new(),
        };
        // A program that goes away in mid-request is no concern of the others.
        std::thread::spawn(move || {
            self.listener.incoming().flatten().for_each(|mut client| _ = desk.answer(&mut client))
        });
        shared
    }
}

struct Desk {
    secret: String,
    planner: Planner,
    needs_symbols: bool,
    shared: Shared,
    answers: HashMap<Identity, Answer>,
}

impl Desk {
    fn answer(&mut self, client: &mut UnixStream) -> io::Result<()> {
        let (mut request, mut path, patience) =
            (Request::default(), Vec::new(), Some(Duration::from_secs(5)));
        client.set_read_timeout(patience).and(client.set_write_timeout(patience))?;
        client.read_exact(request.bytes_mut())?;
        if request.secret != self.secret.as_bytes() {
            return Ok(());
        } else if request.cost_ns > 0 {
            self.shared.lock().0.cost_ns.get_or_insert(request.cost_ns);
            return client.write_all(Reply::default().bytes());
        }
        client.take(request.path_bytes.min(1 << 16)).read_to_end(&mut path)?;
        let (path, wanted) = (Path::new(OsStr::from_bytes(&path)), (request.device, request.inode));
        if self.needs_symbols {
            let pid = rustix::net::sockopt::socket_peercred(&*client)?.pid.as_raw_pid() as u32;
            self.shared.lock().1.insert(pid, search::mappings(pid));
        }
        // In a chroot, or after an upgrade, the path names another file here.
        let answer = (identity(path) == Some(wanted)).then(|| {
            &*self.answers.entry(wanted).or_insert_with(|| {
                if request.loader_hook != 0 {
                    return watch_loader(path, request.loader_hook, &self.shared);
                }
                let (report, answer) = (self.planner)(path, wanted)?;
                self.shared.lock().0.files.push(report);
                answer
            })
        });
        let Some(Some((reply, body))) = answer else {
            return client.write_all(Reply::default().bytes());
        };
        let trial_class = if self.shared.cost_ns().is_none() && request.loader_hook == 0 {
            reply.trial_class
        } else {
            0
        };
        client.write_all(Reply { trial_class, ..*reply }.bytes())?;
        client.write_all(body)
    }
}

fn watch_loader(path: &Path, address: u64, shared: &Shared) -> Answer {
    let capture = Capture { number: 0, capture: &CapturePlan::default(), is_reported: false };
    let wish = Wish { address, role: LOADER, capture, exit: None, semaphore: 0 };
    let (image, reasons) = Image::build(&Binary::open(path).ok()?, &[wish]);
    shared.lock().0.misses_later_files |= reasons[0].is_some();
    reasons[0].is_none().then(|| image.encode([0; 2]))
}
