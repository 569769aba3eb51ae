//! Starts sessions, and asks them.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::registry::Registry;
use crate::{Error, Plan, Reply, Request, Status, detach, protocol};

/// A session that takes longer to tell its status has been stopped by a signal.
const PATIENCE: Duration = Duration::from_secs(10);

/// `command` starts the process that calls [`serve`](crate::serve).
pub fn create(command: &[OsString], plan: &Plan) -> Result<(), Error> {
    let mut input = Vec::new();
    protocol::send(&mut input, plan).map_err(Error::doing("describe the session"))?;
    let answer = detach::spawn(command, &[] as &[&str], &input)
        .and_then(|answer| protocol::receive(&answer[..]));
    answer.map_err(Error::doing("start the session"))?
}

pub fn ask(name: &str, request: &Request) -> Result<Reply, Error> {
    let socket =
        Registry::open()?.connect(name).ok_or_else(|| Error::NoSession(name.to_owned()))?;
    exchange(&socket, request)
}

fn exchange(socket: &UnixStream, request: &Request) -> Result<Reply, Error> {
    let patience = matches!(request, Request::Status).then_some(PATIENCE);
    let answer = socket
        .set_read_timeout(patience)
        .and_then(|()| protocol::send(socket, request))
        .and_then(|()| protocol::receive(socket));
    answer.map_err(Error::doing("get an answer from the session"))?
}

/// By name. One that ends meanwhile is left out.
pub fn sessions() -> Result<Vec<Status>, Error> {
    let registry = Registry::open()?;
    let replies =
        registry.connect_to_all().filter_map(|socket| exchange(&socket, &Request::Status).ok());
    let mut all: Vec<_> = replies.map(|reply| reply.status).collect();
    all.sort_by(|one, other| one.plan.name.cmp(&other.plan.name));
    Ok(all)
}
