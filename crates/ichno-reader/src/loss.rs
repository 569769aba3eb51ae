//! What a tracer reported missing.

use std::fmt;
use std::path::Path;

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

/// Something that one stream's tracer reported missing.
#[derive(Clone, Debug)]
pub struct Loss(pub(crate) ichno_stream::Loss);

impl Loss {
    /// What was lost.
    pub fn kind(&self) -> LossKind {
        match self.0.kind() {
            ichno_stream::LossKind::DiscardedEvents => LossKind::DiscardedEvents,
            ichno_stream::LossKind::LostPackets => LossKind::LostPackets,
            ichno_stream::LossKind::EarlierPackets => LossKind::EarlierPackets,
            ichno_stream::LossKind::EarlierEvents => LossKind::EarlierEvents,
            ichno_stream::LossKind::Unprobed => LossKind::Unprobed,
        }
    }

    /// How many were lost. Where [`is_clipped`](Self::is_clipped), this is an upper bound.
    pub fn count(&self) -> u64 {
        self.0.count()
    }

    /// The earliest time at which the loss can have begun, if the trace tells.
    pub fn begin_ns(&self) -> Option<i64> {
        self.0.begin_ns()
    }

    /// The latest time at which the loss can have ended, if the trace tells.
    pub fn end_ns(&self) -> Option<i64> {
        self.0.end_ns()
    }

    /// When the tracer had no room, which is nearly always when it lost the events. Unlike the window,
    /// this is not clipped to the selected times.
    pub fn likely_ns(&self) -> (Option<i64>, Option<i64>) {
        self.0.likely_ns()
    }

    /// Whether the selected time range cut the window short, so that some of the count may lie
    /// outside that range.
    pub fn is_clipped(&self) -> bool {
        self.0.is_clipped()
    }

    /// The first file of the stream.
    pub fn stream_path(&self) -> &Path {
        self.0.stream_path()
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
