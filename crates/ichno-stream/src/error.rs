//! Why nothing can be read, or why a selection makes no sense.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ichno_ctf::limits::METADATA_BYTES;
use ichno_ctf::read::MetadataError;

use crate::names::Nearest;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: Arc<io::Error> },
    #[error(
        "{0} is a file\n  give the folder that holds the trace, a zip or tar archive of it, or \
         a perf.data file"
    )]
    UnknownFile(PathBuf),
    #[error("no trace found under {0}\n  a CTF trace is a folder with a file named `metadata`")]
    NoTrace(PathBuf),
    #[error("{path} is past the limit of {} MiB", METADATA_BYTES >> 20)]
    LongMetadata { path: PathBuf },
    #[error("{}", cause.render(&path.display().to_string()))]
    Metadata { path: PathBuf, cause: Box<MetadataError> },
    #[error("{path} unpacks to more than the limit of {limit_gib} GiB\n  unpack it yourself")]
    LargeArchive { path: PathBuf, limit_gib: u64 },
    #[error("cannot read {path}: {cause}")]
    Perf { path: PathBuf, cause: Arc<ichno_perf::Error> },
    #[error("cannot unpack {path}: {cause}\n  TMPDIR names the folder that is used for that")]
    NoRoom { path: PathBuf, cause: Arc<io::Error> },

    #[error(
        "cannot follow {0}: it has no packets, so nothing tells which of its bytes are whole events"
    )]
    NoPackets(PathBuf),
    #[error("`{0}` is no relay's address\n  write net://HOST[:PORT]/host/NAME/SESSION")]
    BadRelay(String),
    #[error("cannot read from the relay at {address}: {cause}")]
    Relay { address: String, cause: Arc<io::Error> },
    #[error(
        "{0} is a live session\n  print, latency, probe --trace, view and Python can follow it"
    )]
    OnlyLive(PathBuf),

    #[error("no event is named `{name}`{nearest}")]
    UnknownEvent { name: String, nearest: Nearest },
    #[error("no event has a field `{name}`{nearest}")]
    UnknownField { name: String, nearest: Nearest },
    #[error("no open trace or host is named `{name}`{nearest}")]
    UnknownTrace { name: String, nearest: Nearest },
    #[error("`{text}` is no cast: write FIELD=TYPE, with one of {}", types.join(", "))]
    BadCast { text: String, types: &'static [&'static str] },
    #[error("cannot cast `{0}`: it is no array of integers or bytes")]
    NoArray(String),
    #[error("`{0}` is no unit of time: write s, ms, us, ns, or a frequency such as 32768Hz")]
    BadTimeUnit(String),
    #[error("cannot take the time from `{0}`: it is no integer of at most 64 bits")]
    NoTimeField(String),

    #[error("cannot select by time: {0} has no clock")]
    NoClock(PathBuf),
    #[error("the streams of {0} are never all active at once")]
    NoIntersection(PathBuf),
    #[error(
        "`{0}` is no time\n  write it as printed (13:45:40.098211969, or with a date), \
         in RFC 3339 (2024-05-01T13:45:40Z), or as seconds (1714571140.098)"
    )]
    BadTime(String),
    #[error("`{0}` is no duration\n  write a number and its unit, as in 250us, -1.5ms or 10s")]
    BadDuration(String),
    #[error("`{0}` names no trace: write TRACE=DURATION, as in robot/=-80.5ms")]
    BadTraceOffset(String),
    #[error("`{0}` does not fit 64-bit nanoseconds")]
    LargeTime(String),
    #[error("cycles are ambiguous where clocks differ\n  give seconds or a date")]
    AmbiguousCycles,
    #[error(
        "{local} is ambiguous, because the local clocks changed then\n  write {before} or {after}"
    )]
    AmbiguousLocalTime { local: jiff::civil::DateTime, before: String, after: String },
}

impl Error {
    pub(crate) fn unreadable(path: &Path, cause: io::Error) -> Self {
        Self::Unreadable { path: path.to_owned(), cause: Arc::new(cause) }
    }
}
