//! A session's process: before its first start, while it records, and after its recording has ended.

use std::fs::{self, File};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use rustix::process::geteuid;

use crate::recording::{self, Describe};
use crate::registry::{Claim, Registry};
use crate::{Complaints, Error, Plan, Reply, Request, State, Status, detach, protocol};

/// How often a session that does not record looks for a signal.
const LOOK: Duration = Duration::from_millis(250);
/// A client that takes longer to send or to read is given up.
const PATIENCE: Duration = Duration::from_secs(2);

/// A request, and who waits for its answer.
pub(crate) struct Call {
    pub request: Request,
    socket: UnixStream,
}

impl Call {
    pub fn answer(self, outcome: Result<Reply, Error>) {
        let _ = protocol::send(&self.socket, &outcome);
    }
}

/// It is the whole work of the process that [`create`](crate::create) starts.
pub fn serve(describe: Describe) -> Result<(), Error> {
    detach::begin();
    ichno_session::catch_signals();
    let plan: Plan =
        protocol::receive(std::io::stdin()).map_err(Error::doing("read the session's plan"))?;
    let prepared = prepare(&plan);
    let mut answer = Vec::new();
    protocol::send(&mut answer, &prepared.as_ref().map(drop))
        .and_then(|()| detach::answer(&answer))
        .map_err(Error::doing("answer"))?;
    let (held, calls) = prepared?;

    let mut status = Status { plan, pid: std::process::id(), ..Status::default() };
    let last = run(&mut status, &calls, describe);
    if status
        .plan
        .lttng_home
        .as_ref()
        .is_some_and(|home| status.plan.folder.starts_with(home.join("lttng-traces")))
    {
        // It was made up for the session, and goes if nothing was written there.
        let _ = fs::remove_dir(&status.plan.folder);
    }
    // Whoever has asked for the end may use the name and the folder as soon as they have the answer.
    drop(held);
    if let Some(call) = last {
        call.answer(Ok(Reply { status, folders: Vec::new() }));
    }
    Ok(())
}

fn prepare(plan: &Plan) -> Result<((Claim, File), Receiver<Call>), Error> {
    plan.storage.settings(plan.folder.clone(), true, &Complaints::default())?;
    let (claim, listener) = Registry::open()?.claim(&plan.name)?;
    let path = plan.folder.display();
    let folder = fs::create_dir_all(&plan.folder).and_then(|()| File::open(&plan.folder));
    let folder = folder.map_err(|error| Error::Folder(format!("cannot make {path}: {error}")))?;
    // A flight recorder makes a new folder for each snapshot, but lays out its traces here first.
    if matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        return Err(Error::Folder(format!("another session writes to {path}")));
    }
    let (sender, calls) = channel();
    std::thread::Builder::new()
        .spawn(move || listen(&listener, &sender))
        .map_err(Error::doing("start a thread"))?;
    Ok(((claim, folder), calls))
}

fn listen(listener: &UnixListener, calls: &Sender<Call>) {
    for socket in listener.incoming() {
        let Ok(socket) = socket else {
            std::thread::sleep(LOOK);
            continue;
        };
        let peer = rustix::net::sockopt::socket_peercred(&socket);
        if !peer.is_ok_and(|peer| peer.uid == geteuid() || peer.uid.is_root()) {
            continue;
        }
        let request = socket
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| socket.set_write_timeout(Some(PATIENCE)))
            .and_then(|()| protocol::receive(&socket));
        match request {
            Ok(request) => drop(calls.send(Call { request, socket })),
            Err(error) => drop(protocol::send(
                &socket,
                &Err::<Reply, _>(Error::doing("read the request")(error)),
            )),
        }
        ichno_session::wake_session();
    }
}

/// Returns the call that has asked for the end, unless a signal has.
fn run(status: &mut Status, calls: &Receiver<Call>, describe: Describe) -> Option<Call> {
    while !ichno_session::is_interrupted() {
        let call = match calls.recv_timeout(LOOK) {
            Ok(call) => call,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        let outcome = match &call.request {
            Request::Destroy => return Some(call),
            Request::Status => Ok(()),
            Request::Stop => Err(Error::AlreadyStopped),
            _ if status.state == State::Ended => Err(Error::Ended(
                status.failure.clone().unwrap_or_else(|| "its target is gone".into()),
            )),
            Request::Change(changes) => {
                status.plan.changed(changes, false).map(|plan| status.plan = plan)
            }
            Request::Start => match recording::record(status, call, calls, describe) {
                Some(last) => return Some(last),
                None => continue,
            },
            Request::Clear => Ok(()),
            Request::Snapshot(_) | Request::Rotate => Err(Error::NeverStarted),
        };
        call.answer(outcome.map(|()| Reply { status: status.clone(), folders: Vec::new() }));
    }
    None
}
