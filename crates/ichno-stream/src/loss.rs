//! What a tracer reported missing.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::note::Window;
use crate::stream::Stream;

/// What kind of thing a [`Loss`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// When the tracer had no room, which is nearly always when it lost the events. Unlike the window,
    /// this is not clipped to the selected times.
    pub fn likely_ns(&self) -> (Option<i64>, Option<i64>) {
        self.likely
    }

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

    pub fn cycles(&self) -> (Option<u64>, Option<u64>) {
        self.cycles
    }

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
        let path = self.stream_path().display();
        let count = self.count;
        let bound = if self.clipped { "up to " } else { "" };
        let plural = if count == 1 { "" } else { "s" };
        write!(f, "{path}: {bound}{count} {unit}{plural} {fate}")
    }
}
