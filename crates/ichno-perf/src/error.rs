//! What can be wrong with a `perf.data` file.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("its {0} is cut short or damaged")]
    Damaged(&'static str),
    #[error("it describes no events")]
    NoEvents,
    #[error("its samples have no times\n  record with `perf record --timestamp`")]
    NoTimes,
    #[error("it is one part of a recording made with --threads\n  record without that option")]
    Directory,
    #[error(
        "perf did not finish it, so events at its end, and the names and fields of its events, are missing"
    )]
    Unfinished,
    #[error(transparent)]
    Metadata(#[from] ichno_ctf::write::WriteError),
}
