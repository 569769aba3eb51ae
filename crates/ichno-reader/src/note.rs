//! What travels beside the events: losses, damage and warnings.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Event;
use crate::packet::Packet;
use crate::stream::Stream;

/// Why nothing can be read, or why a selection makes no sense.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    #[doc(hidden)]
    pub fn new(message: String) -> Self {
        Self(message)
    }

    pub(crate) fn io(path: &Path, error: &std::io::Error) -> Self {
        Self(format!("cannot read {}: {error}", path.display()))
    }
}

/// A beginning and an end; `None` where it is open.
pub type Window = (Option<i64>, Option<i64>);

/// One element of a trace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Item {
    /// A recorded event.
    Event(Event),
    /// Events or packets that the tracer itself reported missing.
    Loss(Loss),
    /// Part of a file is not as its tracer should have written it. Reading goes on after it.
    Damage(Damage),
    /// Something to know that leaves every event sound, such as a stray file.
    Warning(Warning),
    #[doc(hidden)]
    Boundary(Boundary),
}

/// Where a packet or a stream begins or ends; only with [`Detail::Boundaries`](crate::source::Detail).
#[derive(Clone, Debug)]
pub struct Boundary {
    pub stream: Arc<Stream>,
    /// `None` at the stream's end.
    pub packet: Option<Arc<Packet>>,
    pub is_end: bool,
    pub cycles: Option<u64>,
    /// Within the selected range, unlike `cycles`.
    pub time: Option<i64>,
}

/// What kind of thing a [`Loss`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossKind {
    /// Events that found no room in the tracer's buffer.
    DiscardedEvents,
    /// Whole packets, missing between two that are present.
    LostPackets,
    /// Packets before the stream's first: overwritten, or in a chunk that was not opened.
    EarlierPackets,
    /// Events discarded at some time up to the end of the first packet present.
    EarlierEvents,
    /// A window in which a process ran without ichno's probes. Nobody knows how many events that
    /// cost, so the count is of windows.
    Unprobed,
}

impl LossKind {
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::DiscardedEvents => "discarded-events",
            Self::LostPackets => "lost-packets",
            Self::EarlierPackets => "late-start",
            Self::EarlierEvents => "earlier-events",
            Self::Unprobed => "unprobed",
        }
    }
}

/// Something that one stream's tracer reported missing.
#[derive(Clone, Debug)]
pub struct Loss {
    pub(crate) kind: LossKind,
    pub(crate) count: u64,
    pub(crate) window: Window,
    pub(crate) likely: Window,
    pub(crate) circumstances: Circumstances,
    /// Never clipped.
    pub(crate) cycles: (Option<u64>, Option<u64>),
    pub(crate) clipped: bool,
    pub(crate) stream: Arc<Stream>,
}

/// What the packet after a loss tells of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    /// The thread whose events they were, where the tracer keeps threads apart.
    pub tid: Option<u32>,
    /// That thread's process, or the process that ran without its probes.
    pub pid: Option<u32>,
    /// The tracer counts the events that it overwrites as discarded.
    pub is_overwritten: bool,
    pub packet_bytes: u64,
    /// The mean.
    pub event_bytes: u64,
}

impl Loss {
    /// What was lost.
    pub fn kind(&self) -> LossKind {
        self.kind
    }

    /// How many were lost. Where [`is_clipped`](Self::is_clipped), this is an upper bound.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The count, unless it is of neither events nor packets.
    #[doc(hidden)]
    pub fn known_count(&self) -> Option<u64> {
        (self.kind != LossKind::Unprobed).then_some(self.count)
    }

    /// The earliest time at which the loss can have begun, if the trace tells.
    pub fn begin_ns(&self) -> Option<i64> {
        self.window.0
    }

    /// The latest time at which the loss can have ended, if the trace tells.
    pub fn end_ns(&self) -> Option<i64> {
        self.window.1
    }

    /// The part of that window in which tracers nearly always lose events: where they had no room.
    pub fn likely_ns(&self) -> (Option<i64>, Option<i64>) {
        self.likely
    }

    #[doc(hidden)]
    pub fn circumstances(&self) -> Circumstances {
        self.circumstances
    }

    /// Whether the selected time range cut the window short, so that some of the count may lie
    /// outside that range.
    pub fn is_clipped(&self) -> bool {
        self.clipped
    }

    /// The first file of the stream.
    pub fn stream_path(&self) -> &Path {
        self.stream.path()
    }

    #[doc(hidden)]
    pub fn cycles(&self) -> (Option<u64>, Option<u64>) {
        self.cycles
    }

    #[doc(hidden)]
    pub fn stream(&self) -> &Stream {
        &self.stream
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, fate) = match self.kind {
            LossKind::DiscardedEvents => ("event", "discarded"),
            LossKind::LostPackets => ("packet", "lost"),
            LossKind::EarlierPackets => ("packet", "missing before its first packet"),
            LossKind::EarlierEvents => ("event", "discarded in or before its first packet"),
            LossKind::Unprobed => {
                let path = self.stream_path().display();
                match self.circumstances.pid {
                    Some(pid) => write!(f, "{path}: process {pid}")?,
                    None => write!(f, "{path}: a process")?,
                }
                return write!(f, " ran without its probes for a time, so events may be missing");
            }
        };
        let (path, count) = (self.stream_path().display(), self.count);
        let (bound, plural) =
            (if self.clipped { "up to " } else { "" }, if count == 1 { "" } else { "s" });
        write!(f, "{path}: {bound}{count} {unit}{plural} {fate}")
    }
}

/// A fault in a file. It displays as what happened, where, and what was still read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Damage {
    path: PathBuf,
    offset: Option<u64>,
    message: String,
    pub(crate) is_jump: bool,
    pub(crate) place: Option<(Arc<Stream>, Window)>,
}

impl Damage {
    pub(crate) fn new(path: &Path, offset: Option<u64>, message: String) -> Self {
        Self { path: path.to_owned(), offset, message, is_jump: false, place: None }
    }

    /// `cause` at `offset` of a stream file; `outcome` says what became of the data around it.
    pub(crate) fn at(path: &Path, offset: u64, cause: impl fmt::Display, outcome: &str) -> Self {
        let message = format!("{}, offset {offset}: {cause}\n  {outcome}", path.display());
        Self::new(path, Some(offset), message)
    }

    pub(crate) fn jump(path: &Path, offset: u64, cause: impl fmt::Display, outcome: &str) -> Self {
        Self {
            is_jump: true,
            ..Self::at(path, offset, format_args!("the clock jumps back{cause}"), outcome)
        }
    }

    /// Whether it is time that runs backwards.
    #[doc(hidden)]
    pub fn is_jump(&self) -> bool {
        self.is_jump
    }

    /// The stream, and the times between which its events may be missing.
    #[doc(hidden)]
    pub fn place(&self) -> Option<(&Stream, Window)> {
        self.place.as_ref().map(|(stream, window)| (&**stream, *window))
    }

    /// The damaged file or folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The fault's offset in bytes, where it is in a stream file.
    pub fn offset(&self) -> Option<u64> {
        self.offset
    }
}

/// A remark for the user, which its `Display` gives.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Warning {
    message: String,
    pub(crate) reset_stream: Option<Arc<Stream>>,
}

impl Warning {
    #[doc(hidden)]
    pub fn new(message: String) -> Self {
        Self { message, reset_stream: None }
    }

    /// Where it is about a counter of losses that started again.
    #[doc(hidden)]
    pub fn reset_stream(&self) -> Option<&Path> {
        self.reset_stream.as_ref().map(|stream| stream.path())
    }
}
