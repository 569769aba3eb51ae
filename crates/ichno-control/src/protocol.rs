//! What crosses a session's socket: one request and one answer, each a line of JSON.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Change, Output, Plan};

const LONGEST_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// All of them are made, or none.
    Change(Vec<Change>),
    Start,
    Stop,
    /// Into this output, or else into each of the session's.
    Snapshot(Option<Output>),
    Clear,
    Rotate,
    Status,
    Destroy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    /// After the request.
    pub status: Status,
    /// The snapshots or the archived chunk that it has made.
    pub folders: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Created,
    Recording,
    Stopped,
    /// By itself, because its target has ended or its trace cannot be written.
    Ended,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub plan: Plan,
    pub pid: u32,
    pub state: State,
    pub kept: u64,
    pub lost: u64,
    /// The account so far, for people.
    pub lines: Vec<String>,
    pub failure: Option<String>,
}

pub(crate) fn send(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    out.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

pub(crate) fn receive<T: DeserializeOwned>(input: impl Read) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(input.take(LONGEST_BYTES)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
